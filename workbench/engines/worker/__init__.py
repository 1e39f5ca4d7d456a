"""The child process, the only place that imports TensorRT.

It must start fast, so a build imports neither pydantic, NumPy nor ONNX. protocol.py defines what the parent and the
child say to each other.
"""
