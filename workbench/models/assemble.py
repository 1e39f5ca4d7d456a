"""From a module, its weights and an example to a Model that is known to run."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import torch

from workbench import jobs
from workbench.errors import InputError, LoadError, finding_from, listing, suggest
from workbench.findings import Finding, mention
from workbench.inputs.parsing import parse_list
from workbench.models.caller import Caller
from workbench.models.checkpoints.missing_weights import judge_missing
from workbench.models.checkpoints.state_dicts import load_weights
from workbench.models.examples import ExampleReader
from workbench.models.load_errors import load_errors
from workbench.models.model import Model, caller_of, model_for, with_caller
from workbench.models.signature import parameters_of
from workbench.models.sources.diffusers_usage import diffusers_usage
from workbench.models.sources.source import Loaded, Usage
from workbench.models.sources.timm_models import timm_usage
from workbench.models.sources.torchvision_models import torchvision_usage
from workbench.models.sources.transformers_usage import transformers_usage
from workbench.models.torch_private import without_wrappers
from workbench.options.load import LoadOptions

_KEEPS_STATE = "The model keeps state: a second call gives other results. An export computes only the first call."
_LIKELY_CAUSES = ("config-used", "unused-weights")


def assemble(loaded: Loaded, options: LoadOptions) -> Model:
    """Put the weights in, work out the call, and run it once."""
    example, weights, outputs, device = options.example, options.weights, options.outputs, options.device
    module = without_wrappers(loaded.module)
    method = _checked_method(module, options.method or loaded.method)
    wanted = None if outputs is None else tuple(parse_list(outputs) if isinstance(outputs, str) else outputs)
    if wanted == ():
        raise LoadError("outputs is empty; leave it out to keep all.", code="bad-option")
    missing, findings = loaded.missing, list(loaded.findings)
    with _told_too(findings), _undone_on_failure(module) if weights is not None else contextlib.nullcontext():
        if weights is not None:
            jobs.report("Loading the weights")
            missing, report = load_weights(module, weights, trust=options.trust)
            findings += report
        if device:
            with load_errors(f"Can't move the model to {device}", code="device-unavailable"):
                module.to(device)
        usage = (loaded.usage if method == loaded.method else None) or _usage_of(module, method, options.cache)
        model = model_for(Caller(loaded.name, module, method, wanted_outputs=wanted, free_axes=usage.free_axes))
        if example is not None or usage.example:
            jobs.report("Running the example")
            reader = ExampleReader(module, getattr(module, method), usage)
            model = _first_that_runs(model, reader, example)
            findings += reader.findings
            if caller_of(model).keeps_state():
                findings.append(
                    Finding("load", _KEEPS_STATE, fix="Pass the state in and out as tensors.", code="keeps-state")
                )
        findings += judge_missing(model, missing, allowed=options.allow_missing)
    return dataclasses.replace(model, findings=tuple(findings))


def _checked_method(module: torch.nn.Module, method: str) -> str:
    if not callable(getattr(module, method, None)):
        own = [name for name in dir(type(module)) if not name.startswith("_") and not hasattr(torch.nn.Module, name)]
        raise LoadError(
            f"{type(module).__name__} has no method {method!r}. {suggest(method, ['forward', *own])}",
            code="unknown-name",
        )
    return method


@contextlib.contextmanager
def _told_too(findings: list[Finding]) -> Iterator[None]:
    """Add to a failure what was found out before it: the config that was used, or the weights left over."""
    try:
        yield
    except LoadError as error:
        error.findings += tuple(finding for finding in findings if finding.code in _LIKELY_CAUSES)
        raise


@contextlib.contextmanager
def _undone_on_failure(module: torch.nn.Module) -> Iterator[None]:
    tensors = [*module.parameters(), *module.buffers()]
    saved = [(tensor, tensor.detach().clone()) for tensor in tensors if not torch.nn.parameter.is_lazy(tensor)]
    try:
        yield
    except BaseException:
        for tensor, values in saved:
            tensor.data.copy_(values)
        raise


def _usage_of(module: torch.nn.Module, method: str, cache: bool) -> Usage:
    """Ask the library that a module's class comes from. A subclass with its own forward may want anything."""
    definer = next((cls for cls in type(module).__mro__ if method in vars(cls)), type(module))
    library = definer.__module__
    if hasattr(module, "main_input_name") and hasattr(module, "can_generate"):
        usage = transformers_usage(module, method, cache=cache)
        return usage if library.startswith("transformers") else Usage()
    if cache:
        raise LoadError(
            f"{mention('cache', True)} is for transformers' models; give others their cache in {mention('example')}.",
            code="inapplicable-option",
        )
    if library.startswith("diffusers.") and hasattr(module, "config"):
        return diffusers_usage(module, method)
    if library.startswith("timm.") and hasattr(module, "pretrained_cfg") and method in ("forward", "forward_features"):
        return timm_usage(module, method)
    if library.startswith("torchvision.models.") and _is_whole_torchvision_model(module) and method == "forward":
        return torchvision_usage(module)
    return Usage()


def _is_whole_torchvision_model(module: torch.nn.Module) -> bool:
    first = next((part for part in module.modules() if isinstance(part, torch.nn.Conv2d | torch.nn.Conv3d)), None)
    return first is not None and first.in_channels == 3


def _first_that_runs(model: Model, reader: ExampleReader, example: Any) -> Model:
    made_up = example is None
    failures: list[tuple[Model, Exception]] = []
    try:
        for arguments in reader.readings(example):
            candidate = with_caller(model, example=arguments)
            if not arguments.tensors:
                raise InputError(
                    "The example holds no tensor; give tensors, arrays, files, or shapes such as '1x3x224x224'.",
                    code="bad-example",
                )
            try:
                return with_caller(candidate, known_outputs=caller_of(candidate).find_outputs())
            except InputError:
                raise
            except Exception as error:
                failures.append((candidate, error))
    except InputError as error:
        raise LoadError(*(dataclasses.replace(finding, stage="load") for finding in error.findings)) from error
    candidate, cause = failures[0]
    parameters = listing(parameter.name for parameter in parameters_of(getattr(model.module, model.method)))
    fix = f"{model.method}({parameters}) was given {listing(map(str, candidate.inputs), 6)}.{reader.doubt}"
    lead = "The model fails on the example that was made for it" if made_up else "The model fails on the example"
    if made_up:
        fix += f" Give {mention('example')} yourself."
    raise LoadError(finding_from(cause, "load", lead, fix=fix, code="example-failed")) from cause
