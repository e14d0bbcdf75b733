"""From records to the arrays that a model takes."""
