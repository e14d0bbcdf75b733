"""The network, its loss and its post-processing."""
