"""Making batches of pictures, sounds and lines of text, as the model's own library would."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from workbench.errors import InputError, first_line, listing
from workbench.graphs.processing.pictures import layout_of_shape, swapped_colours, to_layout
from workbench.graphs.processing.steps import Picture
from workbench.inputs import images
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array, Arrays
from workbench.models.console_output import collected_output
from workbench.models.load_errors import optional_package
from workbench.runners.processed.pictures import prepared
from workbench.sampling.target import Target

SOUND_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")
_MOST_TOKENS = 512


class Sample(NamedTuple):
    """A file or a line of text as its ``content``, and its class as its ``label`` if that is known."""

    content: Any
    label: int | None = None


def picture_batches(samples: Sequence[Sample], target: Target) -> Iterator[Batch]:
    """Prepare pictures for the first input that takes any."""
    name = _image_input(target)
    step = target.picture_step(name)
    size = (target.fixed_size(name, 0) or 1) if step else target.batch_size(name)
    has_batch_axis = "N" in step.layout if step else len(target.inputs[name].shape or "NCHW") == 4
    for group in _groups(samples, size if has_batch_axis else 1):
        arrays = [read_picture(sample.content, name, target) for sample in group]
        if len({array.shape for array in arrays}) == 1:
            yield _batch(group, {name: np.concatenate(arrays)}, target)
        else:
            yield from (_batch([sample], {name: array}, target) for sample, array in zip(group, arrays, strict=True))


def read_picture(picture: Path | Image.Image, name: str, target: Target) -> Array:
    """Make an input's value of one picture."""
    shape, step = target.inputs[name].shape, target.picture_step(name)
    layout = step.layout if step else layout_of_shape(shape or (None, 3, None, None))
    channels = target.fixed_size(name, layout.index("C")) if layout else None
    as_pixels = images.plain(channels or 3)
    if step:
        pixels = (255 * _read(picture, as_pixels)).round().astype(np.uint8).transpose(0, 2, 3, 1)
        return to_layout(swapped_colours(pixels) if step.bgr else pixels, step.layout)
    prepare, settings = target.processor.prepare_image, target.picture_settings
    if layout is None or not (prepare or settings):
        message = (
            f"Nothing says how a picture becomes {name}, since the model is not from timm, torchvision or "
            "transformers. Say it with the edit PrepareImage, or give arrays."
        )
        raise InputError(message, code="bad-inputs")
    height, width = (target.fixed_size(name, layout.index(axis)) for axis in "HW")
    if prepare:
        values = _read(picture, prepare)
        if not (settings and height and width) or values.shape[2:] == (height, width):
            return to_layout(values.transpose(0, 2, 3, 1), layout)
    assert settings is not None
    size = (height, width) if height and width else settings.size
    fitted = Picture(
        takes=(name,),
        gives=(name,),
        layout="NCHW",
        bgr=False,
        model_layout=layout,
        dtype="float32",
        size=size,
        settings=settings.for_size(size),
    )
    return prepared(255 * _read(picture, as_pixels), fitted)


def _read(picture: Path | Image.Image, prepare: images.Preparation) -> Array:
    return images.read_images(picture, prepare) if isinstance(picture, Path) else prepare(picture)[None]


def _image_input(target: Target) -> str:
    names = [name for name in target.inputs if target.picture_step(name)]
    names += [name for name, item in target.inputs.items() if "float" in item.dtype and len(item.shape or "NCHW") > 2]
    if not names:
        raise InputError(
            f"Pictures fit none of the inputs {listing(map(str, target.inputs.values()))}.", code="bad-inputs"
        )
    return names[0]


def text_batches(samples: Sequence[Sample], target: Target) -> Iterator[Batch]:
    """Tokenize lines of text. Each batch is padded to its longest line, or to the graph's fixed length."""
    tokenizer = _stored("AutoTokenizer", "text", target)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    name = _input_among(["input_ids"], "Text", target)
    longest = target.longest(name, 1) or min(tokenizer.model_max_length, _MOST_TOKENS)
    padding = "max_length" if target.fixed_size(name, 1) else "longest"
    for group in _groups(samples, target.batch_size(name)):
        made = dict(
            tokenizer(
                [item.content for item in group],
                padding=padding,
                truncation=True,
                max_length=longest,
                return_tensors="np",
            )
        )
        ids = made["input_ids"]
        usual = {"token_type_ids": np.zeros_like(ids), "position_ids": np.indices(ids.shape)[1]}
        yield _batch(group, _for_inputs(usual | made, target), target)


def sound_batches(samples: Sequence[Sample], target: Target) -> Iterator[Batch]:
    """Mix sounds down to one channel, resample them, and extract their features."""
    extractor = _stored("AutoFeatureExtractor", "sound", target)
    name = _input_among(extractor.model_input_names[:1], "Sound", target)
    length = target.fixed_size(name, 1) if len(target.inputs[name].shape or ()) == 2 else None
    options = {"padding": "max_length", "max_length": length, "truncation": True} if length else {}
    for group in _groups(samples, target.fixed_size(name, 0) or 1):
        waves = [_read_sound(sample.content, extractor.sampling_rate) for sample in group]
        made = extractor(
            waves, sampling_rate=extractor.sampling_rate, return_tensors="np", return_attention_mask=True, **options
        )
        yield _batch(group, _for_inputs(made, target), target)


def _read_sound(path: Path, rate: int) -> Array:
    soundfile, signal = optional_package("soundfile"), optional_package("scipy.signal")
    try:
        wave, own_rate = soundfile.read(path, dtype="float32", always_2d=True)
    except soundfile.SoundFileError as error:
        raise InputError(f"{path.name} can't be read as a sound: {first_line(error)}", code="damaged-file") from error
    return np.asarray(signal.resample_poly(wave.mean(1), rate, own_rate), np.float32)


def _stored(auto_class: str, what: str, target: Target) -> Any:
    source = target.processor.source
    if not source:
        message = f"Nothing says how {what} becomes its inputs, since it names no model of transformers. Give arrays."
        raise InputError(message, code="bad-inputs")
    auto = getattr(optional_package("transformers"), auto_class)
    try:
        with collected_output():
            return auto.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{source} has no processor for {what}: {first_line(error)}", code="bad-inputs") from error


def _input_among(originals: Sequence[str], what: str, target: Target) -> str:
    name = next((name for name in target.inputs if target.original_name(name) in originals), None)
    if name is None:
        message = f"{what} becomes {listing(originals)}, and the inputs are {listing(target.inputs)}."
        raise InputError(message, code="bad-inputs")
    return name


def _for_inputs(made: Arrays, target: Target) -> Arrays:
    return {name: made[target.original_name(name)] for name in target.inputs if target.original_name(name) in made}


def _groups(samples: Sequence[Sample], size: int) -> Iterator[Sequence[Sample]]:
    return (samples[start : start + size] for start in range(0, len(samples), size))


def _batch(group: Sequence[Sample], arrays: Arrays, target: Target) -> Batch:
    first, labels = group[0].content, [sample.label for sample in group]
    name = first.name if len(group) == 1 and isinstance(first, Path) else ""
    return Batch(name, target.completed(arrays), labels=None if None in labels else np.array(labels))
