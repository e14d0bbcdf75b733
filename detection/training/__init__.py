"""A run: its options, folder, state and steps. Importing this package starts no TensorFlow."""
