"""Building an engine, beside a bare TensorRT script; and recognising one that is up to date. Times are wall time."""

from __future__ import annotations

import tempfile
from pathlib import Path

from harness import Work, measure, run
from models import BERT


def bare(onnx: str, engine: str) -> Work:
    """Import TensorRT, parse, build and write."""

    def work() -> None:
        import tensorrt_rtx as trt

        builder = trt.Builder(logger := trt.Logger(trt.Logger.ERROR))
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, logger)
        assert parser.parse_from_file(onnx)
        Path(engine).write_bytes(builder.build_serialized_network(network, builder.create_builder_config()))

    return work


def ours(onnx: str, engine: str, rebuild: bool) -> Work:
    """Build from the file, with the library imported as in a running notebook."""
    from workbench import build

    return lambda: build(onnx, engine, rebuild=rebuild).reused


def main() -> None:
    """Print the table."""
    import workbench as wb

    print("| Model | Bare, s | Ours, s | Up to date, s |\n|---|---|---|---|")
    for name, source in (("ResNet-18", "timm:resnet18.a1_in1k"), ("BERT-base", BERT)):
        with tempfile.TemporaryDirectory() as folder:
            onnx, engine = wb.export(wb.load(source)).save(Path(folder, "a.onnx")), Path(folder, "a.engine")
            costs = measure(bare, onnx, engine), measure(ours, onnx, engine, True), measure(ours, onnx, engine, False)
            assert costs[2].result is True
            print(f"| {name} | {' | '.join(f'{cost.wall:.2f}' for cost in costs)} |", flush=True)


if __name__ == "__main__":
    run(main)
