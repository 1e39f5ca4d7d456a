"""Quantized operators, computed in floats."""
