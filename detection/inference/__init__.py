"""Runs any model file on images, video or a split. ONNX and LiteRT files need no deep-learning framework."""
