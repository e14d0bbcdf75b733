"""The parts that the trainer drives at each step and epoch."""
