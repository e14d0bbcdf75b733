"""What only TensorFlow offers: strategies, graph functions, NMS and tiling in a graph, and fused ops."""
