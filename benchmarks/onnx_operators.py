"""Which of ONNX's own operator tests TensorRT refuses, and what the doctor makes of those.

    python benchmarks/onnx_operators.py --only 'test_maxpool*'

A repaired graph must give the outputs that the test expects. Exits with 1 if one doesn't.
"""

from __future__ import annotations

import argparse
import fnmatch
import multiprocessing
import os
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime as ort
import tensorrt_rtx as trt
from onnx.backend.test.case.node import collect_testcases

import workbench as wb

KINDS = ("builds", "lowered", "stuck", "wrong", "no reference")
NEWEST_RUNNABLE_OPSET = 26
SETTINGS_IN_FLOATS = ("Resize", "Upsample", "NonMaxSuppression", "QuantizeLinear", "DequantizeLinear", "Pad", "OneHot")


class Case(NamedTuple):
    """One test of one operator."""

    name: str
    operator: str
    model: onnx.ModelProto
    feed: dict[str, Any]
    expected: list[Any]


def cases() -> Iterator[Case]:
    """Yield the tests of a single standard operator. Inputs that are settings become constants, as in real models."""
    with warnings.catch_warnings(action="ignore"):
        tests = collect_testcases(None)
    for test in tests:
        graph, (inputs, expected) = test.model.graph, test.data_sets[0]
        if "expanded" in test.name or len(graph.node) > 1 or graph.node[0].domain:
            continue
        operator = graph.node[0].op_type
        feed = {item.name: _plain(value) for item, value in zip(graph.input, inputs, strict=True)}
        for item in list(graph.input)[1:]:
            if _is_setting(operator, feed[item.name]):
                graph.initializer.append(onnx.numpy_helper.from_array(feed.pop(item.name), item.name))
                graph.input.remove(item)
        test.model.opset_import[0].version = min(test.model.opset_import[0].version, NEWEST_RUNNABLE_OPSET)
        test.model.ir_version = min(test.model.ir_version, 11)
        yield Case(test.name, operator, test.model, feed, list(map(_plain, expected)))


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _is_setting(operator: str, value: Any) -> bool:
    if not isinstance(value, np.ndarray) or value.ndim > 1 or value.size > 10:
        return False
    is_axis = value.dtype == np.int32 and not value.ndim
    return value.dtype == np.int64 or is_axis or operator in SETTINGS_IN_FLOATS


def _bare_build(case: Case) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser, config = trt.OnnxParser(network, logger), builder.create_builder_config()
    config.builder_optimization_level = 0
    if not parser.parse(case.model.SerializeToString()):
        os._exit(1)
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.is_shape_tensor:
            profile.set_shape_input(tensor.name, *[case.feed[tensor.name].ravel().tolist()] * 3)
    config.add_optimization_profile(profile)
    os._exit(builder.build_serialized_network(network, config) is None)


def builds(case: Case) -> bool:
    """Build with TensorRT alone, in a process that may crash."""
    process = multiprocessing.get_context("fork").Process(target=_bare_build, args=(case,))
    process.start()
    process.join()
    return process.exitcode == 0


def agrees(file: Path, case: Case) -> bool:
    """Return whether ONNX Runtime runs a file, and gives the outputs that a test expects."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        results = ort.InferenceSession(file, options).run(None, case.feed)
        return all(_is_close(*pair) for pair in zip(results, case.expected, strict=True))
    except Exception:
        return False


def _is_close(result: Any, expected: Any) -> bool:
    if isinstance(expected, list):
        return all(_is_close(*pair) for pair in zip(result, expected, strict=True))
    if expected.dtype.kind != "f":
        return np.array_equal(result, expected)
    tolerance = 1e-2 if expected.dtype == np.float16 else 1e-3
    limit = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return result.shape == expected.shape and np.allclose(result, expected, 0, limit, equal_nan=True)


def outcome_of(case: Case, folder: Path) -> tuple[str, str]:
    """Return one of `KINDS`, with the fixes that were applied or the first blocker that is left."""
    if builds(case):
        return "builds", ""
    file = folder / "model.onnx"
    onnx.save(case.model, file)
    if not agrees(file, case):
        return "no reference", ""
    try:
        repaired = wb.repair(wb.load(file))
    except wb.WorkbenchError as error:
        return "stuck", str(error)
    if repaired.remaining:
        return "stuck", f"{repaired.remaining[0].message} {repaired.remaining[0].fix or ''}"
    is_right = agrees(repaired.graph.save(folder / "repaired.onnx"), case)
    return "lowered" if is_right else "wrong", "; ".join(fix.title for fix in repaired.applied)


def main() -> int:
    """Print a row for each operator that doesn't always build, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="NAME", help="names of tests, with wildcards")
    patterns = parser.parse_args().only
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for case in cases():
        if any(fnmatch.fnmatchcase(case.name, pattern) for pattern in patterns):
            with tempfile.TemporaryDirectory() as folder:
                kind, detail = outcome_of(case, Path(folder))
            counts[case.operator][kind] += 1
            print(f"{case.name}: {kind}: {' '.join(detail.split())}", file=sys.stderr, flush=True)
    total = sum(counts.values(), Counter())
    print(f"| Operator | {' | '.join(KINDS)} |\n|---|{'---|' * len(KINDS)}")
    for operator, row in [*sorted(counts.items()), ("**All**", total)]:
        if row.total() > row["builds"]:
            print(f"| {operator} | {' | '.join(str(row[kind]) for kind in KINDS)} |")
    return int(total["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
