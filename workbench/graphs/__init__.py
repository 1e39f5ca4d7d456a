"""The immutable ONNX graph: reading, searching, checking and saving it."""
