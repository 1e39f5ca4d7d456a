"""The child process, which alone imports TensorRT. It imports nothing heavy of this package, so it starts fast.

Requests come as lines of JSON on stdin, and events go as lines of JSON to stdout.
"""
