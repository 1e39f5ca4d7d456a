"""What to say when a model has no example, or fails on one: which input is missing, and a line to fill in."""

from __future__ import annotations

import inspect
import re
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from workbench.errors import finding_from, first_line, listing
from workbench.findings import Finding, mention
from workbench.models.arrays import dtype_name
from workbench.models.caller import Caller, describe
from workbench.models.signature import CACHE_PARAMETERS, owner_of, parameters_of, required_parameters


class Failure(NamedTuple):
    """A call that raised an error."""

    caller: Caller
    error: Exception


def needs_example(caller: Caller, made: Mapping[str, Any]) -> Finding | None:
    """Name the inputs that a partly made example lacks."""
    missing = [name for name in required_parameters(caller.function) if name not in made]
    obstacle = _why_shapes_wont_do(caller, missing)
    if obstacle:
        parts = listing((name for name, _ in owner_of(caller.module, caller.method)[0].named_children()), 8)
        fix = f"To export a part of it, give {mention('method')} a method or a submodule. It has {parts or 'none'}."
        return Finding("load", obstacle, fix=fix, code="needs-example")
    if not made and len(missing) < 2:
        return None
    message = f"{caller.name} needs an example for {listing(missing)}."
    return Finding("load", message, fix=_line_to_fill_in(caller.function, made, missing), code="needs-example")


def _why_shapes_wont_do(caller: Caller, missing: Collection[str]) -> str | None:
    owner, method = owner_of(caller.module, caller.method)
    if method == "forward" and getattr(owner.forward, "__func__", None) is torch.nn.Module.forward:
        return f"{type(owner).__name__} has no forward method."
    for parameter in parameters_of(caller.function):
        kind = parameter.annotation
        is_object = inspect.isclass(kind) and kind.__module__.startswith("transformers.models.")
        if parameter.name in missing and is_object:
            return f"{caller.name} needs an example for {parameter.name}, which is a {kind.__name__} and no tensor."
    return None


def given_example_failed(failure: Failure, hint: str) -> Finding:
    """Describe a failure on the user's example."""
    fix = f"{_the_call(failure.caller)} {hint}".rstrip()
    return finding_from(failure.error, "load", "The model fails on the example", fix=fix, code="example-failed")


def made_examples_failed(failures: Sequence[Failure]) -> Finding:
    """Describe the first failure that isn't just the lack of an input which a later example had."""
    ever_given = {name for failure in failures for name in failure.caller.arguments.by_name}
    failure = next((item for item in failures if ever_given.isdisjoint(_missed_inputs(item))), failures[-1])
    caller, missing = failure.caller, _missed_inputs(failure)[:1]
    lead = "The model fails on the example that was made for it"
    if missing:
        lead += f", which lacks {missing[0]}"
    fix = f"{_the_call(caller)} {_line_to_fill_in(caller.function, caller.arguments.by_name, missing)}"
    tried = "".join(f"\n{_the_call(item.caller)}\n  {first_line(item.error)}" for item in failures)
    return finding_from(failure.error, "load", lead, fix=fix, log=f"\nEach attempt:{tried}", code="example-failed")


def inputs_left_out(names: Collection[str]) -> Finding:
    """Say that a made example runs only a part of what the model can do."""
    message = f"The example that was made leaves out {listing(names)}, and so will an export."
    return Finding("load", message, fix=f"To have them, give {mention('example')} yourself.", code="inputs-left-out")


def _missed_inputs(failure: Failure) -> list[str]:
    """List the parameters that were left at None, and that the error or its line names."""
    caller, error = failure
    text = str(error)
    if "NoneType" in text:
        text += f" {traceback.extract_tb(error.__traceback__)[-1].line}"
    unset = {item.name for item in parameters_of(caller.function) if item.default is None}
    unset -= {*caller.arguments.by_name, *CACHE_PARAMETERS}
    return [word for word in dict.fromkeys(re.findall(r"\w+", text)) if word in unset]


def _the_call(caller: Caller) -> str:
    parameters = listing(parameter.name for parameter in parameters_of(caller.function))
    return f"{caller.method}({parameters}) was given {listing(map(str, describe(caller.arguments.tensors)), 6)}."


def _line_to_fill_in(function: Callable[..., Any], made: Mapping[str, Any], missing: Sequence[str]) -> str:
    entries = [f"{name}={_as_typed(value)}" for name, value in made.items() if isinstance(value, torch.Tensor)]
    line = mention("example", "; ".join([*entries, *(f"{name}=SHAPE" for name in missing)]))
    if not missing:
        return f"Correct the shapes in {line}, or give the tensors that the model's processor makes."
    documented = [f" {name} has the shape {shape}." for name in missing if (shape := _documented_shape(function, name))]
    return f"Fill in {line}, where a SHAPE is like 1x8 or 1x8:int64, or is a .npy file.{''.join(documented)}"


def _as_typed(tensor: torch.Tensor) -> str:
    sizes = "x".join(map(str, tensor.shape)) if tensor.ndim > 1 else f"[{tensor.numel()}]"
    return sizes if tensor.is_floating_point() else f"{sizes}:{dtype_name(tensor.dtype)}"


def _documented_shape(function: Callable[..., Any], name: str) -> str | None:
    """Read a parameter's shape from a docstring in the style of transformers and diffusers."""
    match = re.search(rf"^\s*{name} \(.*?of shape `(\(.*?\))`", inspect.getdoc(function) or "", re.MULTILINE)
    return match[1] if match else None
