"""Comparing every layer of two files, beside Polygraphy. The whole process counts, imports too."""

from __future__ import annotations

import tempfile
from pathlib import Path

from harness import Work, measure, run
from models import bert, residual_blocks

VIT = "hf:google/vit-base-patch16-224"


def ours(first: str, second: str, inputs: str) -> Work:
    """Returns the number of tensors compared."""

    def work() -> int:
        import workbench as wb

        result = wb.compare(first, second, inputs=inputs, layers=True)
        assert result.verdict == "match"
        return len(result.layers)

    return work


def polygraphy(first: str, second: str, inputs: str) -> Work:
    """Do what ``--onnx-outputs mark all`` does, with logging off. Returns the number of tensors compared."""

    def work() -> int:
        import numpy as np
        from polygraphy import constants
        from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
        from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
        from polygraphy.comparator import Comparator
        from polygraphy.logger import G_LOGGER

        G_LOGGER.module_severity = G_LOGGER.CRITICAL
        marked = (ModifyOutputs(OnnxFromPath(path), outputs=constants.MARK_ALL) for path in (first, second))
        runners = [OnnxrtRunner(SessionFromOnnx(BytesFromOnnx(model))) for model in marked]
        results = Comparator.run(runners, data_loader=[dict(np.load(inputs))])
        assert Comparator.compare_accuracy(results)
        return len(results[0][1][0])

    return work


def _cases(folder: Path) -> dict[str, tuple[Path, Path, Path]]:
    import numpy as np

    import workbench as wb

    random = np.random.default_rng(0)
    images = {"pixel_values": random.standard_normal((2, 3, 224, 224), np.float32)}
    ids = random.integers(1000, 20000, (8, 128))
    tokens = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    cases = {}
    for name, graph, inputs in (
        ("ViT-B/16, batch 2", wb.export(wb.load(VIT, example=images)), images),
        ("BERT-base, 8x128", bert(), tokens),
    ):
        stem = folder / name[:3]
        np.savez(stem, **{item.name: inputs[item.name] for item in graph.inputs})
        cases[name] = graph.save(f"{stem}-a.onnx"), graph.save(f"{stem}-b.onnx"), stem.with_suffix(".npz")
    return cases


def main() -> None:
    """Print the tables."""
    import numpy as np

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print("| Model | Figure | Polygraphy | Ours | Ratio |\n|---|---|---|---|---|")
        for model, files in _cases(folder).items():
            theirs, mine = measure(polygraphy, *files, runs=1), measure(ours, *files)
            for label, field in (("CPU s", "cpu"), ("Peak MiB", "peak_mib"), ("Tensors", "result")):
                a, b = getattr(theirs, field), getattr(mine, field)
                print(f"| {model} | {label} | {a:.4g} | {b:.4g} | {b / a:.2f} |", flush=True)
        shape = (8192, 128)  # 4 MiB a tensor
        np.savez(folder / "blocks", x0=np.random.default_rng(0).standard_normal(shape, np.float32))
        print("\n| Nodes | All tensors of both sides, MiB | Our peak, MiB |\n|---|---|---|")
        for nodes in (100, 1000):
            path = residual_blocks(nodes, folder, shape)
            cost = measure(ours, path, path, folder / "blocks.npz", runs=1)
            print(f"| {nodes} | {nodes * 2 * 4} | {cost.peak_mib:.0f} |", flush=True)


if __name__ == "__main__":
    run(main)
