"""Making a Model from a module: loading its weights, and checking that it runs on the example."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import torch

from workbench import jobs
from workbench.errors import LoadError
from workbench.findings import Finding
from workbench.inputs.parsing import parse_list
from workbench.models.caller import Caller
from workbench.models.checkpoints.missing_weights import report_missing_weights
from workbench.models.checkpoints.state_dicts import load_weights
from workbench.models.examples.recording import recorded_usage
from workbench.models.examples.search import with_example
from workbench.models.examples.usual import usage_of
from workbench.models.load_errors import load_errors
from workbench.models.model import Model, model_for
from workbench.models.signature import owner_of
from workbench.models.sources.source import Loaded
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
    method = options.method or loaded.method
    owner_of(module, method)  # a wrong name is refused before the weights load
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
        jobs.report("Running the example")
        caller = Caller(loaded.name, module, method, wanted_outputs=wanted_outputs)
        caller, assumptions = _with_example(caller, loaded, options)
        findings += assumptions
        if caller.keeps_state:
            findings.append(_KEEPS_STATE)
        findings += report_missing_weights(caller, missing, allowed=options.allow_missing)
    return model_for(caller, findings)


def _with_example(caller: Caller, loaded: Loaded, options: LoadOptions) -> tuple[Caller, list[Finding]]:
    """Give the caller its example. For a part of a model, that may be what the part receives when the whole runs."""
    module, method = caller.module, caller.method
    if method == loaded.method:
        return with_example(caller, loaded.usage or usage_of(module, method, options.cache), options.example)
    owner, name = owner_of(module, method)
    own = usage_of(owner, name, options.cache and owner is module)
    if owner is module and own.example:
        return with_example(caller, own, options.example)
    whole = Caller(loaded.name, module, loaded.method)
    usual = loaded.usage or usage_of(module, loaded.method, options.cache)
    try:
        return with_example(caller, recorded_usage(whole, usual, None, method) or own, options.example)
    except LoadError:
        recorded = None if options.example is None else recorded_usage(whole, usual, options.example, method)
        if recorded is None:
            raise
    return with_example(caller, recorded, None)


def _wanted_outputs(given: Sequence[str] | None) -> tuple[str, ...] | None:
    if given is None:
        return None
    names = tuple(parse_list(given) if isinstance(given, str) else given)
    if not names:
        raise LoadError("outputs is empty; leave it out to keep all.", code="bad-option")
    return names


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
