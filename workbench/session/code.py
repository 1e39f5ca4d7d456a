"""The Python that does what a session did."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from workbench.edits import Edit
from workbench.errors import InputError, listing
from workbench.logs import ignoring, log_ignored
from workbench.options.export import axes_as_text
from workbench.recipes.scripts import apply_line
from workbench.session.precision import SEARCHES
from workbench.session.state import FILE_EXPORTS, Outcome, SessionState


def script(state: SessionState) -> str:
    """Write the Python for the whole workflow. Tracing and building are left out unless they were done."""
    parts = _parts(state)
    del parts["doctor"]
    if not state.outcome("trace"):
        del parts["trace"]
    if not any(step.engine for step in state.history.steps):
        del parts["build"]
    parts["export"] = "\n".join(filter(None, [*(file_export(state, call) for call in FILE_EXPORTS), parts["export"]]))
    return "\n".join(filter(None, parts.values()))


def snippet(state: SessionState, step: str) -> str:
    """Write the Python for one step of the workflow."""
    parts = _parts(state)
    if step not in parts:
        raise InputError(f"There is no step {step!r}; the steps are {listing(parts)}.", code="unknown-name")
    return parts[step]


def file_export(state: SessionState, call: str) -> str:
    """Write the Python for the last export to TorchScript or to .pt2, if there was one."""
    outcome = state.outcome(call)
    if outcome is None or outcome.error:
        return ""
    return call_of(call, "model", repr(str(outcome.result.path)), options=outcome.options)


def precision_search(state: SessionState, call: str = "precision") -> str:
    """Write the Python for the choice of precision, or of quantization, that belongs to the graph, if there is one."""
    outcome = state.outcome(call)
    if outcome is None:
        return ""
    name = "mixed" if call == "precision" else "quantized"
    options = {key: value for key, value in outcome.options.items() if value is not None}
    changes = [f"{name} = {name}.{verb}({nodes!r})" for verb, nodes in options.pop("changes", ())]
    finding = call_of(SEARCHES[call], "graph", options=options)
    return "\n".join([f"{name} = {finding}", *changes, f"graph = {name}.graph"])


def repair_preview(state: SessionState) -> str:
    """Write the Python for the repair that was tried on the graph and not kept yet, if there is one."""
    outcome = state.outcome("repair")
    if outcome is None:
        return ""
    only, diagnosis = outcome.options.get("only"), state.outcome("doctor")
    call = _doctor_call(state, "repair", outcome)
    if diagnosis and only in diagnosis.result.findings:
        call = f"{call.removesuffix(')')}, only=diagnosis.findings[{diagnosis.result.findings.index(only)}])"
    return f"{snippet(state, 'doctor')}\nrepaired = {call}\ngraph = repaired.graph"


def conversion_call(folder: str, options: Mapping[str, Any]) -> str:
    """Write a call of `Session.convert`."""
    return call_of("convert", repr(folder), options=options, owner="bench.session")


def _parts(state: SessionState) -> dict[str, str]:
    editing = "\n".join(_step_code(state, step.edits) for step in state.history.steps[1:])
    imports = "import numpy as np\nimport workbench as wb" if "np.array(" in editing else "import workbench as wb"
    loading = call_of("load", "source" if state.source is None else repr(state.source), options=state.load_options)
    if state.model:
        original = "model"
        parts = {
            "load": f"{imports}\n\nmodel = {loading}",
            "trace": "trace = " + call_of("trace", "model", options=state.trace_options),
            "export": "graph = " + call_of("export", "model", options=state.export_options),
        }
    else:
        original = "original"
        parts = {"load": f"{imports}\n\ngraph = original = {loading}", "trace": "nodes = graph.nodes", "export": ""}
    engine_path, build_options = state.current_build
    building = call_of("build", "graph", _literal(engine_path, "path"), options=build_options)
    comparing = call_of("compare", original, "graph", options=state.compare_options)
    diagnosing = _doctor_call(state, "diagnose", state.outcome("doctor"))
    return parts | {
        "edit": editing,
        "build": f"engine = {building}",
        "compare": f"result = {comparing}\nwb.plot_differences(result)",
        "doctor": f"diagnosis = {diagnosing}",
    }


def _step_code(state: SessionState, edits: Sequence[Edit]) -> str:
    """The scales of a quantization have no literal, so its step is written as the search that found them."""
    search = state.outcomes.get("quantization")
    is_search = search is not None and search.result is not None and tuple(edits) == (search.result.edit,)
    return precision_search(state, "quantization") if is_search and state.outcome("quantization") else apply_line(edits)


def _doctor_call(state: SessionState, function: str, last: Outcome | None) -> str:
    """Write the last call of `diagnose` or `repair`, or else the one that would be made now."""
    if last:
        is_about_graph, options = state.is_about_graph(last.result), dict(last.options)
    else:
        subject, options = state.for_doctor({})
        is_about_graph = subject is not state.model
    options.pop("only", None)
    return call_of(function, "graph" if is_about_graph else "model", options=options)


def call_of(function: str, *arguments: str, options: Mapping[str, Any], owner: str = "wb") -> str:
    """Write a call of one of the library's functions."""
    values = {name: axes_as_text(value) if name == "dynamic" else value for name, value in options.items()}
    keywords = [f"{name}={_literal(value, name)}" for name, value in values.items()]
    return f"{owner}.{function}({', '.join([*arguments, *keywords])})"


def _literal(value: Any, variable: str) -> str:
    """Write a value as Python. One that has no literal, such as a tensor, is referred to by a variable's name."""
    try:
        return repr(_plain(value))
    except TypeError:
        log_ignored(f"{variable} has no literal, so the code refers to a variable")
        return variable


def storable(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that JSON can hold."""
    kept = {}
    for name, value in options.items():
        with ignoring(TypeError, outcome=f"The option {name} is left out of the saved work"):
            kept[name] = _plain(value)
    return kept


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if type(value) is dict:
        return {_plain(key): _plain(item) for key, item in value.items()}
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise TypeError(value)
