"""Reading and writing ONNX protobufs, with large weights left on disk."""
