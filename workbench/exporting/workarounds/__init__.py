"""Ways to capture a model that the exporters don't take as it is. The export is still held against the plain model."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch

from workbench.errors import InputError, suggest
from workbench.exporting.workarounds.eager_attention import EagerAttention
from workbench.exporting.workarounds.frozen_values import FrozenValues
from workbench.exporting.workarounds.no_cache import without_cache
from workbench.exporting.workarounds.translations import Translations
from workbench.inputs.parsing import parse_list
from workbench.models.model import Model, caller_of, with_caller

TITLES = {
    "translations": "Write the ops that the exporter lacks with others",
    "eager_attention": "Spell attention out as matrix products",
    "no_cache": "Turn the KV cache off",
    "freeze_sizes": "Freeze the Python values that follow from shapes and weights",
    "freeze_values": "Freeze the Python values at what they are for the example",
}


class Workarounds:
    """Those that were asked for.

    Attributes:
        model: The model to hold the export against. It lacks the outputs of a cache that is off.
        frozen: What freezes values, once `for_capture` has been called with such a workaround.
    """

    def __init__(self, model: Model, given: str | Sequence[str]) -> None:
        names = [str(name).strip().lower() for name in (parse_list(given) if isinstance(given, str) else given)]
        for name in names:
            if name not in TITLES:
                raise InputError(f"There is no workaround {name!r}. {suggest(name, TITLES)}", code="unknown-name")
        self._names, self._uncached = names, without_cache(model) if "no_cache" in names else model
        self.model = with_caller(self._uncached, wrappers=caller_of(model).wrappers)
        self.frozen: FrozenValues | None = None

    def for_capture(self, inputs: Sequence[torch.Tensor]) -> Model:
        """Give the model as the exporter is to see it."""
        modes = {"translations": Translations, "eager_attention": EagerAttention}
        around = [*caller_of(self._uncached).wrappers, *(mode for name, mode in modes.items() if name in self._names)]
        if {"freeze_sizes", "freeze_values"} & set(self._names):
            self.frozen = FrozenValues(self._uncached, inputs, also_data="freeze_values" in self._names)
            around.append(functools.partial(FrozenValues.replaying, self.frozen))
        return with_caller(self._uncached, wrappers=tuple(around))
