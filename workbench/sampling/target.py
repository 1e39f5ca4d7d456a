"""What two runners take, as far as it matters for making batches of a person's data."""

from __future__ import annotations

import functools

import numpy as np

from workbench.graphs.graph import axis_limits_of, ir_of, metadata_of
from workbench.graphs.processing.record import read_steps
from workbench.graphs.processing.steps import Picture
from workbench.inputs import picture_settings
from workbench.inputs.picture_settings import PictureSettings
from workbench.inputs.processor import Processor
from workbench.inputs.tensors import Array, Arrays, TensorInfo
from workbench.runners.runner import Runner, aliases_between, facts_of
from workbench.sampling.random_inputs import usual_batches

_USUAL_BATCH = 8


class Target:
    """A reference and a candidate. All names are the reference's."""

    def __init__(self, reference: Runner, candidate: Runner) -> None:
        self.reference = reference
        self._candidate = candidate
        self._facts = facts_of(reference), facts_of(candidate)
        self._names = aliases_between(candidate, reference)
        self._graph = self._facts[1].graph or self._facts[0].graph

    @functools.cached_property
    def inputs(self) -> dict[str, TensorInfo]:
        """The reference's inputs, with the candidate's shapes where it has any."""
        theirs = {self._names.get(item.name, item.name): item.shape for item in self._candidate.inputs}
        return {
            item.name: TensorInfo(item.name, item.dtype, theirs.get(item.name) or item.shape)
            for item in self.reference.inputs
        }

    @property
    def names(self) -> set[str]:
        """The names of all inputs of either side, optional ones included."""
        return {*self._facts[0].input_names, *self._facts[1].input_names}

    @property
    def processor(self) -> Processor:
        """What the model's library makes its inputs with."""
        return self._facts[0].processor or self._facts[1].processor or Processor()

    @property
    def fixed_batch(self) -> int | None:
        """The size of the first axis, if it is fixed and the same for all inputs."""
        sizes = {item.shape[0] if item.shape else None for item in self.inputs.values()}
        size = sizes.pop() if len(sizes) == 1 else None
        return size if isinstance(size, int) else None

    def batch_size(self, name: str) -> int:
        """Choose how many samples go into one batch of an input."""
        return self.fixed_size(name, 0) or min(self.longest(name, 0) or _USUAL_BATCH, _USUAL_BATCH)

    def fixed_size(self, name: str, axis: int) -> int | None:
        """Return the size of an input's axis, if it is fixed."""
        shape = self.inputs[name].shape or ()
        size = shape[axis] if axis < len(shape) else None
        return size if isinstance(size, int) else None

    def longest(self, name: str, axis: int) -> int | None:
        """Return the largest size of an input's axis, if one is known."""
        shape = self.inputs[name].shape or ()
        size = shape[axis] if axis < len(shape) else None
        return (
            axis_limits_of(self._graph).of(size)[1]
            if isinstance(size, str) and self._graph
            else self.fixed_size(name, axis)
        )

    def original_name(self, name: str) -> str:
        """Return the name that the model's library has for an input."""
        return self._facts[0].former_names.get(name, name)

    def picture_step(self, name: str) -> Picture | None:
        """Return the step by which an input takes pictures as they are, if it does."""
        steps = (step for step in read_steps(self._facts[0].processing) if isinstance(step, Picture))
        return next((step for step in steps if step.gives[0] == name), None)

    @property
    def picture_settings(self) -> PictureSettings | None:
        """How the model's library prepares a picture, as the export has stored it."""
        stored = picture_settings.from_metadata(ir_of(self._graph).model.metadata_props) if self._graph else {}
        return next(iter(stored.values()), None)

    def completed(self, arrays: Arrays) -> dict[str, Array]:
        """Add the example's values for the inputs that a batch lacks, such as a decoder's first tokens."""
        rows = len(next(iter(arrays.values())))
        lacking = {name: array for name, array in self._example.items() if name in self.inputs and name not in arrays}
        repeated = {
            name: np.repeat(array[:1], rows, 0) if array.ndim and self.fixed_size(name, 0) is None else array
            for name, array in lacking.items()
        }
        return {**repeated, **arrays}

    @functools.cached_property
    def _example(self) -> Arrays:
        own = self._facts[0]
        if own.example:
            return own.example()
        if own.graph and metadata_of(own.graph).batches:
            return metadata_of(own.graph).renamed_batches[0].arrays
        return usual_batches(own.graph)[0].arrays if own.graph else {}
