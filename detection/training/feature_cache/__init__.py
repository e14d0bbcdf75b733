"""Training on a frozen backbone's stored features."""
