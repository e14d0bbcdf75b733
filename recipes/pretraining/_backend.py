"""Starts Keras' backend with oneDNN. It must be imported before Keras is."""

from detection.backend.startup import start_backend

start_backend(enable_onednn=True)
