"""The interface of all runners."""

from __future__ import annotations

import abc
import time
from collections.abc import Iterator, Mapping
from typing import Self

from workbench.errors import RunError
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays, TensorInfo
from workbench.runners.layers import Layers


class UnsupportedError(RunError):
    """The runtime lacks something that a valid model needs, which says nothing against the model."""


class ProviderError(RunError):
    """The hardware or runtime that was asked for is not there. That is no verdict on any model, so it is raised."""


class Runner(abc.ABC):
    """Runs one model in one runtime. Leaving a ``with`` block frees what it holds.

    A runner of your own needs `label`, `inputs` and `run`.
    """

    _has_own_inputs = False  # it can give results for no others
    _has_real_speed = True

    @property
    @abc.abstractmethod
    def label(self) -> str:
        """The runtime, device and precision."""

    @property
    @abc.abstractmethod
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The inputs that `run` needs."""

    @abc.abstractmethod
    def run(self, inputs: Arrays) -> dict[str, Array]:
        """Compute the outputs, or raise RunError. Arrays that name no input are ignored."""

    def _timed_run(self, inputs: Arrays) -> float:
        """Run, and give the seconds that it took."""
        start = time.perf_counter()
        self.run(inputs)
        return time.perf_counter() - start

    def _takes(self, batch: Batch) -> bool:
        """Tell whether a batch has shapes that this runner is meant for."""
        return batch.fits(self.inputs)

    def _dtypes(self) -> set[str]:
        """Name the types that the model computes in."""
        return {tensor.dtype for tensor in self.inputs}

    def _layers(self, inputs: Arrays) -> Layers | None:
        """Give the tensors between the inputs and the outputs, if the runtime shows them."""
        return None

    def _checked_on(self) -> list[Batch]:
        """Give the inputs that the model was verified on when it was exported."""
        return []

    def _make_up_inputs(self) -> list[Batch]:
        """Give a few different batches of valid inputs."""
        return []

    def _other_guesses(self) -> Iterator[list[Batch]]:
        """Give more such lists, for when the model refuses the first."""
        return iter(())

    def _former_names(self) -> Mapping[str, str]:
        """Give the earlier name of each input and output that was renamed."""
        return {}

    def _accepted_names(self) -> set[str]:
        """Name the inputs, optional ones included."""
        return {tensor.name for tensor in self.inputs}

    def _random_outputs(self) -> set[str] | None:
        """Name the outputs that depend on random numbers, or give None if only running twice can tell."""
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        return None

    def __repr__(self) -> str:
        return f"<Runner: {self.label}>"


def layers_of(runner: Runner, inputs: Arrays) -> Layers | None:
    """Return the inner tensors of one run, or None if the runtime doesn't show them."""
    return runner._layers(inputs)


def aliases(own: Mapping[str, str], others: Mapping[str, str]) -> dict[str, str]:
    """Given the former names of two runners, tell what the other calls this one's inputs and outputs."""
    theirs = {old: new for new, old in others.items()}
    unrenamed = {old: new for old, new in theirs.items() if old not in own.values()}
    return unrenamed | {new: theirs.get(old, old) for new, old in own.items()}
