"""Seeded inputs that are valid for a graph of which nothing else is known."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from workbench.errors import InputError
from workbench.graphs.graph import Graph, ir_of, typical_shapes_of
from workbench.graphs.shapes.typical import usual_shapes
from workbench.inputs.batches import Batch
from workbench.inputs.parsing import MOST_ELEMENTS
from workbench.inputs.tensors import Array
from workbench.sampling.index_limits import index_limit
from workbench.sampling.variations import is_mask_name, padding_mask

Shapes = Mapping[str, tuple[int, ...]]

_LENGTHS = re.compile(r"(^|[_\W])(len|lens|lengths?)$", re.I)
_SAMPLE_RATE = re.compile(r"sr|sampl\w*_?rate", re.I)
_POSITIVE = re.compile(r"(^|_)(scales?|speed|temperature|sigmas?|std|variance)$", re.I)
_OTHER_SIZES = (224, 4, 1, 512, 16000)


def usual_batches(graph: Graph) -> list[Batch]:
    """Make up three batches. In the last, each dynamic axis has another size, so a frozen one shows."""
    usual, varied = typical_shapes_of(graph), usual_shapes(graph.inputs, {}, varied=True)
    batches = [Batch(f"generated inputs {seed}", generate_inputs(graph, usual, seed)) for seed in (1, 2)]
    label = "generated inputs 3" if varied == usual else "generated inputs of other sizes"
    return [*batches, Batch(label, generate_inputs(graph, varied, 3))]


def other_batches(graph: Graph) -> Iterator[list[Batch]]:
    """Make up batches of one row, at other sizes that models often insist on."""
    tried = [typical_shapes_of(graph)]
    for size in (None, *_OTHER_SIZES):
        shapes = usual_shapes(graph.inputs, {}, batch=1, size=size)
        if shapes not in tried and all(math.prod(shape) < 10_000_000 for shape in shapes.values()):
            tried.append(shapes)
            label = f"of size {size}" if size else "of one row"
            yield [Batch(f"generated inputs {seed} {label}", generate_inputs(graph, shapes, seed)) for seed in (1, 2)]


def generate_inputs(graph: Graph, shapes: Shapes, seed: int) -> dict[str, Array]:
    """Make up one batch: indices stay inside the tables that they index, and masks look like masks."""
    rng, values = (
        np.random.default_rng(seed),
        (value for value in ir_of(graph).model.graph.inputs if value.name in shapes),
    )
    return {value.name or "": _draw(ir_of(graph).model, value, shapes, rng) for value in values}


def _draw(model: ir.Model, value: ir.Value, shapes: Shapes, rng: np.random.Generator) -> Array:
    name, dtype = value.name or "", value.dtype
    shape = shapes[name]
    if dtype is None or not isinstance(value.type, ir.TensorType) or value.shape is None:
        raise InputError(
            f"The graph doesn't say what tensor {name} is, so give inputs of your own.", code="unknown-shape"
        )
    if math.prod(shape) > MOST_ELEMENTS:
        raise InputError(
            f"The input {name} is past the limit of {MOST_ELEMENTS:,} elements for generated ones.", code="past-limit"
        )
    if dtype == ir.DataType.STRING:
        return np.asarray(rng.choice(["a", "b", "word", ""], shape), object)
    if is_mask_name(name):
        drawn = padding_mask(shape, rng) if len(shape) == 2 else rng.random(shape) < 0.75
    elif dtype == ir.DataType.BOOL:
        drawn = rng.random(shape) < 0.5
    elif rows := index_limit(model, value, shapes):
        drawn = rng.integers(0, rows if dtype.is_floating_point() else min(rows, int(dtype.max)), shape)
    elif dtype.is_floating_point():
        drawn = rng.uniform(0.5, 1.5, shape) if _POSITIVE.search(name) else rng.standard_normal(shape)
    elif dtype.bitwidth == 8:
        drawn = rng.integers(int(dtype.min), int(dtype.max), shape, endpoint=True)  # pixels, most likely
    elif _LENGTHS.search(name) and (lengths := [other[1] for other in shapes.values() if len(other) > 1]):
        drawn = np.full(shape, lengths[0])
    elif _SAMPLE_RATE.fullmatch(name):
        drawn = np.full(shape, 16000)
    else:
        drawn = rng.integers(0, 2, shape) if np.prod(shape) > 1 else np.ones(shape)
    return np.asarray(drawn).astype(dtype.numpy())
