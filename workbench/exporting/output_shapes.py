"""Holding an export's declared output shapes against those that the model really gave."""

from __future__ import annotations

import re
from collections.abc import Sequence

import onnx_ir as ir

from workbench.comparison.verdicts import Trial
from workbench.exporting.dynamic_axes import DynamicAxes
from workbench.graphs.traversal import all_nodes

_INVENTED = re.compile(r".*_dim_\d+")  # the legacy exporter's names, of which two sizes may share one


def describe_outputs_truly(model: ir.Model, trials: Sequence[Trial], axes: DynamicAxes) -> None:
    """Free the sizes that are declared fixed and aren't, and name those that follow an input's. Mutates the model."""
    followed = {
        tuple(trial.batch.arrays[name].shape[position] for trial in trials): axis
        for name, named in axes.inputs.items()
        for position, axis in named.items()
    }
    lied = False
    for value in model.graph.outputs:
        shapes = [trial.expected[name].shape for trial in trials if (name := value.name or "") in trial.expected]
        if value.shape is None or {len(shape) for shape in shapes} != {len(value.shape)}:
            continue
        sizes: list[int | str | None] = []
        for declared, seen in zip(value.shape, zip(*shapes, strict=True), strict=True):
            own = declared if isinstance(declared, int) else declared.value
            is_false = isinstance(own, int) and set(seen) != {own}
            if is_false or own is None or _INVENTED.fullmatch(str(own)):
                own = followed.get(seen) if len(set(seen)) > 1 else None
            sizes.append(own)
            lied |= is_false
        value.shape = ir.Shape(sizes)
    for value in (value for node in all_nodes(model) for value in node.outputs) if lied else ():
        value.shape = value.shape if value.is_graph_output() else None
