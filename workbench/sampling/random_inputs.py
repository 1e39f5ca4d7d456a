"""Generating valid, seeded inputs for a graph that comes without an example."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from workbench.errors import InputError
from workbench.graphs.graph import Graph, axis_limits_of, ir_of, typical_shapes_of
from workbench.graphs.shapes.typical import usual_shapes
from workbench.inputs.batches import Batch
from workbench.inputs.parsing import MOST_ELEMENTS
from workbench.inputs.tensors import Array
from workbench.sampling.index_limits import index_limit
from workbench.sampling.variations import is_lengths_name, is_mask_name, padding_mask

Shapes = Mapping[str, tuple[int, ...]]

_SAMPLE_RATE = re.compile(r"sr|sampl\w*_?rate", re.I)
_POSITIVE = re.compile(r"(^|_)(scales?|speed|temperature|sigmas?|std|variance)$", re.I)
_OTHER_SIZES = (224, 4, 1, 512, 16000)


def usual_batches(graph: Graph) -> list[Batch]:
    """Generate a few batches. In the third, each dynamic axis has another size, to reveal one that is really fixed."""
    usual = typical_shapes_of(graph)
    varied = usual_shapes(graph.inputs, {}, varied=True, limits=axis_limits_of(graph))
    batches = [Batch(f"generated inputs {seed}", generate_inputs(graph, usual, seed)) for seed in (1, 2)]
    label = "generated inputs 3" if varied == usual else "generated inputs of other sizes"
    batches.append(Batch(label, generate_inputs(graph, varied, 3)))
    full = batches[0].arrays
    lengths = [name for name, array in full.items() if array.dtype.kind == "i" and is_lengths_name(name)]
    halved = {name: np.asarray((full[name] + 1) // 2) for name in lengths}
    if halved:
        batches.append(Batch("generated inputs with shorter lengths", {**full, **halved}))
    return batches


def other_batches(graph: Graph) -> Iterator[list[Batch]]:
    """Generate batches of one row, at other sizes that models often require."""
    tried = [typical_shapes_of(graph)]
    for size in (None, *_OTHER_SIZES):
        shapes = usual_shapes(graph.inputs, {}, batch=1, size=size, limits=axis_limits_of(graph))
        if shapes not in tried and all(math.prod(shape) < 10_000_000 for shape in shapes.values()):
            tried.append(shapes)
            label = f"of size {size}" if size else "of one row"
            yield [Batch(f"generated inputs {seed} {label}", generate_inputs(graph, shapes, seed)) for seed in (1, 2)]


def generate_inputs(graph: Graph, shapes: Shapes, seed: int) -> dict[str, Array]:
    """Generate one batch: indices stay inside the tables that they index, and masks look like masks."""
    rng = np.random.default_rng(seed)
    model = ir_of(graph).model
    return {value.name or "": _draw(model, value, shapes, rng) for value in model.graph.inputs if value.name in shapes}


def _draw(model: ir.Model, value: ir.Value, shapes: Shapes, rng: np.random.Generator) -> Array:
    """Draw one input at random, guessing its meaning from its name, its type and the nodes that read it."""
    name = value.name or ""
    dtype = value.dtype
    shape = shapes[name]
    if dtype is None or not isinstance(value.type, ir.TensorType) or value.shape is None:
        message = f"The graph doesn't declare {name} as a tensor of known type and shape, so give inputs of your own."
        raise InputError(message, code="unknown-shape")
    if math.prod(shape) > MOST_ELEMENTS:
        raise InputError(
            f"The input {name} is past the limit of {MOST_ELEMENTS:,} elements for generated ones.", code="past-limit"
        )
    if dtype == ir.DataType.STRING:
        return np.asarray(rng.choice(["a", "b", "word", ""], shape), object)
    return np.asarray(_draw_numbers(model, value, dtype, shapes, rng)).astype(dtype.numpy())


def _draw_numbers(
    model: ir.Model, value: ir.Value, dtype: ir.DataType, shapes: Shapes, rng: np.random.Generator
) -> Array:
    name = value.name or ""
    shape = shapes[name]
    if is_mask_name(name):
        return padding_mask(shape, rng) if len(shape) == 2 else rng.random(shape) < 0.75
    if dtype == ir.DataType.BOOL:
        return rng.random(shape) < 0.5
    operates_in = {node.op_type for node, position in value.uses() if position}  # as the second operand
    if dtype.is_integer() and operates_in & {"Div", "Mod"}:
        return rng.integers(1, 8, shape)
    limit = dtype.bitwidth if "BitShift" in operates_in else index_limit(model, value, shapes)
    if limit:
        return rng.integers(0, limit if dtype.is_floating_point() else min(limit, int(dtype.max)), shape)
    if dtype.is_floating_point():
        return rng.uniform(0.5, 1.5, shape) if _POSITIVE.search(name) else rng.standard_normal(shape)
    if dtype.bitwidth == 8:
        return rng.integers(int(dtype.min), int(dtype.max), shape, endpoint=True)  # pixels, most likely
    lengths = [other[1] for other in shapes.values() if len(other) > 1]
    if is_lengths_name(name) and lengths:
        return np.full(shape, lengths[0])
    if _SAMPLE_RATE.fullmatch(name):
        return np.full(shape, 16000)
    # Samples of sound, hashes or packed fields
    if dtype.bitwidth == 16 or not dtype.is_signed() or any(map(_holds_bits, value.consumers())):
        drawn = dtype.numpy() if dtype.bitwidth >= 8 else np.dtype(np.int8)  # NumPy draws nothing narrower
        anything = rng.integers(int(dtype.min), int(dtype.max), shape, drawn, endpoint=True)
        return np.where(rng.random(shape) < 0.75, anything, anything % 2)  # some are equal
    return rng.integers(0, 2, shape) if np.prod(shape) > 1 else np.ones(shape)


def _holds_bits(reader: ir.Node) -> bool:
    readers = reader.successors() if reader.op_type == "Cast" else [reader]
    return any(node.op_type.startswith("Bit") for node in readers)
