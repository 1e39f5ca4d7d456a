"""Activation functions, alone and fused with a bias."""

from __future__ import annotations

import math
from collections.abc import Sequence

from workbench.edits.builder.terms import Term
from workbench.edits.fixes.lowering import Call
from workbench.edits.fixes.runtime_ops.family import MICROSOFT, in_domain, plus

# The standard operators that others have fused into them, with the names of their parameters.
_PARAMETERS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def activated(call: Call, term: Term) -> Term:
    """Apply the function that a node's attribute ``activation`` names. Its parameters are a list, or have names."""
    name = call.attribute("activation", "")
    listed: Sequence[float] = call.attribute("activation_params", ())
    if name in ("", "Identity"):
        return term
    if name == "Clip":
        return term.clip(*listed)
    if name == "HardSwish":
        return term * term.op("HardSigmoid", alpha=1 / 6, beta=0.5)
    if name not in _PARAMETERS:
        raise call.refusal(f"its activation {name} is unknown")
    named = {key: call.attribute(f"activation_{key}") for key in _PARAMETERS[name]}
    given = {key: value for key, value in named.items() if value is not None}
    return term.op(name, **given | dict(zip(_PARAMETERS[name], listed, strict=False)))


def _gelu(x: Term) -> Term:
    return x * ((x / math.sqrt(2)).op("Erf") + 1) * 0.5


def _tanh_gelu(x: Term) -> Term:
    return x * ((math.sqrt(2 / math.pi) * x * (0.044715 * x * x + 1)).op("Tanh") + 1) * 0.5


def _biased(call: Call) -> Term:
    return plus(call.input(0), call.optional(1))


def _quick_gelu(call: Call) -> Term:
    x = call.input(0)
    alpha: float = call.attribute("alpha", 1.702)
    return x * (x * alpha).op("Sigmoid")


def _bias_split_gelu(call: Call) -> Term:
    x, half = _biased(call), call.input(1).shape[0] // 2
    return x.slice(-1, 0, half) * _gelu(x.slice(-1, half))


TABLE = in_domain(
    MICROSOFT,
    Gelu=lambda call: _gelu(call.input(0)),
    BiasGelu=lambda call: _gelu(_biased(call)),
    FastGelu=lambda call: _tanh_gelu(_biased(call)),
    GemmFastGelu=lambda call: _tanh_gelu(plus(call.input(0) @ call.input(1), call.optional(2))),
    QuickGelu=_quick_gelu,
    BiasSplitGelu=_bias_split_gelu,
    BiasAdd=lambda call: _biased(call) + call.input(2),
)
