"""Models that `workbench convert` takes to an engine unaided, beside plain torch.onnx.export and a TensorRT build.

Give sources as arguments to try others. The exit status is 1 if any model gets no engine.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from build import bare

from workbench.models.model import caller_of

SOURCES = [
    *(f"demo:{name}" for name in ("classifier", "inpaint", "multiview", "vae", "overflow")),
    "timm:resnet18.a1_in1k",
    "hf:google/vit-base-patch16-224",
    "hf:distilbert/distilbert-base-uncased",
    "hf:distilbert/distilgpt2",
    "hf:openai/whisper-tiny",
    "hf:facebook/detr-resnet-50",
    "hf:google-t5/t5-small",
    "AutoencoderKL",
    "demo:detector",
    *(f"detectors.py:{name}" for name in ("ssdlite", "retinanet", "fcos", "faster_rcnn", "mask_rcnn")),
]
_MADE_UP_NAME = re.compile(r"(linear|view|add|mul|cat|getitem|sigmoid|layer_norm|conv2d|val|permute)(_\d+)?|\d+")


def plain(source: str, method: str, folder: str) -> None:
    """Print how far the usual two calls get. The example comes from `load`, since they have no way to make one."""
    import torch

    import workbench as wb

    model, path = wb.load(source, method=method), str(Path(folder, "plain.onnx"))
    arguments = caller_of(model).arguments
    model.module.forward = getattr(model.module, method)
    stage = "export fails"
    try:
        keywords = {name: value for name, value in arguments.keywords.items() if name != "use_cache"}
        program = torch.onnx.export(model.module.eval(), tuple(arguments.positional.values()), path, kwargs=keywords)
        stage = "build fails"
        bare(path, str(Path(folder, "plain.engine")))()
        stage = f"engine; output `{program.model.graph.outputs[0].name}`"
    finally:
        print(f"\n{stage}")


def converted(source: str, method: str, folder: str) -> tuple[bool, str]:
    """Run the command, and tell whether all is well."""
    import onnx

    command = [sys.executable, "-m", "workbench", "convert", source, "--method", method, "-o", folder, "--json"]
    command += ["--max-items", "100"]  # which leaves outputs of a fixed length as they are
    start, done = time.perf_counter(), subprocess.run(command, capture_output=True, text=True, check=False)
    seconds, facts = time.perf_counter() - start, json.loads(done.stdout or "{}")
    if done.returncode or not facts["engine"]:
        blockers = [item["message"] for item in facts.get("findings", []) if "remedy" in item]
        cause = next(iter(blockers), facts.get("error") or facts.get("reason") or done.stderr[-200:])
        return False, f"fails: {cause} | | {seconds:.0f}"
    names = [item.name for item in onnx.load(facts["onnx"], load_external_data=False).graph.output]
    fixes = "; ".join(item["title"] for item in facts["applied"]) or "none"
    is_good = facts["verdict"] == "match" and not any(map(_MADE_UP_NAME.fullmatch, names))
    return is_good, f"engine; {facts['verdict']}; output `{names[0]}` | {fixes} | {seconds:.0f}"


def write_vae(folder: Path) -> str:
    """Save Stable Diffusion's VAE with random weights."""
    import diffusers

    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
    sizes = {"block_out_channels": (128, 256, 512, 512), "layers_per_block": 2, "sample_size": 64}
    diffusers.AutoencoderKL(**blocks, **sizes).save_pretrained(folder)
    return str(folder)


def main() -> int:
    """Print the table."""
    print("| Model | Plain export and build | `workbench convert` | Fixes | Seconds |\n|---|---|---|---|---|")
    failures = 0
    for name in sys.argv[1:] or SOURCES:
        with tempfile.TemporaryDirectory() as folder:
            source = write_vae(Path(folder, "vae")) if name == "AutoencoderKL" else name
            source = str(Path(__file__).with_name(name)) if name.startswith("detectors.py:") else source
            method = "decode" if name in ("AutoencoderKL", "demo:vae") else "forward"
            theirs = subprocess.run(
                [sys.executable, __file__, "--plain", source, method, folder], capture_output=True, check=False
            )
            is_good, ours = converted(source, method, folder)
        failures += not is_good
        print(f"| {name} | {(theirs.stdout.decode().splitlines() or ['crashes'])[-1]} | {ours} |", flush=True)
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(plain(*sys.argv[2:]) if sys.argv[1:2] == ["--plain"] else main())
