"""What the outline of an ONNX graph is made from."""
