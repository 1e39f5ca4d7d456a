"""Telling whether a part would be converted from the same things again."""

from __future__ import annotations

import inspect
import itertools
import types
from collections.abc import Iterator
from pathlib import Path

import torch
import xxhash

from workbench.errors import InputError
from workbench.logs import ignoring
from workbench.models.checkpoints.weights_hash import weights_hash
from workbench.models.model import caller_of
from workbench.models.own_code.locations import is_installed
from workbench.models.state_guard import is_own_class
from workbench.models.trees import leaves
from workbench.pipelines.plans import PartPlan
from workbench.pipelines.recorded.recording import constants_of

_PLAIN = (int, float, str)
_MOST_VALUES = 10_000  # of one module, which may hold on to a whole data set
_NO_PART_OF_A_GRAPH = {
    *vars(torch.nn.Module()),
    "generation_config",
    "name_or_path",
    "_name_or_path",
    "_use_default_values",
}


def fingerprint(plan: PartPlan, settings: object, *, with_values: bool) -> str:
    """Hash a part's weights, code and call, and some settings. Only a lower precision depends on the inputs' values."""
    model, module = plan.model, plan.model.module
    call = [model.method, model.inputs, model.outputs, constants_of(caller_of(model).arguments), plan.axes, plan.ranges]
    digest = xxhash.xxh3_128(repr([weights_hash(module), call, settings]).encode())
    for fact in itertools.chain(_attributes_of(module), _code_of(module)):
        digest.update(repr(fact).encode())
    if with_values:
        for array in (array for batch in plan.batches for array in batch.arrays.values()):
            digest.update(array.tobytes())
    return digest.hexdigest()


def _attributes_of(module: torch.nn.Module) -> Iterator[object]:
    """Yield the plain values that a module's parts and their configs hold."""
    for part in module.modules():
        own = {name: value for name, value in vars(part).items() if name not in _NO_PART_OF_A_GRAPH}
        with ignoring(InputError, outcome="The attributes that contain themselves are left out."):
            for path, value in itertools.islice(leaves(own, _PLAIN), _MOST_VALUES):
                if _NO_PART_OF_A_GRAPH.isdisjoint(path):
                    yield path, value


def _code_of(module: torch.nn.Module) -> Iterator[object]:
    """Yield what a module's methods do, and the functions and constants that they name. Lines don't count."""
    classes = dict.fromkeys(base for part in module.modules() for base in type(part).__mro__ if is_own_class(base))
    # What __init__ has made is in the weights and the attributes.
    pending = [item for cls in classes for name, item in vars(cls).items() if name[:2] != "__" or name == "__call__"]
    seen = set()
    while pending:
        item = pending.pop()
        item = inspect.unwrap(item) if isinstance(item, types.FunctionType | staticmethod | classmethod) else item  # type: ignore[arg-type]
        if isinstance(item, _PLAIN):
            yield item
        elif isinstance(item, types.FunctionType) and item not in seen:
            seen.add(item)
            yield from _instructions(item.__code__)
            if not is_installed(Path(item.__code__.co_filename)):  # a library's globals are its state
                pending += map(item.__globals__.get, item.__code__.co_names)


def _instructions(code: types.CodeType) -> Iterator[object]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)
        elif isinstance(constant, int | float | tuple):
            yield constant
