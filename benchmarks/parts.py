"""Real models in parts: whether they give the library's own results, and how much memory converting them takes.

Whisper's sentence is spoken by espeak-ng. The exit status is 1 if any model fails.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.signal
import soundfile
import torch
import transformers
from harness import Work, measure, run

import workbench as wb

MODELS = ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small", "openai/whisper-tiny"]
PROMPTS = ["translate English to French: The garden is quiet.", "Rain", "summarize: Two ships left the port at noon"]
SENTENCE = "The weather is very nice today."
NEW_TOKENS = 30


def convert(source: str, folder: str) -> Work:
    """Convert, and return whether all parts have engines and the whole matches."""

    def work() -> bool:
        pipeline = wb.convert_parts(source, folder)
        return pipeline.verdict == "match" and all(part.engine for part in pipeline.parts)

    return work


def unseen_inputs(name: str, folder: str, *, is_decoder: bool) -> dict[str, Any]:
    """Give a padded batch of prompts, or a spoken sentence."""
    if "whisper" not in name:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left" if is_decoder else "right")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return dict(tokenizer(PROMPTS, padding=True, return_tensors="np"))
    subprocess.run(["espeak-ng", "-s", "140", "-w", f"{folder}/speech.wav", SENTENCE], check=True)
    wave, rate = soundfile.read(f"{folder}/speech.wav")
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    return dict(extractor(scipy.signal.resample_poly(wave, 16000, rate), sampling_rate=16000, return_tensors="np"))


def same_tokens(name: str, module: Any, folder: str) -> bool:
    """Compare with transformers' generate."""
    inputs = unseen_inputs(name, folder, is_decoder=not module.config.is_encoder_decoder)
    tensors = {key: torch.tensor(array) for key, array in inputs.items()}
    expected = module.generate(**tensors, max_new_tokens=NEW_TOKENS, do_sample=False)
    with wb.Pipeline.open(folder) as pipeline:
        tokens = pipeline.generate(inputs, max_new_tokens=NEW_TOKENS)
    print(transformers.AutoTokenizer.from_pretrained(name).batch_decode(tokens), file=sys.stderr)
    return np.array_equal(tokens, expected)


def peak_without_weights() -> float:
    """Measure the imports, as the peak for a model that has hardly any weights."""
    with tempfile.TemporaryDirectory() as folder:
        config = transformers.GPT2Config(vocab_size=50, n_embd=8, n_layer=1, n_head=1, bos_token_id=1, eos_token_id=1)
        transformers.GPT2LMHeadModel(config).save_pretrained(Path(folder, "tiny"))
        return measure(convert, Path(folder, "tiny"), Path(folder, "out"), runs=1).peak_mib


def main() -> None:
    """Print the table."""
    imports, are_right = peak_without_weights(), []
    print(f"Imports: {imports:,.0f} MiB")
    print("| Model | Engines, and a match | Same tokens | Wall s | Weights, MiB | Peak beside imports, MiB | Ratio |")
    for name in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            cost, module = measure(convert, f"hf:{name}", folder, runs=1), wb.load(f"hf:{name}").module
            checks = [cost.result, same_tokens(name, module, folder)]
        weights, peak = sum(item.nbytes for item in module.parameters()) / 2**20, cost.peak_mib - imports
        answers = " | ".join("yes" if check else "NO" for check in checks)
        print(
            f"| {name} | {answers} | {cost.wall:.0f} | {weights:.0f} | {peak:,.0f} | {peak / weights:.1f} |", flush=True
        )
        are_right += checks
    sys.exit(not all(are_right))


if __name__ == "__main__":
    run(main)
