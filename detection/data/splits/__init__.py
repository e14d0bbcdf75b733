"""From a dataset as it is written to the checked images that are trained or scored on."""
