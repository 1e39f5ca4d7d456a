"""The Python that does what a session did."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from workbench.errors import InputError, listing
from workbench.logs import ignoring, log_ignored
from workbench.options.export import axes_as_text
from workbench.recipes.scripts import apply_line
from workbench.session.state import SessionState


def script(state: SessionState) -> str:
    """Write the Python for the whole workflow. Tracing and building are left out unless they were done."""
    parts = _parts(state)
    del parts["doctor"]
    if state.trace is None:
        del parts["trace"]
    if not any(step.engine for step in state.history.steps):
        del parts["build"]
    return "\n".join(filter(None, parts.values()))


def snippet(state: SessionState, step: str) -> str:
    """Write the Python for one step of the workflow."""
    parts = _parts(state)
    if step not in parts:
        raise InputError(f"There is no step {step!r}; the steps are {listing(parts)}.", code="unknown-name")
    return parts[step]


def _parts(state: SessionState) -> dict[str, str]:
    editing = "\n".join(apply_line(step.edits) for step in state.history.steps[1:])
    imports = "import numpy as np\nimport workbench as wb" if "np.array(" in editing else "import workbench as wb"
    loading = _call("load", "source" if state.source is None else repr(state.source), options=state.load_options)
    if state.model:
        original = "model"
        parts = {
            "load": f"{imports}\n\nmodel = {loading}",
            "trace": "trace = " + _call("trace", "model", options=state.trace_options),
            "export": "graph = " + _call("export", "model", options=_with_axes_as_text(state.export_options)),
        }
    else:
        original = "original"
        parts = {"load": f"{imports}\n\ngraph = original = {loading}", "trace": "nodes = graph.nodes", "export": ""}
    building = _call("build", "graph", _literal(state.engine_path, "path"), options=state.build_options)
    comparing = _call("compare", original, "graph", options=state.compare_options)
    diagnosing = _call("diagnose", "graph" if state.history.steps else "model", options=state.doctor_options)
    return parts | {
        "edit": editing,
        "build": f"engine = {building}",
        "compare": f"result = {comparing}\nwb.plot_differences(result)",
        "doctor": f"diagnosis = {diagnosing}",
    }


def _with_axes_as_text(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: axes_as_text(value) if name == "dynamic" else value for name, value in options.items()}


def _call(function: str, *arguments: str, options: Mapping[str, Any]) -> str:
    """Write a call of one of the library's functions."""
    keywords = [f"{name}={_literal(value, name)}" for name, value in options.items()]
    return f"wb.{function}({', '.join([*arguments, *keywords])})"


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
