"""The parts of a pipeline of diffusers, and a call that uses them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from workbench.errors import InputError
from workbench.findings import mention
from workbench.models.signature import parameters_of
from workbench.models.sources.source import indices
from workbench.pipelines.recorded.sites import modules_in
from workbench.sampling.sources import input_files, lines_in

_PROMPT = "a lighthouse on a cliff at dawn"
_STEPS = 4
_TOKENS = 77


def is_diffusion_pipeline(whole: object) -> bool:
    """Tell without importing diffusers."""
    return any(cls.__name__ == "DiffusionPipeline" for cls in type(whole).__mro__)


def usual_parts(pipeline: Any) -> list[str]:
    """List all that a pipeline may call. A safety checker works on pictures in Python, and stays as it is."""
    paths = []
    for name, module in modules_in(pipeline).items():
        if hasattr(module, "encode") and hasattr(module, "decode"):
            paths += [f"{name}.encode", f"{name}.decode"]
        elif name != "safety_checker":
            paths.append(name)
    return paths


def usual_call(pipeline: Any, inputs: Any) -> Callable[[], Any]:
    """Return a call that makes a picture in a few steps for each of the person's prompts, or for one of ours."""
    taken = {parameter.name for parameter in parameters_of(pipeline.__call__)}
    prompts = _prompts(inputs)

    def one(prompt: str) -> Any:
        arguments = {"prompt": prompt, "num_inference_steps": _STEPS, "output_type": "np", "class_labels": [0]}
        if "prompt_embeds" in taken and getattr(pipeline, "tokenizer", True) is None:
            arguments |= {"prompt": None, **_made_up_embeddings(pipeline.text_encoder)}
        return pipeline(**{name: value for name, value in arguments.items() if name in taken})

    return lambda: list(map(one, prompts)) if len(prompts) > 1 else one(prompts[0])


def _prompts(inputs: Any) -> Sequence[str]:
    if inputs is None:
        return [_PROMPT]
    prompts = []
    items = inputs if isinstance(inputs, list | tuple) else [inputs]
    for item in items:
        if isinstance(item, Path) or (isinstance(item, str) and item.lower().endswith(".txt")):
            prompts += [line for file in input_files(item) for line in lines_in(file)]
        elif isinstance(item, str):
            prompts.append(item)
    if not prompts:
        message = f"inputs takes prompts, or a .txt file of them. For anything else, give {mention('call')}."
        raise InputError(message, code="bad-inputs")
    return prompts


def _made_up_embeddings(text_encoder: Any) -> dict[str, torch.Tensor]:
    """Without a tokenizer, the text encoder gets random tokens."""
    config = text_encoder.config
    tokens = indices(config.vocab_size, 2, 1, min(getattr(config, "max_position_embeddings", _TOKENS), _TOKENS))
    embeddings = (text_encoder(ids.to(text_encoder.device))[0] for ids in tokens)
    return dict(zip(("prompt_embeds", "negative_prompt_embeds"), embeddings, strict=True))
