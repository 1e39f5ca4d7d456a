"""A wrapper module that takes and returns plain tensors, as the exporters need."""

from __future__ import annotations

import inspect
import keyword
import re
from collections.abc import Callable, Iterable, Sequence

import torch

from workbench.models.model import Model, caller_of

Around = Callable[[Callable[[], Sequence[torch.Tensor]], Sequence[torch.Tensor]], Sequence[torch.Tensor]]

_SUBMODULE_NAME = "model"


def flat_module(model: Model, around: Around = lambda call, _: call()) -> torch.nn.Module:
    """Wrap a model in a module that takes its inputs, and returns its outputs, as plain tensors in order.

    ``around`` gets a function that calls the model, and the inputs. It returns the outputs.
    """
    caller = caller_of(model)
    names = list(caller.arguments.tensors)

    class Flat(torch.nn.Module):
        def forward(self, *tensors: torch.Tensor) -> torch.Tensor | tuple[torch.Tensor, ...]:
            outputs = around(lambda: tuple(caller.call(dict(zip(names, tensors, strict=True))).values()), tensors)
            # Exporters give one tensor one name, so an input that is returned, or a repeated result, needs a copy.
            outputs = tuple(
                item.clone() if any(item is other for other in (*tensors, *outputs[:index])) else item
                for index, item in enumerate(outputs)
            )
            return outputs[0] if len(outputs) == 1 else outputs

    # Captured programs take their input names from the signature.
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, kind) for name in identifiers(["self", *names])]
    Flat.forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat = Flat()
    flat.training = False
    flat.add_module(_SUBMODULE_NAME, model.module)
    return flat


def identifiers(names: Iterable[str]) -> list[str]:
    """Turn names into distinct Python identifiers."""
    made: list[str] = []
    for name in names:
        name = re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)
        while name in made or keyword.iskeyword(name):
            name += "_"
        made.append(name)
    return made


def unwrapped(path: str) -> str:
    """Turn a module or weight path inside the wrapper into the path inside the model."""
    return "" if path == _SUBMODULE_NAME else path.removeprefix(f"{_SUBMODULE_NAME}.")
