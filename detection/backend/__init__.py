"""What differs between Keras' backends. `current` has the running one's parts, from `tf/` or `portable/`."""
