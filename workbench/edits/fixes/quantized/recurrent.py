"""DynamicQuantizeLSTM. It quantizes its hidden state anew in each step, so it becomes a Loop and not an LSTM."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.edits.builder.formulas import INT64, arange, loop, stack, where
from workbench.edits.builder.terms import Term
from workbench.edits.fixes.lowering import Call
from workbench.edits.fixes.quantized.levels import levels_of
from workbench.edits.fixes.quantized.products import dynamic_matmul
from workbench.edits.fixes.runtime_ops.family import MICROSOFT, in_domain, plus
from workbench.edits.fixes.runtime_ops.heads import refuse_any

_USUAL_ACTIVATIONS = ["sigmoid", "tanh", "tanh"]


def _lstm(call: Call) -> list[Term]:
    refuse_any(call, attributes=("input_forget", "clip"), inputs={7: "peepholes"})
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[
        call.attribute("direction", "forward")
    ]
    activations = [name.lower() for name in call.attribute("activations", ())]
    if activations and activations != _USUAL_ACTIVATIONS * len(backwards):
        raise call.refusal("it has other activations than the usual ones")
    states, hidden, cells = zip(*(_direction(call, *pair) for pair in enumerate(backwards)), strict=True)
    return [stack(states, 1), stack(hidden, 0), stack(cells, 0)]


def _direction(call: Call, index: int, is_backwards: bool) -> Sequence[Term]:
    """Return one direction's states, and its last hidden state and cell."""

    def own(position: int) -> Term | None:
        term = call.optional(position)
        return None if term is None else term.take(index)

    def weights(position: int, scale: int) -> tuple[Term, Term]:
        levels, zero = (levels_of(call.input(at)).take(index) for at in (position, scale + 1))
        return levels - zero, call.input(scale).take(index)

    x, width, bias, given_lengths = call.input(0), call.attribute("hidden_size"), own(3), call.optional(4)
    length, batch, _ = x.shape
    steps = arange(call.builder, length).unsqueeze(1, 2)
    lengths = steps.like(length) if given_lengths is None else given_lengths.cast(INT64).unsqueeze(1)
    # The steps behind the longest sequence don't count towards the range of the inputs.
    inputs = dynamic_matmul(where(steps < lengths.op("ReduceMax", keepdims=0), x, 0), *weights(1, 8))
    inputs = plus(inputs, None if bias is None else bias.slice(0, 0, 4 * width) + bias.slice(0, 4 * width))
    recurrent = weights(2, 10)

    def step(number: Term, states: Term, hidden: Term, cell: Term) -> tuple[None, list[Term]]:
        now = number.like(length) - 1 - number if is_backwards else number
        gates = inputs.take(now) + dynamic_matmul(hidden, *recurrent)
        entering, leaving, kept, new = (gates.slice(1, at * width, (at + 1) * width) for at in range(4))
        next_cell = kept.op("Sigmoid") * cell + entering.op("Sigmoid") * new.op("Tanh")
        next_hidden, counts = leaving.op("Sigmoid") * next_cell.op("Tanh"), now < lengths
        states = where(steps.equals(now) & counts, next_hidden, states)
        return None, [states, where(counts, next_hidden, hidden), where(counts, next_cell, cell)]

    zeros = x.like(0).expand(batch, width)
    return loop([zeros.expand(length, batch, width), own(5) or zeros, own(6) or zeros], step, length)


TABLE = in_domain(MICROSOFT, DynamicQuantizeLSTM=_lstm)
