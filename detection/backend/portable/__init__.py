"""The same parts for JAX and PyTorch, on one device."""
