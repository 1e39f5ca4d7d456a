"""Making a Model from a module: loading its weights, and checking that it runs on the example."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from workbench import jobs
from workbench.errors import InputError, LoadError, finding_from, listing, suggest
from workbench.findings import Finding, mention
from workbench.inputs.parsing import parse_list
from workbench.logs import log_ignored
from workbench.models.caller import Caller, describe
from workbench.models.checkpoints.missing_weights import report_missing_weights
from workbench.models.checkpoints.state_dicts import load_weights
from workbench.models.examples import ExampleReader
from workbench.models.load_errors import load_errors
from workbench.models.model import Model, model_for
from workbench.models.signature import parameters_of
from workbench.models.sources.diffusers_usage import diffusers_usage
from workbench.models.sources.source import Loaded, Usage
from workbench.models.sources.timm_models import timm_usage
from workbench.models.sources.torchvision_models import torchvision_usage
from workbench.models.sources.transformers_usage import transformers_usage
from workbench.models.torch_private import without_wrappers
from workbench.options.load import LoadOptions

_KEEPS_STATE = Finding(
    "load",
    "The model keeps state: a second call gives other results. An export computes only the first call.",
    fix="Pass the state in and out as tensors.",
    code="keeps-state",
)
_LIKELY_CAUSES = ("config-used", "unused-weights")


def assemble(loaded: Loaded, options: LoadOptions) -> Model:
    """Load the weights into a module, work out how to call it, and run it on the example."""
    module = without_wrappers(loaded.module)
    method = _checked_method(module, options.method or loaded.method)
    wanted_outputs = _wanted_outputs(options.outputs)
    missing = loaded.missing
    findings = list(loaded.findings)
    with _adding_likely_causes(findings), contextlib.ExitStack() as stack:
        if options.weights is not None:
            stack.enter_context(_weights_restored_on_failure(module))
            jobs.report("Loading the weights")
            missing, report = load_weights(module, options.weights, trust=options.trust)
            findings += report
        if options.device:
            with load_errors(f"Can't move the model to {options.device}", code="device-unavailable"):
                module.to(options.device)
        usage = loaded.usage
        if usage is None or method != loaded.method:
            usage = _usage_of(module, method, options.cache)
        caller = Caller(loaded.name, module, method, wanted_outputs=wanted_outputs, free_axes=usage.free_axes)
        if options.example is not None or usage.example:
            jobs.report("Running the example")
            reader = ExampleReader(module, getattr(module, method), usage)
            caller = _with_working_example(caller, reader, options.example)
            caller = dataclasses.replace(caller, has_own_example=_holds_values(options.example))
            findings += reader.findings
            if caller.keeps_state():
                findings.append(_KEEPS_STATE)
        findings += report_missing_weights(caller, missing, allowed=options.allow_missing)
    return model_for(caller, findings)


def _holds_values(example: Any) -> bool:
    """Return whether an example has tensors of the user's, and no text that may stand for made-up ones."""
    if isinstance(example, Mapping):
        return all(map(_holds_values, example.values()))
    if isinstance(example, list | tuple):
        return all(_holds_values(item) for item in example if item is not None)
    return example is not None and not isinstance(example, str)


def _wanted_outputs(given: Sequence[str] | None) -> tuple[str, ...] | None:
    if given is None:
        return None
    names = tuple(parse_list(given) if isinstance(given, str) else given)
    if not names:
        raise LoadError("outputs is empty; leave it out to keep all.", code="bad-option")
    return names


def _checked_method(module: torch.nn.Module, method: str) -> str:
    if not callable(getattr(module, method, None)):
        own = [name for name in dir(type(module)) if not name.startswith("_") and not hasattr(torch.nn.Module, name)]
        raise LoadError(
            f"{type(module).__name__} has no method {method!r}. {suggest(method, ['forward', *own])}",
            code="unknown-name",
        )
    return method


@contextlib.contextmanager
def _adding_likely_causes(findings: list[Finding]) -> Iterator[None]:
    """Add to a LoadError the earlier findings that may explain it: the config that was used, or unused weights."""
    try:
        yield
    except LoadError as error:
        error.findings += tuple(finding for finding in findings if finding.code in _LIKELY_CAUSES)
        raise


@contextlib.contextmanager
def _weights_restored_on_failure(module: torch.nn.Module) -> Iterator[None]:
    tensors = [*module.parameters(), *module.buffers()]
    saved = [(tensor, tensor.detach().clone()) for tensor in tensors if not torch.nn.parameter.is_lazy(tensor)]
    try:
        yield
    except BaseException:
        for tensor, values in saved:
            tensor.data.copy_(values)
        raise


def _usage_of(module: torch.nn.Module, method: str, cache: bool) -> Usage:
    """Work out the usual call from the library that defines the method. A subclass's own method may take anything."""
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


def _with_working_example(caller: Caller, reader: ExampleReader, example: Any) -> Caller:
    """Return the caller with the first interpretation of the example that the model runs on, or raise LoadError."""
    failures: list[tuple[Caller, Exception]] = []
    try:
        for arguments in reader.interpretations(example):
            if not arguments.tensors:
                raise InputError(
                    "The example holds no tensor; give tensors, arrays, files, or shapes such as '1x3x224x224'.",
                    code="bad-example",
                )
            candidate = dataclasses.replace(caller, example=arguments)
            try:
                return dataclasses.replace(candidate, known_outputs=candidate.find_outputs())
            except InputError:
                raise
            except Exception as error:
                log_ignored("The model fails on one interpretation of the example, so any others are tried.")
                failures.append((candidate, error))
    except InputError as error:
        raise LoadError(*(dataclasses.replace(finding, stage="load") for finding in error.findings)) from error
    candidate, cause = failures[0]
    raise LoadError(_example_failure(candidate, cause, reader.failure_hint, is_generated=example is None)) from cause


def _example_failure(caller: Caller, cause: Exception, hint: str, *, is_generated: bool) -> Finding:
    parameters = listing(parameter.name for parameter in parameters_of(getattr(caller.module, caller.method)))
    given = listing(map(str, describe(caller.arguments.tensors)), 6)
    lead = "The model fails on the example"
    fix = f"{caller.method}({parameters}) was given {given}."
    if hint:
        fix += f" {hint}"
    if is_generated:
        lead += " that was made for it"
        fix += f" Give {mention('example')} yourself."
    return finding_from(cause, "load", lead, fix=fix, code="example-failed")
