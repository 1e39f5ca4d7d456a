"""Reading the options that rename an export's inputs and outputs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from workbench.errors import InputError, listing, suggest
from workbench.inputs.parsing import parse_list
from workbench.inputs.tensors import TensorInfo
from workbench.models.model import Model
from workbench.options.export import GivenNames


def renames(model: Model, input_names: GivenNames, output_names: GivenNames) -> dict[str, str]:
    """Return the new name of each input and output that gets one."""
    changes = _paired(model.inputs, input_names, "input") | _paired(model.outputs, output_names, "output")
    changes = {old: new for old, new in changes.items() if old != new}
    uses = Counter([*(tensor.name for tensor in (*model.inputs, *model.outputs)), *changes.values()])
    for new in changes.values():
        if not isinstance(new, str) or not new or uses[new] > 1:
            raise InputError(
                f"{new!r} can't be a name: it is empty, or another input or output has it.", code="bad-option"
            )
    return changes


def _paired(tensors: Sequence[TensorInfo], given: GivenNames, role: str) -> dict[str, str]:
    own = [tensor.name for tensor in tensors]
    if isinstance(given, str):
        pairs = [re.split(r"\s*=\s*", entry, maxsplit=1) for entry in parse_list(given)]
        given = dict(pairs) if all(len(pair) == 2 for pair in pairs) else parse_list(given)
    if not given:
        return {}
    if isinstance(given, Mapping):
        for old in given:
            if old not in own:
                advice = suggest(str(old), own)
                raise InputError(f"The model has no {role} named {old!r}. {advice}", code="unknown-name")
        return dict(given)
    if len(given) != len(own):
        raise InputError(
            f"{role}_names has {len(given)} names, and the model's {role}s are {listing(own)}.", code="bad-option"
        )
    return dict(zip(own, given, strict=True))
