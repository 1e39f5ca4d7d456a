"""Inputs that a model's processor makes from a made-up sentence, picture and sound."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from PIL import Image

from workbench.logs import ignoring
from workbench.models.console_output import collected_output
from workbench.models.load_errors import optional_package
from workbench.models.signature import parameters_of
from workbench.models.sources.source import indices, noise
from workbench.models.sources.transformers_usage.subject import BATCH, Input, Inputs, Subject

_SENTENCE = "A small dog runs along the beach."
_SIDE = 224
_USUAL_RATE = 16_000


def processed_inputs(subject: Subject) -> Iterator[Inputs]:
    """Yield what the stored processor makes, and then what the family's processors make with their defaults."""
    for find in (_stored_processor, _default_image_processor, _default_feature_extractor):
        made = {}
        with collected_output(), ignoring(Exception, outcome="This processor makes no inputs for the model."):
            processor = find(subject)
            made = dict(processor(**_raw_inputs(processor), return_tensors="pt"))
        tensors = {name: value for name, value in made.items() if isinstance(value, torch.Tensor)}
        taken = {name: tensor for name, tensor in tensors.items() if name in subject.parameters}
        if taken:
            yield {name: Input(tensor, BATCH if tensor.shape[:1] == (1,) else {}) for name, tensor in taken.items()}


def _stored_processor(subject: Subject) -> Any:
    return subject.stored("AutoProcessor")


def _default_image_processor(subject: Subject) -> Any:
    backends = optional_package("transformers").IMAGE_PROCESSOR_MAPPING[type(subject.config)]
    return next(cls for cls in backends.values() if cls)()


def _default_feature_extractor(subject: Subject) -> Any:
    return optional_package("transformers").FEATURE_EXTRACTOR_MAPPING[type(subject.config)]()


def _raw_inputs(processor: Any) -> dict[str, Any]:
    """Choose a processor's arguments. It is either one part, or has several as its attributes."""
    transformers = optional_package("transformers")
    picture = Image.fromarray(indices(256, _SIDE, _SIDE, 3).byte().numpy())
    rate = getattr(getattr(processor, "feature_extractor", processor), "sampling_rate", _USUAL_RATE)
    sound = noise(rate).numpy() / 10
    if isinstance(processor, transformers.SequenceFeatureExtractor):
        return {parameters_of(processor.__call__)[0].name: sound, "sampling_rate": rate}
    if isinstance(processor, transformers.BaseImageProcessor):
        return {"images": picture}
    raw: dict[str, Any] = {"text": _SENTENCE}
    if hasattr(processor, "image_processor"):
        raw |= {"images": picture, "text": f"{getattr(processor, 'image_token', '')}{_SENTENCE}"}
    elif hasattr(processor, "feature_extractor"):
        raw |= {"audio": sound, "text": f"{getattr(processor, 'audio_token', '')}{_SENTENCE}"}
    return raw
