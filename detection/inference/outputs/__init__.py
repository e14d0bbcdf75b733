"""What `predict` writes, and under which names."""
