"""Where the padding is after a node that computes each element, or each row, by itself."""

from __future__ import annotations

import re
from collections.abc import Callable

from workbench.edits.builder.formulas import arange, minimum, product
from workbench.edits.builder.terms import Size, Term, as_term, vector
from workbench.edits.fixes.dense.lengths import real_size
from workbench.edits.fixes.dense.padding import Counts, Length, PaddedCall
from workbench.graphs.shapes import dimensions

_ELEMENTWISE = (
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu "
    "Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN "
    "LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow Reciprocal Relu Round Selu Shrink "
    "Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor"
)
_PER_SAMPLE = (
    "AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool GlobalMaxPool GridSample "
    "GroupNormalization InstanceNormalization LRN LpPool MaxPool SpaceToDepth"
)
ROW_BY_ROW = (*_ELEMENTWISE.split(), *_PER_SAMPLE.split())


def _elementwise(call: PaddedCall) -> Counts:
    if call.op_type in ("Div", "Mod") and call.input(1).dtype.is_integer():
        call.set_input(1, call.filled(1, 1))  # dividing by 0 would stop the run
    ranks = {index: term.rank for index in range(len(call.node.inputs)) if (term := call.optional(index))}
    return _joined(*(_shifted(call.counts(index), max(ranks.values()) - rank) for index, rank in ranks.items()))


def _per_sample(call: PaddedCall) -> Counts:
    others = range(2 if call.op_type == "GridSample" else 1, len(call.node.inputs))
    if call.counts().keys() != {0} or any(map(call.counts, others)):
        raise call.mixes()
    return call.counts()


def _resize(call: PaddedCall) -> Counts:
    if call.optional(3):
        call.set_input(3, vector(call.builder, [length.padded for length in call.lengths(3)]))
    return _per_sample(call)


def _pad(call: PaddedCall) -> Counts:
    """A constant can be added behind a selection's elements."""
    rank, widths, counts = call.input(0).rank, call.sizes(1), dict(call.counts())
    axes = [axis % rank for axis in call.axes(3) or range(rank)]
    for place, axis in enumerate(axes):
        before, after = widths[place :: len(axes)]
        if axis not in counts or before == after == 0:
            continue
        if before != 0 or not isinstance(after, int) or after < 0 or call.attribute("mode") != "constant":
            raise call.mixes()
        counts[axis] = (call.count(0, axis) + after).value
        call.set_input(0, call.filled(0, call.fixed(2).item() if call.optional(2) else 0, [axis]))
    return counts


def _along_other_axes(call: PaddedCall) -> Counts:
    """Pass through a node that works along one axis, or for a layer norm along all from that one."""
    first = call.axis()
    axes = range(first, call.input(0).rank) if call.op_type.endswith("Normalization") else [first]
    if not call.counts().keys().isdisjoint(axes) or any(map(call.counts, range(1, len(call.node.inputs)))):
        raise call.mixes()
    return call.counts()


def _split(call: PaddedCall) -> Counts:
    """Splitting into one part, as for the pictures in a batch of one, changes nothing."""
    if len(call.node.outputs) > 1 or call.axis() not in call.counts():
        return _along_other_axes(call)
    if call.optional(1):
        call.set_input(1, vector(call.builder, [call.input(0).shape[call.axis()]]))
    return call.counts()


def _transpose(call: PaddedCall) -> Counts:
    order = list(call.attribute("perm") or reversed(range(call.input(0).rank)))
    return {order.index(axis): count for axis, count in call.counts().items()}


def _unsqueeze(call: PaddedCall) -> Counts:
    added = call.axes(1) or []
    rank = call.input(0).rank + len(added)
    kept = [axis for axis in range(rank) if axis not in added and axis - rank not in added]
    return {kept[axis]: count for axis, count in call.counts().items()}


