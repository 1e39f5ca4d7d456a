"""Starting and running ONNX Runtime sessions, and turning their errors into findings."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from workbench.errors import MEMORY_ADVICE, RunError, says_out_of_memory
from workbench.finding_codes import Code
from workbench.findings import Finding
from workbench.graphs.graph import Graph, ir_of
from workbench.graphs.provenance import finding_at
from workbench.graphs.traversal import all_nodes
from workbench.inputs.tensors import Array
from workbench.memory import is_memory_spared
from workbench.runners.ort.providers import CPU, failure_of, is_nvidia, load_libraries, settings_for, short_name
from workbench.runners.runner import ProviderError, UnsupportedError

_ONLY_FATAL_LOGS = 4
_UNSUPPORTED = re.compile(
    r"NOT_IMPLEMENTED|is not a registered function/op|Unsupported model IR version|under development"
)
_NODE = re.compile(r"Name:'(.*?)'|[Nn]ode \((.*?)\)|node with name '(.*?)'")
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|Non-zero status code .*?Status Message: "
    r"|\S+\.(?:cc|h):\d+ .*?\)(?: const)? (?:\[with .*?\] )?(?:.*? was false\. )?"
)


def start(
    model: Path | bytes,
    graph: Graph,
    provider: str,
    *,
    optimize: bool = False,
    tf32: bool = False,
    profile: Path | None = None,
) -> Any:
    """Make a session for a graph or a part of it. A provider that doesn't start is an error."""
    options = ort.SessionOptions()
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimize and is_memory_spared():
        options.add_session_config_entry("session.disable_prepacking", "1")  # which would copy the mapped weights
    if ir_of(graph).lookup(_has_quantized_lstm):
        options.intra_op_num_threads = 1  # each thread would quantize its rows of the batch to a range of their own
    options.log_severity_level = _ONLY_FATAL_LOGS
    options.add_session_config_entry("session.record_ep_graph_assignment_info", str(int(provider != CPU)))
    if profile:
        options.enable_profiling = True
        options.profile_file_prefix = str(profile)
    load_libraries(provider)
    try:
        session = ort.InferenceSession(model, options, [(provider, settings_for(provider, tf32))], enable_fallback=0)
    except Exception as error:  # ONNX Runtime's exceptions share no base class
        if failure := failure_of(provider):
            raise ProviderError(failure) from error
        kind = UnsupportedError if _UNSUPPORTED.search(str(error)) else RunError
        code: Code = "missing-kernel" if "Could not find an implementation" in str(error) else "runtime-refused"
        raise kind(explain(error, graph, "ONNX Runtime refuses the graph", code=code)) from error
    if provider not in session.get_providers():
        message = f"The provider {short_name(provider)} didn't start; check its libraries and driver."
        raise ProviderError(failure_of(provider) or message, code="device-unavailable")
    return session


def _has_quantized_lstm(model: ir.Model) -> bool:
    return any(node.op_type == "DynamicQuantizeLSTM" for node in all_nodes(model))


def nodes_left_to_cpu(session: Any, provider: str) -> int:
    """Count the nodes that another provider leaves to the CPU. Raises ProviderError if it takes none itself."""
    if provider == CPU:
        return 0
    nodes = Counter(part.ep_name for part in session.get_provider_graph_assignment_info() for _ in part.get_nodes())
    if not nodes[provider]:
        raise ProviderError(
            f"The provider {short_name(provider)} takes none of this graph's nodes.", code="device-unavailable"
        )
    return nodes[CPU]


def run(session: Any, feed: dict[str, Any], graph: Graph) -> dict[str, Any]:
    """Run a session, and return its outputs by name."""
    try:
        results = session.run(None, feed)
    except Exception as error:
        raise RunError(explain(error, graph, "ONNX Runtime fails", code="runtime-failed")) from error
    return {output.name: result for output, result in zip(session.get_outputs(), results, strict=True)}


def bare_call(session: Any, feed: dict[str, Any], provider: str) -> Callable[[], object]:
    """Return a call that only runs a session. On an NVIDIA GPU, its inputs and outputs stay there."""
    if not is_nvidia(provider):
        return functools.partial(session.run, None, feed)
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(np.asarray(array, order="C"), "cuda"))
    for output in session.get_outputs():
        binding.bind_output(output.name, "cuda")
    return functools.partial(session.run_with_iobinding, binding)  # it waits for the GPU


def flattened(name: str, result: Any) -> Iterator[tuple[str, Array]]:
    """Turn an output into arrays: a sequence's items are ``NAME.0`` and so on, and a map has its keys and values."""
    if isinstance(result, list) and result:
        for index, item in enumerate(result):
            yield from flattened(f"{name}.{index}", item)
    elif isinstance(result, dict):
        keys = sorted(result)
        yield f"{name}.keys", np.array(keys, object if keys and isinstance(keys[0], str) else None)
        yield f"{name}.values", np.array([result[key] for key in keys])
    elif result is not None:
        yield name, np.asarray(result)


def explain(error: Exception, graph: Graph, lead: str, *, code: Code) -> Finding:
    """Turn an error of ONNX Runtime into a short finding, at the node that it names."""
    text = str(error)
    nodes = ir_of(graph).nodes
    node = next((nodes[name] for match in _NODE.findall(text) for name in match if name in nodes), None)
    summary = " ".join(_NOISE.sub("", text).split())[:400]
    finding = finding_at(node, "run", f"{lead}: {summary}", code=code)
    if isinstance(error, MemoryError) or says_out_of_memory(text):
        finding = dataclasses.replace(finding, fix=MEMORY_ADVICE, code="out-of-memory")
    return dataclasses.replace(finding, details=text)
