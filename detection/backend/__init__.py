"""What only TensorFlow offers: devices, strategies, graph functions, NMS and fused ops."""
