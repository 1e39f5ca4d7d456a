"""What is to be converted: each part with its real inputs, and the task that the parts do together."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from workbench.comparison.tensor_results import Verdict
from workbench.findings import Finding
from workbench.inputs.axis_limits import Form, terms_of
from workbench.inputs.batches import Batch, distinct
from workbench.inputs.tensors import Arrays, TensorInfo
from workbench.loading.pipeline_file import Calls, Generation
from workbench.options.shape_ranges import Profile

if TYPE_CHECKING:
    from workbench.models.model import Model

Item = TypeVar("Item")
RunPart = Callable[[str, Arrays, str], Arrays]  # gets a part's name, its inputs, and what to call this step

_MOST_KEPT = 16
_MOST_CHECKED = 4


class AxisRange(NamedTuple):
    """The ``smallest``, the ``usual`` and the ``largest`` size of an axis."""

    smallest: int
    usual: int
    largest: int


@dataclass(frozen=True, eq=False)
class PartPlan:
    """One part, before it is converted.

    Attributes:
        name: What its files are called.
        model: Its PyTorch side.
        batches: Inputs that it has really received.
        axes: The names of each input's dynamic axes.
        ranges: The sizes of the axes that don't follow from others.
        largest_checked: The export isn't told of a bound above this, since its check would go there.
    """

    name: str
    model: Model
    batches: Sequence[Batch]
    axes: Mapping[str, Mapping[int, str]]
    ranges: Mapping[str, AxisRange]
    largest_checked: float = math.inf

    @property
    def export_options(self) -> dict[str, Any]:
        """The options that say which sizes the graph takes, and what it is checked on."""
        dynamic = {
            name: {position: self._with_bounds(axis) for position, axis in axes.items()}
            for name, axes in self.axes.items()
            if axes
        }
        inputs = list(distinct([Batch("the example", self.model.example), *self.few_batches]))
        return {"inputs": inputs} | ({"dynamic": dynamic} if dynamic else {})

    @property
    def few_batches(self) -> list[Batch]:
        """Some of the batches, from the first to the last."""
        return [*self.batches[: -1 : math.ceil(len(self.batches) / _MOST_CHECKED)], self.batches[-1]]

    def profiles(self, graph_inputs: Sequence[TensorInfo] | None = None) -> list[Profile]:
        """Return the engine's profiles. A graph's inputs tell which axes a fix has given one size."""
        profile = {}
        for tensor in graph_inputs or self.model.inputs:
            named = self.axes.get(tensor.name, {})
            axes = [
                (size,) * 3 if at not in named or (graph_inputs and isinstance(size, int)) else self._sizes(named[at])
                for at, size in enumerate(tensor.shape or ())
            ]
            if any(len(set(sizes)) > 1 for sizes in axes):
                profile[tensor.name] = tuple(zip(*axes, strict=True))
        return [profile] if profile else []  # type: ignore[list-item]

    def _sizes(self, axis: str) -> tuple[int, ...]:
        if terms := terms_of(axis):
            return tuple(map(sum, zip(*map(self._sizes, terms), strict=True)))
        form = Form.of(axis)
        return tuple(map(form.size, self.ranges[form.symbol]))

    def _with_bounds(self, axis: str) -> str:
        # The check would try a stated largest batch, which costs much memory and shows nothing new.
        if axis == "batch" or axis not in self.ranges:
            return axis
        smallest, _, largest = self.ranges[axis]
        return f"{axis}[{smallest}..{largest if largest <= self.largest_checked else ''}]"


class Judgement(NamedTuple):
    """The ``verdict`` on a whole task, with its ``reason`` and ``findings``."""

    verdict: Verdict
    reason: str
    findings: tuple[Finding, ...] = ()


class Task(abc.ABC):
    """A model's parts, and the work that they do together.

    Attributes:
        name: What the model is called.
        plans: Its parts, in the order of their first use.
        findings: Remarks from finding them.
        generation: How they generate tokens, if they do.
        calls: Otherwise, the order in which they are called.
    """

    name: str
    plans: Sequence[PartPlan]
    findings: tuple[Finding, ...] = ()
    generation: Generation | None = None
    calls: tuple[Calls, ...] = ()

    @abc.abstractmethod
    def judge(self, run: RunPart, tolerance: float) -> Judgement:
        """Do the work with other parts than PyTorch's, and compare. ``tolerance`` is that of the least precise."""

    def with_more_parts(self) -> Task | None:
        """Return the same task in a form that is easier to export, if it has one."""
        return None


class Thinned(Generic[Item]):
    """Keeps a few items of a series of any length: evenly spaced ones, and the last."""

    def __init__(self) -> None:
        self._spaced: list[Item] = []
        self._last: list[Item] = []
        self._seen, self._stride = 0, 1

    def add(self, item: Item) -> None:
        """Offer the next item."""
        if len(self._spaced) == _MOST_KEPT:
            self._spaced, self._stride = self._spaced[::2], 2 * self._stride
        if self._seen % self._stride:
            self._last = [item]
        else:
            self._spaced.append(item)
            self._last = []
        self._seen += 1

    @property
    def items(self) -> list[Item]:
        """The items that are kept."""
        return [*self._spaced, *self._last]
