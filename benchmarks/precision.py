"""Choosing what stays fp32 in flan-t5-small and ResNet-18, beside all-fp16 and ONNX Runtime's converter."""

from __future__ import annotations

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import transformers
from onnxruntime.transformers.float16 import convert_float_to_float16

import workbench as wb

T5 = "google/flan-t5-small"
Batches = list[dict[str, Any]]


def t5_encoder() -> tuple[wb.Graph, Batches]:
    """Give the graph, and twenty batches of two sentences."""
    sentences = Path(__file__).with_name("sentences.txt").read_text("utf-8").splitlines()
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    batches = [dict(tokenizer(sentences[at : at + 2], padding=True, return_tensors="pt")) for at in range(0, 40, 2)]
    encoder = transformers.T5EncoderModel.from_pretrained(T5, attn_implementation="eager")
    axes = {name: {0: "batch", 1: "length"} for name in batches[0]}
    return wb.export(wb.load(encoder, example=batches[0]), dynamic=axes), batches


def converted_by_onnx_runtime(graph: wb.Graph, folder: Path) -> wb.Graph:
    """Use its converter with the default list of operators to keep."""
    model = ir.from_proto(convert_float_to_float16(onnx.load(graph.save(folder / "full.onnx")), keep_io_types=True))
    model.graph.sort()
    ir.save(model, folder / "theirs.onnx")
    return wb.load(folder / "theirs.onnx")


def error_on(batches: Batches, graph: wb.Graph, half: wb.Graph) -> float:
    """Give the worst relative L2 error, simulated."""
    with wb.runners.OnnxRuntime(graph) as reference, wb.runners.Simulated(half) as candidate:
        arrays = [{name: np.asarray(value) for name, value in batch.items()} for batch in batches]
        pairs = [
            pair for x in arrays for pair in zip(reference.run(x).values(), candidate.run(x).values(), strict=True)
        ]
    return float(np.max([np.linalg.norm(actual - expected) / np.linalg.norm(expected) for expected, actual in pairs]))


def row(label: str, half: wb.Graph, error: float, seconds: float) -> None:
    """Print a row. Nodes are counted in the result, by the same rule for every tool."""
    computing = [node for node in half.nodes if node.op_type not in ("Cast", "Constant", "ConstantOfShape", "Shape")]
    full = [node for node in computing if any(item.dtype == "float32" for item in node.outputs)]
    products = sum(node.op_type in ("MatMul", "Gemm", "Conv") for node in full)
    print(f"| {label} | {len(full)} | {products} | {error:.2g} | {seconds:.1f} s |", flush=True)


def main() -> None:
    """Print the table."""
    print("| Conversion | Nodes in fp32 | Products in fp32 | Error on unseen inputs | Time |\n|---|---|---|---|---|")
    graph, batches = t5_encoder()
    with tempfile.TemporaryDirectory() as folder:
        for label, convert in {
            "T5, all fp16": lambda: graph.apply(wb.edits.ConvertPrecision()),
            "T5, ONNX Runtime's converter": lambda: converted_by_onnx_runtime(graph, Path(folder)),
            "T5, `find_precision` on 8 batches": lambda: wb.find_precision(graph, batches[:8]).graph,
            "T5, `find_precision` on 1 batch": lambda: wb.find_precision(graph, batches[0]).graph,
        }.items():
            start, half = time.perf_counter(), convert()
            seconds = time.perf_counter() - start
            row(label, half, error_on(batches[8:], graph, half), seconds)
    resnet, random = wb.export(wb.load("timm:resnet18.a1_in1k")), np.random.default_rng(0)
    (image,) = resnet.inputs
    noise = [{image.name: random.standard_normal(image.shape, np.float32)} for _ in range(5)]
    start, half = time.perf_counter(), wb.find_precision(resnet, noise[0]).graph
    seconds = time.perf_counter() - start
    row("ResNet-18, `find_precision` on 1 batch of noise", half, error_on(noise[1:], resnet, half), seconds)


if __name__ == "__main__":
    main()
