"""One set of inputs to check a model on."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from workbench.inputs.tensors import Array, Arrays, TensorInfo


@dataclass(frozen=True, eq=False)
class Batch:
    """One array for each input of a model, by name.

    Attributes:
        label: What to call them in a verdict.
        arrays: The inputs.
        slack: An absolute error, by output, that is known to be only rounding on these inputs.
        ignored: Outputs that mean nothing on these inputs.
        needs_fp32: The values are so small or large that half precision would show nothing but its range.
        labels: The right answers, if they are known.
    """

    label: str
    arrays: Arrays
    slack: Mapping[str, float] = field(default_factory=dict)
    ignored: frozenset[str] = frozenset()
    needs_fp32: bool = False
    labels: Array | None = None

    def renamed(self, former_names: Mapping[str, str]) -> Batch:
        """Return the batch with each array under the new name of its input."""
        new_names = {old: new for new, old in former_names.items()}
        return replace(self, arrays={new_names.get(name, name): array for name, array in self.arrays.items()})

    def fits(self, inputs: Iterable[TensorInfo]) -> bool:
        """Return whether there is an array of an acceptable shape for each input."""
        return all(tensor.name in self.arrays and tensor.accepts(self.arrays[tensor.name].shape) for tensor in inputs)


def distinct(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Leave out each batch that was given before, since it shows nothing new."""
    seen = set()
    for batch in batches:
        digest = hashlib.sha256()
        for name, array in sorted(batch.arrays.items()):
            digest.update(f"{name}{array.shape}".encode() + array.tobytes())
        if digest.digest() not in seen:
            seen.add(digest.digest())
            yield batch
