"""``workbench convert`` against a script that only exports and builds. Whole processes, with their children."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

from build import bare as bare_build
from harness import Work, measure, run

# The class that transformers loads for each.
MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": "AutoModel",
    "google/vit-base-patch16-224": "AutoModelForImageClassification",
}


def export_and_build(name: str, folder: str) -> None:
    """Do what a script without the workbench does. The example is the one that `main` saved."""
    import torch
    import transformers

    module = getattr(transformers, MODELS[name]).from_pretrained(name).eval()
    example = torch.load(Path(folder, "example.pt"))
    path = str(Path(folder, "bare.onnx"))
    torch.onnx.export(module, (), path, kwargs=example, verbose=False)
    bare_build(path, str(Path(folder, "bare.engine")))()


def bare(name: str, folder: str) -> Work:
    """Run that script."""
    return _running(__file__, "--bare", name, folder)


def ours(name: str, folder: str) -> Work:
    """Run the command, into a new folder."""
    return _running("-m", "workbench", "convert", f"hf:{name}", "-o", tempfile.mkdtemp(dir=folder))


def _running(*arguments: str) -> Work:
    return lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True).returncode


def main() -> None:
    """Print the table."""
    import torch

    import workbench as wb

    print("| Model | Bare, CPU s | `convert`, CPU s | Ratio |\n|---|---|---|---|")
    for name in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            example = {key: torch.tensor(array) for key, array in wb.load(f"hf:{name}").example.items()}
            torch.save(example, Path(folder, "example.pt"))
            theirs, own = (measure(case, name, folder).cpu for case in (bare, ours))
        print(f"| {name} | {theirs:.1f} | {own:.1f} | {own / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    export_and_build(*sys.argv[2:]) if sys.argv[1:2] == ["--bare"] else run(main)
