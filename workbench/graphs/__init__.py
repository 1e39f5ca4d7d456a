"""The immutable ONNX graph: open, save, find, provenance."""
