"""What each part receives while the whole model runs."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import torch

from workbench import jobs
from workbench.comparison.accuracy.errors import relative_error
from workbench.errors import InputError, listing
from workbench.inputs.batches import Batch, distinct
from workbench.inputs.tensors import Arrays
from workbench.models.arrays import to_array
from workbench.models.caller import Caller
from workbench.models.load_errors import load_errors
from workbench.models.model import Model, model_for
from workbench.models.signature import Arguments, name_outputs
from workbench.models.trees import TreePath, leaves, map_leaves
from workbench.pipelines.plans import PartPlan, Thinned
from workbench.pipelines.recorded.axes import Shapes, axes_from
from workbench.pipelines.recorded.sites import Site
from workbench.runners.torch.eager import PyTorch

_PLAIN = (int, float, str, type(None), enum.Enum, torch.dtype, np.ndarray, np.generic)
_MOST_FORMS = 4


class _Call(NamedTuple):
    """The ``number`` of a call, with its ``arguments`` and its ``result``."""

    number: int
    arguments: Arguments
    result: Any


class Form:
    """The calls of a site that one graph can serve: they differ only in tensors and in numbers.

    Attributes:
        site: What is called.
        name: The part's name.
        result: What the first call returned.
        calls: How many there were.
    """

    def __init__(self, site: Site, name: str, first: Arguments, result: Any) -> None:
        self.site, self.name, self.result = site, name, result
        self.calls = 0
        self._numbers = _numbers_in(first)
        self._varying: set[TreePath] = set()
        self._shapes: list[dict[TreePath, tuple[int, ...]]] = []
        self._kept = Thinned[_Call]()

    def add(self, call: Arguments, result: Any) -> None:
        """Note a call."""
        self.calls += 1
        self._varying |= {path for path, number in _numbers_in(call).items() if number != self._numbers[path]}
        self._shapes.append({path: tuple(tensor.shape) for path, tensor in leaves(call.by_name)})
        self._kept.add(_Call(self.calls, call, result))

    def inputs_of(self, call: Arguments) -> Arrays:
        """Return the graph's inputs for a call."""
        return {name: to_array(tensor) for name, tensor in self._with_numbers_as_tensors(call).tensors.items()}

    def plan(self, model_name: str) -> PartPlan:
        """Work out the part's example, axes and batches."""
        calls = [self._with_numbers_as_tensors(call.arguments) for call in self._kept.items]
        names = calls[0].names
        shapes: list[Shapes] = [{names[path]: shape for path, shape in call.items()} for call in self._shapes]
        axes, ranges = axes_from(shapes)

        def least_size(call: Arguments) -> int:  # an exporter takes an axis of 0 or 1 for fixed
            return min([2, *(call.tensors[name].shape[at] for name, named in axes.items() for at in named)])

        site = self.site
        caller = Caller(f"{model_name}/{self.name}", site.owner, site.method, max(calls, key=least_size))
        with load_errors(f"{site.path} can't be run by itself", self._advice, code="example-failed"):
            model = model_for(caller.tried())
        batches = distinct(Batch(f"call {call.number}", self.inputs_of(call.arguments)) for call in self._kept.items)
        return PartPlan(self.name, model, list(batches), axes, ranges)

    def call_that_differs(self, model: Model, tolerance: float) -> int | None:
        """Find a call whose result doesn't follow from its arguments, so that no graph can give it."""
        for call in self._kept.items:
            inputs = self.inputs_of(call.arguments)
            again, recorded = PyTorch(model).run(inputs), name_outputs(call.result, inputs, None)
            if any(relative_error(to_array(item), again.get(name)) > tolerance for name, item in recorded.items()):
                return call.number
        return None

    @property
    def _advice(self) -> str | None:
        names = listing(".".join(map(str, path)) for path in sorted(self._varying, key=str))
        return f"It gets {names} as a tensor, since that changes from call to call." if names else None

    def _with_numbers_as_tensors(self, call: Arguments) -> Arguments:
        def replaced(path: TreePath, number: Any) -> Any:
            dtype = torch.float32 if isinstance(number, float) else torch.int64
            return torch.tensor(number, dtype=dtype) if path in self._varying else number

        return _rebound(call, map_leaves(call.by_name, replaced, (int, float)))


class Recording:
    """The ``forms`` of all sites by `form_key`, and their ``order`` of calls."""

    def __init__(self) -> None:
        self.forms: dict[Hashable, Form] = {}
        self.order: list[Form] = []

    def record(self, site: Site, call: Arguments, proceed: Callable[[], Any]) -> Any:
        """Make a call, and note it."""
        jobs.report(f"Recording {site.path}")
        key, before = form_key(site, call), _rebound(call, _copied(call.by_name))  # it may write into them
        result = proceed()
        kept = _copied(result)
        if key not in self.forms:
            self.forms[key] = Form(site, self._new_name(site, call), before, kept)
        self.forms[key].add(before, kept)
        self.order.append(self.forms[key])
        return result

    def _new_name(self, site: Site, call: Arguments) -> str:
        earlier = [key for key, form in self.forms.items() if form.site is site]
        if len(earlier) == _MOST_FORMS:
            differing = set(_description(call)) ^ set(earlier[0][1])  # type: ignore[index]
            message = (
                f"{site.path} is called in more than {_MOST_FORMS} ways that each need a graph of their own: they "
                f"differ in {listing(sorted({str(path[0]) for path, _ in differing}))}. Pass what changes as a tensor."
            )
            raise InputError(message, code="past-limit")
        taken = {form.name.lower() for form in self.forms.values()}
        numbered = (f"{site.name}_{number}" for number in range(2, len(taken) + 3))
        return next(name for name in (site.name, *numbered) if name.lower() not in taken)


def form_key(site: Site, call: Arguments) -> Hashable:
    """Return what is the same for all calls that one graph can serve."""
    return site, _description(call)


def constants_of(call: Arguments) -> list[tuple[TreePath, str]]:
    """List the plain values among a call's arguments."""
    return [(path, repr(value)) for path, value in leaves(call.by_name, _PLAIN)]


def _description(call: Arguments) -> frozenset[tuple[TreePath, str]]:
    numbers = {path: type(number).__name__ for path, number in _numbers_in(call).items()}
    tensors = {path: f"{tensor.ndim} {tensor.dtype}" for path, tensor in leaves(call.by_name)}
    return frozenset((dict(constants_of(call)) | numbers | tensors).items())


def _numbers_in(call: Arguments) -> dict[TreePath, float]:
    return {path: number for path, number in leaves(call.by_name, (int, float)) if not isinstance(number, bool)}


def _copied(tree: Any) -> Any:
    return map_leaves(tree, lambda _, tensor: tensor.detach().clone())


def _rebound(call: Arguments, values: dict[str, Any]) -> Arguments:
    """Return a call with other values."""
    positional, keywords = ({name: values[name] for name in group} for group in (call.positional, call.keywords))
    return Arguments.named(positional, keywords)
