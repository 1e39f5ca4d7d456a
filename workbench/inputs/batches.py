"""One set of inputs to check a model on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from workbench.inputs.tensors import Arrays, TensorInfo


@dataclass(frozen=True, eq=False)
class Batch:
    """One array for each input of a model, by name.

    Attributes:
        label: What to call them in a verdict.
        arrays: The inputs.
        slack: An absolute error, by output, that is known to be only rounding on these inputs.
        ignored: Outputs that mean nothing on these inputs.
        needs_fp32: The values are so small or large that half precision would show nothing but its range.
    """

    label: str
    arrays: Arrays
    slack: Mapping[str, float] = field(default_factory=dict)
    ignored: frozenset[str] = frozenset()
    needs_fp32: bool = False

    def renamed(self, former_names: Mapping[str, str]) -> Batch:
        """Return the batch with each array under the new name of its input."""
        new_names = {old: new for new, old in former_names.items()}
        return replace(self, arrays={new_names.get(name, name): array for name, array in self.arrays.items()})

    def fits(self, inputs: Iterable[TensorInfo]) -> bool:
        """Return whether there is an array of an acceptable shape for each input."""
        return all(tensor.name in self.arrays and tensor.accepts(self.arrays[tensor.name].shape) for tensor in inputs)
