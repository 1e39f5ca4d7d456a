"""Telling whether a part would be converted from the same things again."""

from __future__ import annotations

import inspect
from collections.abc import Iterator

import torch
import xxhash

from workbench.models.checkpoints.weights_hash import weights_hash
from workbench.models.model import caller_of
from workbench.models.state_guard import is_own_class
from workbench.pipelines.plans import PartPlan
from workbench.pipelines.recorded.recording import constants_of


def fingerprint(plan: PartPlan, settings: object, *, with_values: bool) -> str:
    """Hash a part's weights, code and call, and some settings. Only a lower precision depends on the inputs' values."""
    model = plan.model
    facts = [
        model.method,
        model.inputs,
        model.outputs,
        constants_of(caller_of(model).arguments),
        plan.axes,
        plan.ranges,
    ]
    digest = xxhash.xxh3_128(repr([weights_hash(model.module), *_code_of(model.module), facts, settings]).encode())
    if with_values:
        for array in (array for batch in plan.batches for array in batch.arrays.values()):
            digest.update(array.tobytes())
    return digest.hexdigest()


def _code_of(module: torch.nn.Module) -> Iterator[object]:
    """Yield what the methods of a module's classes do, which moving them in their file doesn't change."""
    for cls in dict.fromkeys(base for part in module.modules() for base in type(part).__mro__ if is_own_class(base)):
        for name, member in vars(cls).items():
            if inspect.isfunction(member) and name != "__init__":  # what that made is in the weights
                code = getattr(inspect.unwrap(member), "__code__", member.__code__)
                yield code.co_code, code.co_names, [item for item in code.co_consts if isinstance(item, int | float)]
