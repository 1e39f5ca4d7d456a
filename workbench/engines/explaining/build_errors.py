"""Turning TensorRT's errors into findings that name a node and its source line."""

from __future__ import annotations

import dataclasses
import re
import signal
from typing import NamedTuple

import onnx_ir as ir

from workbench.engines.explaining.advice import advice_for
from workbench.engines.explaining.machine import cuda_finding, no_builder_finding
from workbench.engines.explaining.messages import DRIVER_NOISE, is_unsupported, meaning, tidy
from workbench.engines.worker.build_engine import BROKEN_PROFILE
from workbench.engines.worker.protocol import Logged, Parsed, ParserError, SettingRefused, Started
from workbench.engines.worker_process import Transcript
from workbench.errors import MEMORY_ADVICE, BuildError, says_out_of_memory
from workbench.finding_codes import Code
from workbench.findings import Finding, mention
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.operators import is_runtime_operator
from workbench.graphs.provenance import finding_at

# The operators that the ONNX parser's documentation lists as supported, and that TensorRT-RTX alone refuses.
_ONLY_IN_CLASSIC = ("NonZero", "NonMaxSuppression", "RoiAlign")
_MOST_AXES = 8
# If a weight of these can't be read, its type is not the reason.
_WEIGHT_TYPES = ("FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "INT64", "INT32", "INT8", "UINT8", "BOOL")
_BOUNDS = {"min": "smallest", "opt": "usual", "max": "largest"}
# What TensorRT's messages have on either side of a layer's name.
_BEFORE_NAME = r"(?:Layer |\. +|\(|\[|[Nn]ode |\.\.\.|'|^)"
_AFTER_NAME = r"(?:_\w+)?(?::|'|\]|\.\.\.| has | \+|$)"
_UNREAD_WEIGHT = re.compile(r".*Failed to import initializer: (.*?)\s*$", re.S)
_NO_REASON = "it gave no reason"


class BrokenBound(NamedTuple):
    """The ``bound`` of a profile (min, opt or max) that doesn't fit the graph, and TensorRT's ``text`` about it."""

    bound: str
    text: str


def build_error(transcript: Transcript, graph: Graph) -> BuildError:
    """Make the error that says why a worker built no engine."""
    parser_errors = transcript.of_kind(ParserError)
    if parser_errors:
        findings = [parser_finding(error, graph) for error in parser_errors]
    else:
        of_machine = no_builder_finding(transcript) or cuda_finding(transcript, "build")
        findings = [of_machine or _builder_finding(transcript, graph)]
    if _is_rtx(transcript):
        findings = [_naming_rtx(finding) if only_rtx_refuses(finding) else finding for finding in findings]
    log = transcript.log
    distinct = [dataclasses.replace(finding, details=log) for finding in dict.fromkeys(findings)]
    return BuildError(*distinct, log=log, raw=[dataclasses.asdict(error) for error in parser_errors])


def only_rtx_refuses(finding: Finding) -> bool:
    """Return whether one of TensorRT-RTX's refusals is of an operator that classic TensorRT has."""
    return finding.op_type in _ONLY_IN_CLASSIC and finding.code in ("unsupported-operator", "build-failed")


def _naming_rtx(finding: Finding) -> Finding:
    message = f"TensorRT-RTX doesn't support the operator {finding.op_type}."
    fix = f"{finding.fix or ''} Classic TensorRT has it; to aim at that, use {mention('builder', 'tensorrt')}."
    return dataclasses.replace(finding, message=message, fix=fix.strip())


def _is_rtx(transcript: Transcript) -> bool:
    return any(event.module == "tensorrt_rtx" for event in transcript.of_kind(Started))


def broken_bound(transcript: Transcript) -> BrokenBound | None:
    """Return the first bound of a profile that TensorRT found not to fit the graph, if any."""
    for event in transcript.of_kind(Logged):
        bound = re.search(r"\bk(MIN|OPT|MAX)\b", event.text)
        if bound and BROKEN_PROFILE in event.text:
            return BrokenBound(bound[1].lower(), event.text)
    return None


def concerns_profile(transcript: Transcript) -> bool:
    """Return whether TensorRT's reason for a failed build is about an optimization profile."""
    parser_errors = transcript.of_kind(ParserError)
    if parser_errors:
        return "profile" in tidy(parser_errors[0].desc)
    if transcript.of_kind(SettingRefused):
        return False
    if broken_bound(transcript):
        return True
    if transcript.exit_status:
        return transcript.exit_status > 0 and "profile" in _last_printed_line(transcript)
    return "profile" in tidy(first_error(transcript))


def crash_message(transcript: Transcript) -> str:
    """Describe the end of a worker that a signal killed, or that exited with an error."""
    status = transcript.exit_status
    if status < 0:
        return f"TensorRT crashed ({signal.strsignal(-status)}). It ran in a process of its own, so nothing is lost."
    return f"TensorRT stopped with exit status {status}: {_last_printed_line(transcript) or _NO_REASON}"


def first_error(transcript: Transcript) -> str:
    """Return TensorRT's first error, leaving out empty ones and those about a missing driver."""
    for text in transcript.errors:
        tidied = tidy(text)
        if tidied != "." and not DRIVER_NOISE.search(tidied):
            return text
    return _NO_REASON


def _last_printed_line(transcript: Transcript) -> str:
    return transcript.output.strip().rpartition("\n")[2]


def _builder_finding(transcript: Transcript, graph: Graph) -> Finding:
    """Explain a failure for which the parser reported no error."""
    refused = transcript.of_kind(SettingRefused)
    if refused:
        return Finding("build", refused[0].text, code="setting-refused")
    broken = broken_bound(transcript)
    if broken:
        return _profile_finding(broken, graph)
    if transcript.exit_status:
        return _crash_finding(transcript, graph)
    text = first_error(transcript)
    node = _node_named_in(text, graph)
    if node is None and "Attention operation" in text:
        node = _likeliest_node("Attention", graph)
    explanation, fix = meaning(text)
    if node is None:
        message = f"TensorRT can't build this graph: {explanation}"
    else:
        message = f"TensorRT can't build this {node.op_type}: {_without_name(explanation, node)}"
        fix = fix or advice_for(node)
    return finding_at(node, "build", message, fix, code="build-failed")


def _profile_finding(broken: BrokenBound, graph: Graph) -> Finding:
    message = f"The profile's {_BOUNDS[broken.bound]} shapes ({broken.bound}) don't fit the graph: {tidy(broken.text)}"
    fix = "Give shapes that the graph takes. If it should take these, a size was baked in when it was exported."
    return finding_at(_node_named_in(broken.text, graph), "build", message, fix, code="profile-mismatch")


def _crash_finding(transcript: Transcript, graph: Graph) -> Finding:
    message = crash_message(transcript)
    code: Code = "tensorrt-crashed" if transcript.exit_status < 0 else "tensorrt-exited"
    if says_out_of_memory(transcript.output[-1000:]):
        return Finding("build", message, fix=MEMORY_ADVICE, code="out-of-memory")
    custom = next((node for node in ir_of(graph).nodes.values() if node.domain), None)
    if custom and _is_rtx(transcript) and not transcript.of_kind(Parsed):
        return finding_at(custom, "build", message, "Plugin nodes need classic TensorRT.", code=code)
    return Finding("build", message, code=code)


def parser_finding(error: ParserError, graph: Graph) -> Finding:
    """Explain one of the parser's errors."""
    if error.func == "importInput" and error.file in ir_of(graph).values:  # here, ``file`` is the input's name
        return _input_finding(ir_of(graph).values[error.file])
    unread = _UNREAD_WEIGHT.search(error.desc)
    weight = ir_of(graph).values.get(unread[1]) if unread else None
    if weight is not None and weight.uses() and weight.dtype and weight.dtype.name not in _WEIGHT_TYPES:
        reader = weight.consumers()[0]
        message = f"TensorRT refuses this {reader.op_type}: it takes no weight of type {weight.dtype.name.lower()}."
        return finding_at(reader, "build", message, advice_for(reader), code="node-refused")
    node = ir_of(graph).nodes.get(error.node_name)
    if node is None:  # some errors name only the parser's function for the operator, such as importResize
        node = _likeliest_node(re.sub("^(import|check)", "", error.func), graph)
    explanation, fix = meaning(error.desc)
    if node is None:
        return Finding("build", f"TensorRT can't read this graph: {explanation}", fix=fix, code="parse-failed")
    if is_unsupported(error.desc):
        return _operator_finding(node)
    cause = _without_name(explanation, node) if explanation.strip(". ") else f"{_NO_REASON}."
    message = f"TensorRT refuses this {node.op_type}: {cause}"
    return finding_at(node, "build", message, fix or advice_for(node), code="node-refused")


def _operator_finding(node: ir.Node) -> Finding:
    if node.domain in ("", "ai.onnx.ml") or is_runtime_operator(node):
        whose = "ONNX Runtime's own" if is_runtime_operator(node) else "the"
        message = f"TensorRT doesn't support {whose} operator {node.op_type}."
        return finding_at(node, "build", message, advice_for(node), code="unsupported-operator")
    message = f"TensorRT has no plugin for the custom operator {node.domain}::{node.op_type}."
    fix = f"Name its library with {mention('plugins')}, or replace the node."
    return finding_at(node, "build", message, fix, code="missing-plugin")


def _input_finding(value: ir.Value) -> Finding:
    reader = next(iter(value.consumers()), None)
    if value.shape is not None and len(value.shape) > _MOST_AXES:
        message = f"The input {value.name} has {len(value.shape)} axes, and TensorRT takes at most {_MOST_AXES}."
        return finding_at(reader, "build", message, code="unsupported-input")
    kind = "a sequence or an optional"
    if isinstance(value.type, ir.TensorType) and value.dtype:
        kind = value.dtype.name.lower()
    message = f"The input {value.name} is {kind}, which TensorRT doesn't take."
    fix = "Use float32, float16, int32, int64, uint8 or bool."
    return finding_at(reader, "build", message, fix, code="unsupported-input")


def _without_name(explanation: str, node: ir.Node) -> str:
    """Drop the node's name, which the finding shows separately."""
    return explanation.replace(f"{node.name}: ", "")


def _likeliest_node(op_type: str, graph: Graph) -> ir.Node | None:
    """Return the node of an operator that has the most attributes, since those are what the parser objects to."""
    nodes = [node for node in ir_of(graph).nodes.values() if node.op_type == op_type]
    return max(nodes, key=lambda node: len(node.attributes), default=None)


def _node_named_in(text: str, graph: Graph) -> ir.Node | None:
    """Find the first node that a message names. TensorRT's layers have their node's name, some with a suffix."""
    nodes = ir_of(graph).nodes
    starts = {}
    for name in nodes:
        if name not in text:  # much quicker than the pattern
            continue
        found = re.search(f"{_BEFORE_NAME}({re.escape(name)}){_AFTER_NAME}", text)
        if found:
            starts[name] = found.start(1)
    if not starts:
        return None
    return nodes[min(starts, key=lambda name: (starts[name], -len(name)))]
