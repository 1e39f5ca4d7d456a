"""Models and real inputs for the benchmark of quantization."""

from __future__ import annotations

import re
from pydoc_data.topics import topics

import numpy as np
from PIL import Image

import workbench as wb

Batches = list[dict[str, np.ndarray]]

TEXTS, TOKENS, PICTURES = 8, 32, 4
_PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket", "hubble_deep_field", "immunohistochemistry", "retina")


def text_model(name: str, batches: int) -> tuple[wb.Graph, Batches]:
    """Give a text encoder without its head, and sentences of Python's manual."""
    import transformers

    tokenizer, module = transformers.AutoTokenizer.from_pretrained(name), transformers.AutoModel.from_pretrained(name)
    parts = re.split(r"(?<=\.)\s+", " ".join(" ".join(topics.values()).split()))
    # None is short enough to be padded, since ModelOpt's default calibration fails on a mask's huge values.
    sentences = sorted({part for part in parts if part[0].isupper() and TOKENS <= len(part.split()) < 80})
    np.random.default_rng(0).shuffle(sentences)
    options = {"truncation": True, "max_length": TOKENS, "return_token_type_ids": False}
    groups = (sentences[at * TEXTS : (at + 1) * TEXTS] for at in range(batches))
    data = [dict(tokenizer(group, return_tensors="np", **options)) for group in groups]
    return wb.export(wb.load(module.eval(), example=data[0]), inputs=data[:1]), data


def image_model(name: str, batches: int) -> tuple[wb.Graph, Batches]:
    """Give a model of timm, and crops of scikit-image's photographs."""
    import skimage.data
    import timm

    module = timm.create_model(name, pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    photographs, rng = [getattr(skimage.data, item)() for item in _PHOTOGRAPHS], np.random.default_rng(0)

    def crop() -> np.ndarray:
        photograph = photographs[rng.integers(len(photographs))]
        side = int(min(photograph.shape[:2]) * rng.uniform(0.5, 1))
        top, left = (rng.integers(length - side + 1) for length in photograph.shape[:2])
        return np.asarray(prepare(Image.fromarray(photograph[top : top + side, left : left + side])))

    data = [{"x": np.stack([crop() for _ in range(PICTURES)])} for _ in range(batches)]
    return wb.export(wb.load(module, example=data[0]), inputs=data[:1]), data
