"""Correcting an export's declared output shapes with those that the model really gave."""

from __future__ import annotations

import re
from collections.abc import Sequence

import onnx_ir as ir

from workbench.comparison.verdicts import Trial
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.graphs.traversal import all_nodes

# The axis names that the legacy exporter makes up. It may give one name to two different sizes.
_GENERATED_NAME = re.compile(r".*_dim_\d+")


def correct_output_shapes(model: ir.Model, trials: Sequence[Trial], axes: DynamicAxes) -> None:
    """Make output axes dynamic that are wrongly declared fixed, and name those that follow an input's axis.

    Mutates the model. If a fixed size was wrong, the shapes of the inner tensors are removed too.
    """
    input_axis_by_sizes = {
        tuple(trial.batch.arrays[name].shape[position] for trial in trials): axis
        for name, named in axes.inputs.items()
        for position, axis in named.items()
    }
    found_wrong_size = False
    for value in model.graph.outputs:
        name = value.name or ""
        shapes = [trial.expected[name].shape for trial in trials if name in trial.expected]
        if value.shape is None or {len(shape) for shape in shapes} != {len(value.shape)}:
            continue
        sizes: list[int | str | None] = []
        for declared, seen in zip(value.shape, zip(*shapes, strict=True), strict=True):
            size = declared if isinstance(declared, int) else declared.value
            is_wrong = isinstance(size, int) and set(seen) != {size}
            if is_wrong:
                found_wrong_size = True
            if is_wrong or size is None or _GENERATED_NAME.fullmatch(str(size)):
                size = input_axis_by_sizes.get(seen) if len(set(seen)) > 1 else None
            sizes.append(size)
        value.shape = ir.Shape(sizes)
    if found_wrong_size:
        _forget_inner_shapes(model)


def _forget_inner_shapes(model: ir.Model) -> None:
    for node in all_nodes(model):
        for value in node.outputs:
            if not value.is_graph_output():
                value.shape = None
