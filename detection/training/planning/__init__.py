"""What is decided, and can be refused, before a model is built."""
