"""From what TensorRT said to findings that lead to a node and a line."""

from __future__ import annotations

import re
import signal

from workbench.engines.child import Transcript
from workbench.findings import Finding
from workbench.graphs.graph import Graph
from workbench.graphs.nodes import Node

# Follows many errors on a machine without a driver, and is never their cause.
_DRIVER_NOISE = re.compile(r"cudaError 35|driver (version is )?insufficient", re.IGNORECASE)
_PREAMBLE = re.compile(r"^(\w+::\w+: )?(Error Code \d+: [\w ]+ \(|Assertion failed: .*?: (?=[A-Z]))")
_LOCATION = re.compile(r"\s*In \w+ at \S+:\d+\)?\s*$")


def explain_failure(transcript: Transcript, graph: Graph) -> list[Finding]:
    """Say why a child built no engine."""
    log = transcript.log
    nodes = {node.name: node for node in graph.nodes}
    if refusals := transcript.of_kind("parse_error"):
        return [_refusal(nodes.get(event["node"]), event["text"], log) for event in refusals]
    if transcript.exit_status:
        return [Finding("build", _crash(transcript), details=log)]
    errors = [event["text"] for event in transcript.of_kind("error") if not _DRIVER_NOISE.search(event["text"])]
    text = errors[0] if errors else "it gave no reason"
    named = [node for name, node in nodes.items() if re.search(rf"(?<![\w/.]){re.escape(name)}(?![\w/])", text)]
    return [_at(named[0] if named else None, f"TensorRT can't build this graph: {_tidy(text)}", log)]


def _refusal(node: Node | None, text: str, log: str) -> Finding:
    if node is None:
        return _at(None, f"TensorRT can't read this graph: {_tidy(text)}", log)
    if node.domain and "Plugin not found" in text:
        return _at(node, f"TensorRT has no plugin for the custom operator {node.domain}::{node.op_type}.", log)
    if "Plugin not found" in text or _tidy(text) in ("false", "Assertion failed: false"):
        return _at(node, f"TensorRT doesn't support the operator {node.op_type}.", log)
    return _at(node, f"TensorRT refuses this {node.op_type}: {_tidy(text)}", log)


def _crash(transcript: Transcript) -> str:
    status = transcript.exit_status
    if status < 0:
        return f"TensorRT crashed ({signal.strsignal(-status)}). It ran in a process of its own, so nothing is lost."
    last_words = transcript.output.strip().rpartition("\n")[2]
    return f"TensorRT stopped with exit status {status}: {last_words or 'it gave no reason'}"


def _tidy(text: str) -> str:
    return _LOCATION.sub("", _PREAMBLE.sub("", " ".join(text.split())))


def _at(node: Node | None, message: str, log: str) -> Finding:
    if node is None:
        return Finding("build", message, details=log)
    return Finding("build", message, node=node.name, module=node.module, source=node.source, details=log)