def _squeeze(call: PaddedCall) -> Counts:
    term = call.input(0)
    ones = [axis for axis, size in enumerate(term.fixed_shape) if size == 1 and axis not in call.counts()]
    removed = [axis % term.rank for axis in call.axes(1) or ones]
    if not call.counts().keys().isdisjoint(removed):
        raise call.mixes()
    return without_axes(call.counts(), removed)


def _reshape(call: PaddedCall) -> Counts:
    """The real elements stay at the front if the padded axis is the outermost of those that it is joined with."""
    term, counts = call.input(0), call.counts()
    if call.op_type == "Flatten":
        axis = call.attribute("axis")
        sizes = [product(term.shape[:axis]), product(term.shape[axis:])]
        moved = [int(padded >= axis % (term.rank + 1)) for padded in counts]
    else:
        lengths = call.lengths(1)
        copied = [] if call.attribute("allowzero") else [at for at, item in enumerate(lengths) if item.padded == 0]
        sizes = [term.shape[at] if at in copied else item.padded for at, item in enumerate(lengths)]
        moved = [at for at, item in enumerate(lengths) if item.real or (at in copied and at in counts)]
        if -1 in sizes:
            moved = moved if len(moved) == len(counts) else sorted([*moved, sizes.index(-1)])
            sizes[sizes.index(-1)] = product(term.shape) // product(size for size in sizes if size != -1)
        call.set_input(1, vector(call.builder, [item.padded for item in lengths]))
    call.builder.inference.visit(call.node)
    before, after = (call.builder.inference[value].shape or () for value in (term.value, call.node.outputs[0]))
    if len(set(moved)) != len(counts):
        raise call.mixes()
    reshaped = {}
    for old, new in zip(sorted(counts), sorted(moved), strict=True):
        if dimensions.product(before[:old]) != dimensions.product(after[:new]):
            raise call.mixes()
        row, new_row = product(term.shape[old + 1 :]), product(sizes[new + 1 :])
        reshaped[new] = counts[old] if row == new_row else (call.count(0, old) * row // new_row).value
    return reshaped


def _expand(call: PaddedCall) -> Counts:
    lengths, term = call.lengths(1), call.input(0)
    rank = max(len(lengths), term.rank)
    own = _shifted(call.counts(), rank - term.rank)
    axes = range(rank - len(lengths), rank)
    call.set_input(
        1, vector(call.builder, [1 if at in own else item.padded for at, item in zip(axes, lengths, strict=True)])
    )
    return {at: item.real.value for at, item in zip(axes, lengths, strict=True) if item.real} | own


def _constant_of_shape(call: PaddedCall) -> Counts:
    lengths = call.lengths(0)
    call.set_input(0, vector(call.builder, [length.padded for length in lengths]))
    return {axis: length.real.value for axis, length in enumerate(lengths) if length.real}


def _range(call: PaddedCall) -> Counts:
    if call.sizes(0) != [0] or call.sizes(2) != [1]:
        raise call.mixes()
    (length,) = call.lengths(1)
    call.set_input(1, as_term(call.builder, length.padded, call.input(1).dtype))
    return {0: as_term(call.builder, real_size(length)).value}


def _tile(call: PaddedCall) -> Counts:
    repeats, counts, shape = call.lengths(1), dict(call.counts()), call.input(0).fixed_shape
    for axis, length in enumerate(repeats):
        if axis in counts and length != (1, None):
            raise call.mixes()
        if length.real:
            counts[axis] = (length.real * (shape[axis] or call.input(0).shape[axis])).value
    call.set_input(1, vector(call.builder, [length.padded for length in repeats]))
    return counts


def _slice(call: PaddedCall) -> Counts | tuple[Term, Counts]:
    """The first elements of a selection can be taken, or as many of any axis as a selection has."""
    term, counts = call.input(0), dict(call.counts())
    starts, ends = call.lengths(1), call.lengths(2)
    axes = [axis % term.rank for axis in call.axes(3) or range(len(starts))]
    steps: list[Size] = call.sizes(4) if call.optional(4) else [1] * len(axes)
    if steps == [1] and starts[0].real:
        return _later_part(call, axes[0], starts[0], ends[0])
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if axis in counts or start.real or end.real:
            if start != (0, None) or step != 1 or (isinstance(end.padded, int) and end.padded < 0):
                raise call.mixes()
            counts[axis] = as_term(call.builder, minimum(call.count(0, axis), _bounded(real_size(end)))).value
    call.set_input(2, vector(call.builder, [end.padded for end in ends]).cast(call.input(1).dtype))
    return counts


def _later_part(call: PaddedCall, axis: int, start: Length, end: Length) -> tuple[Term, Counts]:
    """Take one of several selections that were joined, as ``split`` does. Its end must be its start plus a length."""
    total = end.real and end.real.value.producer()
    if not (start.real and end.real and total and total.op_type == "Add" and start.real.value in total.inputs):
        raise call.mixes()
    term = call.input(0)
    places = (arange(call.builder, end.padded - start.padded) + start.real).op("Min", term.shape[axis] - 1)
    count = (end.real.op("Min", call.count(0, axis)) - start.real).op("Max", 0)
    return term.take(places, axis), {**call.counts(), axis: count.value}


def _bounded(size: Size) -> Size:
    return min(size, 2**31 - 1) if isinstance(size, int) else size


def _matmul(call: PaddedCall) -> Counts:
    if call.op_type == "Gemm":
        terms = ["ki" if call.attribute("transA") else "ik", "jk" if call.attribute("transB") else "kj"]
        return _contracted(call, terms, "ij")
    ranks = [call.input(index).rank for index in (0, 1)]
    batch = "abcdefgh"[: max(*ranks, 2) - 2]
    first, second = (batch + "ik")[-ranks[0] :], (batch + "kj")[-ranks[1] :] if ranks[1] > 1 else "k"
    return _contracted(call, [first, second], "".join(letter for letter in batch + "ij" if letter in first + second))


def _einsum(call: PaddedCall) -> Counts:
    parts = re.fullmatch(r"([a-zA-Z,]+)->([a-zA-Z]*)", call.attribute("equation").replace(" ", ""))
    if parts is None:
        raise call.mixes()
    return _contracted(call, parts[1].split(","), parts[2])


def _contracted(call: PaddedCall, terms: list[str], result: str) -> Counts:
    """Put zeros in the padding that a product sums over, and return the padded axes of its result."""
    counts: Counts = {}
    for index, letters in enumerate(terms):
        call.set_input(index, call.filled(index, 0, [at for at, letter in enumerate(letters) if letter not in result]))
        counts |= {
            result.index(letters[at]): count for at, count in call.counts(index).items() if letters[at] in result
        }
    return counts


def without_axes(counts: Counts, removed: list[int]) -> Counts:
    """Return the padded axes of a tensor once some of its axes are gone."""
    return {
        axis - sum(other < axis for other in removed): count for axis, count in counts.items() if axis not in removed
    }


def _shifted(counts: Counts, steps: int) -> Counts:
    return {axis + steps: count for axis, count in counts.items()}


def _joined(*parts: Counts) -> Counts:
    return {axis: count for counts in reversed(parts) for axis, count in counts.items()}


LAYOUTS: dict[str, Callable[[PaddedCall], Counts | tuple[Term, Counts]]] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(_PER_SAMPLE.split(), _per_sample),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization", "LpNormalization"), _along_other_axes),
    **dict.fromkeys(("Reshape", "Flatten"), _reshape),
    **dict.fromkeys(("MatMul", "Gemm"), _matmul),
    "CastLike": lambda call: call.counts(),
    "ConstantOfShape": _constant_of_shape,
    "Einsum": _einsum,
    "Expand": _expand,
    "Pad": _pad,
    "Range": _range,
    "Resize": _resize,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Trilu": lambda call: call.counts(),
    "Unsqueeze": _unsqueeze,
}
