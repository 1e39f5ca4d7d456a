"""Telling which of a graph's quantized layers TensorRT computes in floats after all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from workbench.display import count
from workbench.engines.layers import FusedLayer
from workbench.errors import listing
from workbench.findings import Finding
from workbench.graphs.formats.quantization import format_at
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.provenance import finding_at

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_WEIGHTS_ONLY = ("int4", "fp4")


def layers_left_in_floats(graph: Graph, planned: Sequence[FusedLayer]) -> Iterator[Finding]:
    """Yield a finding for each reason why a layer with quantized weights isn't quantized in the engine's plan."""
    precisions: dict[str, list[str]] = defaultdict(list)
    for layer in planned:
        for name in layer.nodes:
            precisions[name] += layer.precision.split()
    by_cause = defaultdict(list)
    for name, node in ir_of(graph).nodes.items():
        weights = _dequantizer_of(node.inputs[1]) if node.op_type in _LAYERS and name in precisions else None
        form = format_at(weights) if weights else None
        if weights and form and form not in precisions[name]:
            by_cause[form, _cause(node, weights, form)].append(node)
    for (form, cause), nodes in by_cause.items():
        names = listing((node.name or "" for node in nodes), 4)
        message = f"TensorRT computes {count(len(nodes), 'layer')} in floats, and not in {form}: {names}. {cause}"
        fix = "Such a layer loses accuracy and gains nothing, so leave it out of the quantization."
        yield finding_at(nodes[0], "build", message, fix, code="not-quantized-in-engine")


def _dequantizer_of(value: ir.Value | None) -> ir.Node | None:
    node = value.producer() if value is not None else None
    if node is not None and node.op_type in ("Transpose", "Reshape", "Identity", "Cast"):
        return _dequantizer_of(node.inputs[0])
    return node if node is not None and node.op_type == "DequantizeLinear" else None


def _cause(node: ir.Node, weights: ir.Node, form: str) -> str:
    if form not in _WEIGHTS_ONLY and _dequantizer_of(node.inputs[0]) is None:
        return "Only the weights are quantized, and the input must be too."
    scales = weights.inputs[1]
    has_many_scales = scales is not None and scales.shape is not None and any(size != 1 for size in scales.shape)
    if has_many_scales and node.op_type == "Conv" and weights.attributes.get_int("axis", 1) != 0:
        return "The weights have a scale for each input channel, and it takes one for each output channel."
    return f"It has no {form} kernel for these shapes and settings."
