"""Putting QuantizeLinear and DequantizeLinear nodes where TensorRT fuses them with a layer."""
