"""What transformers' own ``generate`` does with a model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from workbench.findings import Finding, mention
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array
from workbench.loading.pipeline_file import Rules
from workbench.models.arrays import to_array, to_tensor
from workbench.models.console_output import collected_output
from workbench.models.load_errors import load_errors, optional_package
from workbench.models.model import Model, caller_of
from workbench.models.state_guard import guarded_state

# The settings that a pipeline doesn't follow, each with the value that turns it off.
_GREEDY = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "guidance_scale": None,
    "sequence_bias": None,
    "stop_strings": None,
    "encoder_repetition_penalty": 1.0,
    "exponential_decay_length_penalty": None,
    "watermarking_config": None,
    "renormalize_logits": False,
}
_LISTS = ("eos_token_id", "forced_eos_token_id")


@dataclass(frozen=True)
class Reference:
    """For a ``batch`` and some ``steps``: the decoder's ``prompt``, each step's ``scores``, and the ``tokens``."""

    batch: Batch
    steps: int
    prompt: Array
    scores: list[Array]
    tokens: Array


def generated(whole: Model, batch: Batch, steps: int) -> Reference:
    """Generate greedily."""
    module: Any = whole.module
    prompts, scores = [], []

    def watch(tokens: torch.Tensor, step_scores: torch.Tensor) -> torch.Tensor:
        prompts.append(to_array(tokens))
        scores.append(to_array(step_scores.float()))
        return step_scores

    tensors = {name: to_tensor(array).to(caller_of(whole).device) for name, array in batch.arrays.items()}
    watching = optional_package("transformers").LogitsProcessorList([watch])
    advice = f"If the model takes fewer tokens, set {mention('max_context')}."
    failing = load_errors(f"generate fails on {batch.label}", advice, code="example-failed")
    with guarded_state(module), collected_output(), failing:
        result = module.generate(**tensors, max_new_tokens=steps, logits_processor=watching, **_turned_off(module))
    return Reference(batch, steps, prompts[0], scores, to_array(getattr(result, "sequences", result)))


def rules_of(module: Any) -> Rules:
    """Read the settings that a pipeline follows from a model's generation config."""
    settings = {name: getattr(module.generation_config, name, None) for name in Rules.model_fields}
    settings |= {name: [settings[name]] for name in _LISTS if isinstance(settings[name], int)}
    return Rules.model_validate({name: value for name, value in settings.items() if value is not None})


def decoder_start(module: Any, reference: Reference) -> dict[str, Any]:
    """Return the fields of a `Generation` that say how a decoder starts after an encoder, and what it returns."""
    config, prompt = module.generation_config, reference.prompt[0].tolist()
    languages = sorted((getattr(config, "lang_to_id", None) or {}).values())
    forced = getattr(config, "forced_decoder_ids", None) or getattr(module.config, "forced_decoder_ids", None)
    is_forced = forced and forced[0][1] is not None and not getattr(config, "task", None)
    is_detected = len(prompt) > 1 and prompt[1] in languages and not (is_forced or getattr(config, "language", None))
    return {
        "prompt": prompt,
        "languages": languages if is_detected else (),
        "returns_text_only": module.config.model_type == "whisper",
    }


def settings_not_followed(module: Any) -> list[Finding]:
    """Name the settings of a model's generation config that greedy decoding leaves out."""
    names = ", ".join(_turned_off(module))
    message = f"The model's generation config sets {names}. The pipeline and its check decode greedily, without that."
    return [Finding("load", message, code="setting-ignored")] if names else []


def limits_of_generating(module: Any, max_context: int) -> Iterator[Finding]:
    """Say what ``generate`` does with this model, and a pipeline doesn't."""
    config = module.config
    if not config.is_encoder_decoder and any(getattr(config, name, None) for name in ("vision_config", "audio_config")):
        message = "Only the model's text is converted. The pipeline takes no pictures or sounds."
        fix = f"For those, name the submodules with {mention('parts')}, and give {mention('call')}."
        yield Finding("load", message, fix=fix, code="not-compared")
    rope = getattr(config, "rope_parameters", None) or {}
    boundary = rope.get("original_max_position_embeddings") if rope.get("rope_type") == "longrope" else None
    if boundary and boundary < max_context:
        message = (
            f"When a text grows past {boundary:,} tokens, transformers computes its cache again with other position "
            "encodings. The pipeline doesn't, so its tokens differ from there on."
        )
        yield Finding("load", message, fix=f"Use {mention('max_context', boundary)}.", code="not-compared")


def _turned_off(module: Any) -> dict[str, Any]:
    config = module.generation_config
    return {name: off for name, off in _GREEDY.items() if getattr(config, name, None) not in (None, off)}
