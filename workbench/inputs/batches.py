"""One set of inputs to check a model on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from workbench.inputs.tensors import Arrays, TensorInfo


@dataclass(frozen=True, eq=False)
class Batch:
    """Inputs by name.

    Attributes:
        label: What to call them in a verdict.
        arrays: The inputs.
        slack: An absolute error, by output, that is known to be mere rounding on these inputs.
        ignored: Outputs that mean nothing on these inputs.
    """

    label: str
    arrays: Arrays
    slack: Mapping[str, float] = field(default_factory=dict)
    ignored: frozenset[str] = frozenset()

    def also_under(self, former_names: Mapping[str, str]) -> Batch:
        """Offer each array under the new name of its input too."""
        renamed = {new: self.arrays[old] for new, old in former_names.items() if old in self.arrays}
        return replace(self, arrays=renamed | dict(self.arrays))

    def fits(self, inputs: Iterable[TensorInfo]) -> bool:
        """Tell whether there is an array of an acceptable shape for each input."""
        return all(tensor.name in self.arrays and tensor.accepts(self.arrays[tensor.name].shape) for tensor in inputs)
