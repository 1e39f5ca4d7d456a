"""Seeded inputs that are valid for a graph of which nothing else is known."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from workbench.errors import InputError
from workbench.graphs.graph import Graph
from workbench.inputs.tensors import Array
from workbench.runners.probes import is_mask_name, padding_mask

# These hand their first input's values on as they are.
_MOVES = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Tile", "Transpose", "Unsqueeze"}


def generate_inputs(graph: Graph, seed: int) -> dict[str, Array]:
    """Make up one batch: indices stay inside the tables that they index, and masks look like masks."""
    rng = np.random.default_rng(seed)
    shapes = graph._usual_shapes()
    return {
        value.name: _draw(value, shapes[value.name], rng) for value in graph._ir.graph.inputs if value.name in shapes
    }


def _draw(value: ir.Value, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    dtype = value.dtype
    if dtype is None or not isinstance(value.type, ir.TensorType) or value.shape is None:
        raise InputError(f"The graph doesn't say what tensor {value.name} is, so give inputs of your own.")
    if dtype == ir.DataType.STRING:
        return np.asarray(rng.choice(["a", "b", "word", ""], shape), object)
    if is_mask_name(value.name or ""):
        drawn = padding_mask(shape, rng) if len(shape) == 2 else rng.random(shape) < 0.75
    elif dtype.is_floating_point():
        drawn = rng.standard_normal(shape)
    elif dtype == ir.DataType.BOOL:
        drawn = rng.random(shape) < 0.5
    elif rows := _smallest_table(value):
        drawn = rng.integers(0, min(rows, int(dtype.max)), shape)
    elif dtype.bitwidth == 8:
        drawn = rng.integers(int(dtype.min), int(dtype.max), shape, endpoint=True)  # pixels, most likely
    else:
        drawn = rng.integers(0, 2, shape) if np.prod(shape) > 1 else np.ones(shape)
    return np.asarray(drawn).astype(dtype.numpy())


def _smallest_table(indices: ir.Value) -> int | None:
    sizes, seen, pending = [], {indices}, [indices]
    while pending:
        for node, position in pending.pop().uses():
            if node.op_type in ("Gather", "GatherElements") and position == 1:
                table = node.inputs[0]
                if table is not None and table.shape is not None:
                    sizes.append(table.shape[node.attributes.get_int("axis", 0)])
            elif position == 0 and node.op_type in _MOVES and node.outputs[0] not in seen:
                seen.add(node.outputs[0])
                pending.append(node.outputs[0])
    return min((size for size in sizes if isinstance(size, int)), default=None)
