"""The public functions that `boxwright` offers and the commands call, but for those of data and training."""
