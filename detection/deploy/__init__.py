"""Exporting a model, running any model file, and prediction. ONNX and LiteRT files run without TensorFlow."""
