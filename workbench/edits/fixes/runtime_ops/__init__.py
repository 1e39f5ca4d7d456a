"""ONNX Runtime's own operators, written with standard ones."""
