"""The names of the workarounds, and applying those that an export asks for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch

from workbench.errors import InputError, suggest
from workbench.exporting.workarounds.detection import traceable_detection
from workbench.exporting.workarounds.eager_attention import EagerAttention
from workbench.exporting.workarounds.frozen_values import FrozenValues
from workbench.exporting.workarounds.no_cache import without_cache
from workbench.exporting.workarounds.translations import Translations
from workbench.inputs.parsing import parse_list
from workbench.models.model import Model, caller_of, with_caller

TITLES = {
    "translations": "Write the ops that the exporter lacks with others",
    "eager_attention": "Spell attention out as matrix products",
    "detection": "Write the steps of torchvision's detectors that loop over boxes as plain operations",
    "no_cache": "Turn the KV cache off",
    "control_flow": "Keep both sides of each branch, and the numbers taken from sizes and tensors, in the graph",
    "freeze_sizes": "Freeze the Python values that follow from shapes and weights",
    "freeze_values": "Freeze the Python values at what they are for the example",
}


@dataclass(frozen=True, eq=False)
class Workarounds:
    """The workarounds that were chosen for one export.

    Attributes:
        names: Their names, which are keys of `TITLES`.
        reference: The model to compare the export with. With ``no_cache``, it lacks the outputs of the cache.
        subject: The model to export. With ``no_cache``, its cache is turned off in each call.
    """

    names: frozenset[str]
    reference: Model
    subject: Model

    @classmethod
    def choose(cls, model: Model, given: str | Sequence[str]) -> Workarounds:
        """Check the given names. With ``no_cache``, this runs the model to see which outputs remain."""
        entries = parse_list(given) if isinstance(given, str) else given
        names = [str(entry).strip().lower() for entry in entries]
        for name in names:
            if name not in TITLES:
                raise InputError(f"There is no workaround {name!r}. {suggest(name, TITLES)}", code="unknown-name")
        subject = without_cache(model) if "no_cache" in names else model
        reference = with_caller(subject, wrappers=caller_of(model).wrappers)
        return cls(frozenset(names), reference, subject)

    def record_values(self, inputs: Sequence[torch.Tensor]) -> FrozenValues | None:
        """Run the model to record the Python values to freeze. Return None if no workaround freezes any."""
        if self.names.isdisjoint({"freeze_sizes", "freeze_values"}):
            return None
        return FrozenValues.from_run(self.subject, inputs, also_data="freeze_values" in self.names)

    def for_capture(self, frozen: FrozenValues | None, *, has_fixed_sizes: bool = True) -> Model:
        """Return the model as the exporter should see it. ``frozen`` comes from `record_values`."""
        wrappers = list(caller_of(self.subject).wrappers)
        if "translations" in self.names:
            wrappers.append(Translations)
        if "eager_attention" in self.names:
            wrappers.append(EagerAttention)
        if "detection" in self.names:
            wrappers.append(partial(traceable_detection, has_fixed_sizes=has_fixed_sizes))
        if frozen:
            wrappers.append(frozen.replaying)
        return with_caller(self.subject, wrappers=tuple(wrappers))
