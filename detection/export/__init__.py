"""Writes a snapshot in a deployment format, and verifies the file in its own runtime."""
