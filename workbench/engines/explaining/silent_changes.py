"""Findings about what TensorRT ignores or changes without a warning."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from workbench.display import count
from workbench.engines.records import Builder
from workbench.engines.worker.protocol import ParsedTensor
from workbench.errors import listing
from workbench.findings import Finding
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.provenance import finding_at
from workbench.graphs.traversal import all_nodes
from workbench.inputs.tensors import TensorInfo
from workbench.number_formats import name_from_tensorrt
from workbench.options.build import BuildSettings


def as_tensors(parsed: Sequence[ParsedTensor], declared: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
    """Describe TensorRT's inputs or outputs. Dynamic axes get the graph's names."""
    shapes = {tensor.name: tensor.shape or () for tensor in declared}

    def described(tensor: ParsedTensor) -> TensorInfo:
        axes = dict(enumerate(shapes.get(tensor.name, ())))
        shape = tuple(axes.get(index) if size < 0 else size for index, size in enumerate(tensor.shape))
        return TensorInfo(tensor.name, name_from_tensorrt(tensor.dtype), shape)

    return tuple(map(described, parsed))


def ignored_settings(settings: BuildSettings, builder: Builder) -> Iterator[Finding]:
    """Yield a finding for each setting that was given and has no effect on this TensorRT."""
    reasons = {}
    if builder.module == "tensorrt":
        if settings.targets:
            reasons["targets"] = "it builds for the GPU that it runs on"
    else:
        if settings.timing_cache:
            reasons["timing_cache"] = "it times no kernels while it builds"
        if settings.compatibility != "auto":
            reasons["compatibility"] = "the setting targets chooses the GPUs instead"
    for name, reason in reasons.items():
        yield Finding("build", f"{builder} ignores the setting {name}: {reason}.", code="setting-ignored")


def silent_changes(graph: Graph, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> Iterator[Finding]:
    """Compare the engine's inputs, outputs and types with the graph's, and yield a finding for each difference."""
    yield from _changed_tensors("input", graph.inputs, inputs)
    yield from _changed_tensors("output", graph.outputs, outputs)
    model = ir_of(graph).model
    yield from _optional_and_unused_inputs(model, {tensor.name for tensor in inputs})
    doubles = [node for node in all_nodes(model) if _computes_in_float64(node)]
    if doubles:
        message = f"TensorRT has no float64, and computes {count(len(doubles), 'node')} in float32 instead."
        yield finding_at(doubles[0], "build", message, code="float64")


def _changed_tensors(side: str, declared: Sequence[TensorInfo], built: Sequence[TensorInfo]) -> Iterator[Finding]:
    built_by_name = {tensor.name: tensor for tensor in built}
    for tensor in declared:
        in_engine = built_by_name.get(tensor.name)
        if in_engine is None and f"__{tensor.name}" in built_by_name:
            message = f"TensorRT renamed the {side} {tensor.name} to __{tensor.name}."
        elif in_engine is None:
            message = f"TensorRT dropped the {side} {tensor.name}."
        elif in_engine.dtype == tensor.dtype:
            continue
        elif "float" in tensor.dtype or "float" in in_engine.dtype:
            message = f"TensorRT made the {side} {tensor.name} {in_engine.dtype}; it is {tensor.dtype} in the graph."
        else:
            message = f"TensorRT takes the {side} {tensor} as {in_engine}."
        yield Finding("build", message, code="interface-changed")


def _optional_and_unused_inputs(model: ir.Model, engine_inputs: set[str]) -> Iterator[Finding]:
    dropped, unused = [], []
    for value in model.graph.inputs:
        name = value.name or ""
        if name not in engine_inputs:
            if value.is_initializer():
                dropped.append(name)
        elif not value.uses() and not value.is_graph_output():
            unused.append(name)
    if dropped and model.ir_version >= 4:  # before that, every weight had to be listed as an input
        message = f"TensorRT dropped the optional input {listing(dropped, 5)}, and built in its default."
        yield Finding("build", message, code="interface-changed")
    if unused:
        message = f"Nothing reads the input {listing(unused, 5)}, but the engine still asks for it."
        yield Finding("build", message, code="unused-input")


def _computes_in_float64(node: ir.Node) -> bool:
    """Return whether a node has a float64 output. A Cast that only gives a graph output its type doesn't count."""
    return any(value.dtype == ir.DataType.DOUBLE and (value.uses() or node.op_type != "Cast") for value in node.outputs)
