"""What TensorRT ignored or changed without a word."""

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
    """Name those that mean nothing to this TensorRT."""
    if builder.module == "tensorrt":
        ignored = {"targets": "it builds for the GPU that it runs on"} if settings.targets else {}
    else:
        ignored = {"timing_cache": "it times no kernels while it builds"} if settings.timing_cache else {}
        ignored |= {"compatibility": "targets says which GPUs are meant"} if settings.compatibility != "auto" else {}
    for name, reason in ignored.items():
        yield Finding("build", f"{builder} ignores the setting {name}: {reason}.", code="setting-ignored")


def silent_changes(graph: Graph, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> Iterator[Finding]:
    """Hold the engine's interface and types against the graph's."""
    for side, declared, built in (("input", graph.inputs, inputs), ("output", graph.outputs, outputs)):
        by_name = {tensor.name: tensor for tensor in built}
        for tensor in declared:
            if tensor.name not in by_name and f"__{tensor.name}" in by_name:
                yield Finding(
                    "build", f"TensorRT renamed the {side} {tensor.name} to __{tensor.name}.", code="interface-changed"
                )
            elif (theirs := by_name.get(tensor.name)) is None:
                yield Finding("build", f"TensorRT dropped the {side} {tensor.name}.", code="interface-changed")
            elif theirs.dtype != tensor.dtype and "float" in tensor.dtype + theirs.dtype:
                yield Finding(
                    "build",
                    f"TensorRT made the {side} {tensor.name} {theirs.dtype}; it is {tensor.dtype} in the graph.",
                    code="interface-changed",
                )
            elif theirs.dtype != tensor.dtype:
                yield Finding("build", f"TensorRT takes the {side} {tensor} as {theirs}.", code="interface-changed")
    values, taken = ir_of(graph).model.graph.inputs, {tensor.name for tensor in inputs}
    if ir_of(graph).model.ir_version >= 4 and (
        frozen := [v.name or "" for v in values if v.is_initializer() and v.name not in taken]
    ):
        yield Finding(
            "build",
            f"TensorRT dropped the optional input {listing(frozen, 5)}, and built in its default.",
            code="interface-changed",
        )
    if unused := [v.name or "" for v in values if v.name in taken and not v.uses() and not v.is_graph_output()]:
        yield Finding(
            "build",
            f"Nothing reads the input {listing(unused, 5)}, but the engine still asks for it.",
            code="unused-input",
        )
    if doubles := [node for node in all_nodes(ir_of(graph).model) if _is_double(node)]:
        message = f"TensorRT has no float64, and computes {count(len(doubles), 'node')} in float32 instead."
        yield finding_at(doubles[0], "build", message, code="float64")


def _is_double(node: ir.Node) -> bool:
    """A cast to an output's type computes nothing."""
    return any(value.dtype == ir.DataType.DOUBLE and (value.uses() or node.op_type != "Cast") for value in node.outputs)
