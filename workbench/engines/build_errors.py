"""From what TensorRT said to findings that lead to a node and a line."""

from __future__ import annotations

import dataclasses
import re
import signal

import onnx_ir as ir

from workbench.engines.messages import DRIVER_NOISE, is_unsupported, meaning, tidy
from workbench.engines.worker.build_engine import BROKEN_PROFILE
from workbench.engines.worker.protocol import Logged, Parsed, ParserError, SettingRefused, Started
from workbench.engines.worker_process import Transcript
from workbench.errors import BuildError
from workbench.finding_codes import Code
from workbench.findings import Finding
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.provenance import finding_at

BAD_PROFILE = "The profile's"
_INSTEAD = {
    "NonZero": "It mostly comes from x[mask], whose size depends on the data; torch.where(mask, x, 0) keeps the size."
}
_MOST_AXES = 8
_BOUNDS = {"min": "smallest", "opt": "usual", "max": "largest"}
_BEFORE_NAME, _AFTER_NAME = r"(?:Layer |\. +|\(|\[|[Nn]ode |\.\.\.|'|^)", r"(?:_\w+)?(?::|'|\]|\.\.\.| has | \+|$)"


def build_error(transcript: Transcript, graph: Graph) -> BuildError:
    """Say why a child built no engine."""
    parser_errors = transcript.of_kind(ParserError)
    raw = [dataclasses.asdict(error) for error in parser_errors]
    findings = [_refusal(error, graph) for error in parser_errors] or [_failure(transcript, graph)]
    log = transcript.log
    return BuildError(*(dataclasses.replace(item, details=log) for item in dict.fromkeys(findings)), log=log, raw=raw)


def broken_bound(transcript: Transcript) -> tuple[str, str] | None:
    """Give the bound of a profile that doesn't fit the graph, and TensorRT's words."""
    for event in transcript.of_kind(Logged):
        if BROKEN_PROFILE in event.text and (bound := re.search(r"\bk(MIN|OPT|MAX)\b", event.text)):
            return bound[1].lower(), event.text
    return None


def crash_code(transcript: Transcript) -> Code:
    """Tell a worker that a signal ended from one that exited with an error."""
    return "tensorrt-crashed" if transcript.exit_status < 0 else "tensorrt-exited"


def crash_message(transcript: Transcript) -> str:
    """Tell of a child that ended badly."""
    if (status := transcript.exit_status) < 0:
        return f"TensorRT crashed ({signal.strsignal(-status)}). It ran in a process of its own, so nothing is lost."
    last_words = transcript.output.strip().rpartition("\n")[2]
    return f"TensorRT stopped with exit status {status}: {last_words or 'it gave no reason'}"


def first_error(transcript: Transcript) -> str:
    """Give the first error that is no noise."""
    texts = transcript.errors
    return next(
        (text for text in texts if not DRIVER_NOISE.search(tidy(text)) and tidy(text) != "."), "it gave no reason"
    )


def _failure(transcript: Transcript, graph: Graph) -> Finding:
    if refused := transcript.of_kind(SettingRefused):
        return Finding("build", refused[0].text, code="setting-refused")
    if broken := broken_bound(transcript):
        bound, text = broken
        message = f"{BAD_PROFILE} {_BOUNDS[bound]} shapes ({bound}) don't fit the graph: {tidy(text)}"
        advice = "Give shapes that the graph takes. If it should take these, a size was baked in when it was exported."
        return finding_at(_node_in(text, graph), "build", message, advice, code="profile-mismatch")
    if transcript.exit_status:
        custom = next((node for node in ir_of(graph).nodes.values() if node.domain), None)
        is_rtx = any(event.module == "tensorrt_rtx" for event in transcript.of_kind(Started))
        if custom and is_rtx and not transcript.of_kind(Parsed):
            return finding_at(
                custom,
                "build",
                crash_message(transcript),
                "Plugin nodes need classic TensorRT.",
                code=crash_code(transcript),
            )
        return Finding("build", crash_message(transcript), code=crash_code(transcript))
    text = first_error(transcript)
    node, (plain, fix) = _node_in(text, graph), meaning(text)
    if node is None and "Attention operation" in text:
        node = _first_of("Attention", graph)
    plain = plain.replace(f"{node.name}: ", "") if node else plain
    return finding_at(
        node,
        "build",
        f"TensorRT can't build this {node.op_type if node else 'graph'}: {plain}",
        fix,
        code="build-failed",
    )


def _refusal(error: ParserError, graph: Graph) -> Finding:
    text, function = error.desc, error.func
    if function == "importInput" and (value := ir_of(graph).values.get(error.file)) is not None:
        return _bad_input(value)
    # Some errors name no node, only the function that imports its operator.
    node = ir_of(graph).nodes.get(error.node_name) or _first_of(re.sub("^(import|check)", "", function), graph)
    plain, fix = meaning(text)
    if node is None:
        return Finding("build", f"TensorRT can't read this graph: {plain}", fix=fix, code="parse-failed")
    if not is_unsupported(text):
        return finding_at(
            node,
            "build",
            f"TensorRT refuses this {node.op_type}: {plain.replace(f'{node.name}: ', '')}",
            fix,
            code="node-refused",
        )
    if node.domain in ("", "ai.onnx.ml"):
        return finding_at(
            node,
            "build",
            f"TensorRT doesn't support the operator {node.op_type}.",
            _INSTEAD.get(node.op_type),
            code="unsupported-operator",
        )
    message = f"TensorRT has no plugin for the custom operator {node.domain}::{node.op_type}."
    return finding_at(
        node, "build", message, "Name its library in plugins, or replace the node.", code="missing-plugin"
    )


def _bad_input(value: ir.Value) -> Finding:
    reader = next(iter(value.consumers()), None)
    if value.shape is not None and len(value.shape) > _MOST_AXES:
        message = f"The input {value.name} has {len(value.shape)} axes, and TensorRT takes at most {_MOST_AXES}."
        return finding_at(reader, "build", message, code="unsupported-input")
    kind = value.dtype.name.lower() if isinstance(value.type, ir.TensorType) and value.dtype else "not a tensor"
    message = f"The input {value.name} is {kind}, which TensorRT doesn't take."
    return finding_at(
        reader, "build", message, "Use float32, float16, int32, int64, uint8 or bool.", code="unsupported-input"
    )


def _first_of(op_type: str, graph: Graph) -> ir.Node | None:
    """Prefer a node with attributes, since those are what the parser objects to."""
    nodes = [node for node in ir_of(graph).nodes.values() if node.op_type == op_type]
    return max(nodes, key=lambda node: len(node.attributes), default=None)


def _node_in(text: str, graph: Graph) -> ir.Node | None:
    """Find the node that a message names. TensorRT's layers have their node's name, some with an ending."""
    places = (
        (found.start(1), -len(name), name)
        for name in ir_of(graph).nodes
        if name in text and (found := re.search(f"{_BEFORE_NAME}({re.escape(name)}){_AFTER_NAME}", text))
    )
    return ir_of(graph).nodes[first[2]] if (first := min(places, default=None)) else None
