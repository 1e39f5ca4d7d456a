"""The base class of all runners, and the functions through which the rest of the library uses them."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Self

from workbench import jobs
from workbench.engines.layers import FusedLayer
from workbench.engines.worker.infer import measure, wall_ms
from workbench.engines.worker.protocol import TimingPlan
from workbench.errors import RunError
from workbench.graphs.graph import Graph
from workbench.graphs.processing.record import read_steps
from workbench.graphs.processing.steps import Table
from workbench.inputs.batches import Batch
from workbench.inputs.processor import Processor
from workbench.inputs.tensors import Array, Arrays, TensorInfo
from workbench.runners.layers import Layers

WALL_CLOCK, CUDA_EVENTS = "wall clock", "CUDA events"


class UnsupportedError(RunError):
    """The runtime lacks something that a valid model needs, which says nothing against the model."""


class ProviderError(RunError):
    """The hardware or runtime that was asked for is missing. This is always raised, and never becomes a verdict."""


@dataclass(frozen=True)
class Times:
    """The milliseconds of the ``first`` call and of the timed ``calls`` by some ``clock``, and any timed ``layers``."""

    first: float
    calls: tuple[float, ...]
    clock: str
    layers: tuple[FusedLayer, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class RunnerFacts:
    """What the library knows about the model that a runner runs. Facts that take time to find are functions.

    Attributes:
        input_names: The names of the inputs, optional ones included.
        dtypes: Returns the number formats that the model computes in.
        output_dtypes: Returns those behind each output, where that is known.
        random_outputs: Returns the outputs that depend on random numbers. None if only running twice can tell.
        former_names: The original name of each input and output that was renamed.
        processing: The steps that edits have put before and after the model, as `steps_text` writes them.
        parts: The models that those steps join to it, as far as they are at hand.
        open_tables: Returns the outputs whose length depends on the data.
        processor: What the model's library makes its inputs with.
        allowed_error: If it is quantized, the relative L2 error that it may have against the original.
        has_real_speed: Whether the time of a run says anything about the model.
        graph: The ONNX graph, if the runner runs one.
        example: Returns the model's example inputs. None if it has no example.
        recorded_batches: If the runner only replays saved outputs, the inputs that it has outputs for.
        recorded_times: The times that were saved with those outputs, which are of the first batch.
        fixed_tf32: Whether it computes with TF32, if that was settled when it was built.
        nudged: Returns a runner that moves each operation's operands at random by some relative amount, anew in each
            run, as another way of rounding would.
        with_room: Returns a runner with room for some more items, if this one limits them on the reference's side.
        with_defaults: Returns the runner that people get with the runtime's default settings, if this is another.
    """

    input_names: Set[str]
    dtypes: Callable[[], Set[str]]
    output_dtypes: Callable[[], Mapping[str, Set[str]]] = dict
    random_outputs: Callable[[], Set[str]] | None = None
    former_names: Mapping[str, str] = field(default_factory=dict)
    processing: str = ""
    parts: Mapping[str, object] = field(default_factory=dict)
    open_tables: Callable[[], Sequence[Table]] = tuple
    processor: Processor | None = None
    allowed_error: float | None = None
    has_real_speed: bool = True
    graph: Graph | None = None
    example: Callable[[], Arrays] | None = None
    recorded_batches: tuple[Batch, ...] = ()
    recorded_times: Times | None = None
    fixed_tf32: bool | None = None
    nudged: Callable[[float], Runner] | None = None
    with_room: Callable[[int], Runner] | None = None
    with_defaults: Callable[[], Runner] | None = None


class Runner(abc.ABC):
    """Runs one model in one runtime. Leaving a ``with`` block frees what it holds.

    A runner of your own needs `label`, `inputs` and `run`.
    """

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

    # Built-in runners override these four hooks. Other code calls the functions below the class.

    def _facts(self) -> RunnerFacts:
        return RunnerFacts(
            input_names={tensor.name for tensor in self.inputs},
            dtypes=lambda: {tensor.dtype for tensor in self.inputs},
        )

    def _layers(self, inputs: Arrays) -> Layers | None:
        return None

    def _times(self, inputs: Arrays, plan: TimingPlan, *, tf32: bool) -> Times:
        return repeated(lambda: wall_ms(lambda: self.run(inputs)), plan)

    def _takes(self, batch: Batch) -> bool:
        return batch.fits(self.inputs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        return None

    def __repr__(self) -> str:
        return f"<Runner: {self.label}>"


def facts_of(runner: Runner) -> RunnerFacts:
    """Return what is known about the model that a runner runs."""
    return runner._facts()


def tables_of(runner: Runner) -> list[Table]:
    """List the groups of a runner's outputs that have a row for each item, padded or not."""
    facts = facts_of(runner)
    return [*filter(None, (step.table for step in read_steps(facts.processing))), *facts.open_tables()]


def layers_of(runner: Runner, inputs: Arrays) -> Layers | None:
    """Return the inner tensors of one run, or None if the runtime doesn't show them."""
    return runner._layers(inputs)


def times_of(runner: Runner, inputs: Arrays, plan: TimingPlan, *, tf32: bool) -> Times:
    """Time the runtime's own call, with the inputs on its device. ``tf32`` is for a GPU that can still be told so."""
    return runner._times(inputs, plan, tf32=tf32)


def repeated(call: Callable[[], float], plan: TimingPlan, clock: str = WALL_CLOCK) -> Times:
    """Carry out a plan with a call that reports its own milliseconds."""

    def unless_cancelled() -> float:
        jobs.stop_if_cancelled()
        return call()

    first, *timed = measure(unless_cancelled, plan.runs, plan.warmup)
    return Times(first, tuple(timed), clock)


def takes_batch(runner: Runner, batch: Batch) -> bool:
    """Return whether a batch has shapes that the runner is meant for."""
    return runner._takes(batch)


def aliases(own: Mapping[str, str], others: Mapping[str, str]) -> dict[str, str]:
    """Map one runner's input and output names to another's, given the former names of both."""
    their_new_names = {old: new for new, old in others.items()}
    renamed_only_there = {old: new for old, new in their_new_names.items() if old not in own.values()}
    renamed_here = {new: their_new_names.get(old, old) for new, old in own.items()}
    return renamed_only_there | renamed_here


def aliases_between(runner: Runner, other: Runner) -> dict[str, str]:
    """Map a runner's input and output names to the other runner's, where an edit has renamed them."""
    return aliases(facts_of(runner).former_names, facts_of(other).former_names)
