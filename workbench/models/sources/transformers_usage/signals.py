"""Sound and time series, and the inputs that go with them."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from workbench.models.sources.source import indices, noise
from workbench.models.sources.transformers_usage.subject import Input, Inputs, Maker, Subject, mask_for

_SAMPLES = 16_000
_FRAMES = 100
_STEPS = 16
_FEATURE_SETTINGS = (
    "num_mel_bins",
    "input_feat_per_channel",
    "feature_projection_input_dim",
    "input_feat_size",
    "feature_size",
    "input_dim",
)
_USUAL_FEATURES = (80, 128)


def _spectrograms(subject: Subject, made: Inputs) -> Iterator[Input]:
    for features in dict.fromkeys([*subject.settings(*_FEATURE_SETTINGS), *_USUAL_FEATURES, *subject.layer_widths()]):
        if subject.settings("num_mel_bins") and subject.settings("max_source_positions"):
            yield Input(noise(1, features, 2 * subject.size("max_source_positions")))  # the encoder halves the frames
        yield Input(noise(1, _FRAMES, features))
        yield Input(noise(1, features, _FRAMES))
        if subject.settings("spec_size"):  # the model reads it as a picture
            yield Input(noise(1, 4 if subject.settings("enable_fusion") else 1, _FRAMES, features))


def waveforms(subject: Subject, made: Inputs) -> Iterator[Input]:
    """Make a second of sound, with an axis for its channels and without."""
    bins, frames = subject.setting("num_mel_bins"), subject.setting("max_length")
    if bins and frames:  # this model's input_values is a spectrogram
        yield Input(noise(1, frames, bins))
    plain = Input(noise(1, _SAMPLES), {0: "batch", 1: "samples"})
    with_channels = Input(noise(1, subject.size("audio_channels"), _SAMPLES), {0: "batch", 2: "samples"})
    # A convolution would take the plain form for one unbatched example, and so a codec has to get the other first.
    if subject.settings("audio_channels", "codebook_size", "downsampling_ratios"):
        yield from (with_channels, plain)
    else:
        yield from (plain, with_channels)
    if "decoder_input_values" in subject.parameters:  # without its front end, such a model takes embeddings
        yield Input(noise(1, _FRAMES, subject.size("hidden_size")), {0: "batch", 1: "frames"})


def _frame_mask(subject: Subject, made: Inputs) -> Iterator[Input]:
    """Make a mask for sound, whose axis of time may be its second or its last."""
    tensor, axes = next(made[name] for name in ("input_features", "audio_mel", "input_values") if name in made)
    for axis in dict.fromkeys([1, tensor.ndim - 1]):
        if tensor.shape[axis] > 1:
            names = {0: "batch", 1: axes[axis]} if axis in axes else {0: "batch"}
            yield Input(torch.ones(1, tensor.shape[axis], dtype=torch.int64), names)


def attention_masks(subject: Subject, made: Inputs) -> Iterator[Input]:
    """Make the mask of the main input, whichever kind that is."""
    if "input_ids" in made:
        tokens = made["input_ids"].tensor
        has_codebooks = tokens.ndim == 3 and 1 in made["input_ids"].axes
        yield from mask_for("input_ids", leading_axes=2 if has_codebooks else None)(subject, made)
    elif made.keys() & {"input_features", "input_values"}:
        yield from _frame_mask(subject, made)
    else:
        yield from mask_for("inputs_embeds", "flattened_patches", "states", leading_axes=2)(subject, made)


def _mel_padding(subject: Subject, made: Inputs) -> Iterator[Input]:
    for mask, axes in _frame_mask(subject, made):
        yield Input(mask == 0, axes)


def _latents(subject: Subject, made: Inputs) -> Iterator[Input]:
    for width in dict.fromkeys(subject.settings("latent_dim", "latent_size", "hidden_size") + subject.layer_widths()):
        yield Input(noise(1, width, _STEPS), {0: "batch", 2: "frames"})
        yield Input(noise(1, _STEPS, width), {0: "batch", 1: "frames"})


def codec_states(subject: Subject, made: Inputs) -> Iterator[Input]:
    """Make what a half of a codec calls its hidden states: sound for the encoder, and latents for the decoder."""
    if subject.module.main_input_name == "input_values":
        yield from _latents(subject, made)
        yield from waveforms(subject, made)


def _decoded_frames(subject: Subject, made: Inputs) -> Iterator[Input]:
    for width in subject.settings("num_mel_bins", "hidden_size"):
        yield Input(noise(1, _STEPS, width), {0: "batch", 1: "decoded"})


def _vocoder_noise(subject: Subject, made: Inputs) -> Iterator[Input]:
    """Make the noise that a vocoder shapes. It would draw another in each call."""
    yield Input(noise(1, made["input_features"].tensor.shape[1], subject.config.model_in_channels))


def _past_values(subject: Subject, made: Inputs) -> Iterator[Input]:
    steps = subject.config.context_length + max(subject.setting("lags_sequence") or [0])
    channels = subject.size("num_input_channels", "input_size")
    has_axis = channels > 1 or subject.setting("num_input_channels")
    yield Input(noise(1, steps, channels) if has_axis else noise(1, steps))


def _time_features(subject: Subject, steps: int) -> Input:
    return Input(noise(1, steps, subject.config.num_time_features + subject.config.num_dynamic_real_features))


def _past_time_features(subject: Subject, made: Inputs) -> Iterator[Input]:
    yield _time_features(subject, made["past_values"].tensor.shape[1])


def _future_time_features(subject: Subject, made: Inputs) -> Iterator[Input]:
    yield _time_features(subject, subject.config.prediction_length)


def _future_values(subject: Subject, made: Inputs) -> Iterator[Input]:
    if "future_time_features" in made:  # other models take them only as labels
        yield Input(noise(1, subject.config.prediction_length, *made["past_values"].tensor.shape[2:]))


def _observed(subject: Subject, made: Inputs) -> Iterator[Input]:
    yield Input(torch.ones_like(made["past_values"].tensor))


def _unpadded(subject: Subject, made: Inputs) -> Iterator[Input]:
    yield Input(torch.zeros_like(made["past_values"].tensor, dtype=torch.int64))


def _frequency(subject: Subject, made: Inputs) -> Iterator[Input]:
    yield Input(torch.zeros(1, 1, dtype=torch.int64))


def _categories(subject: Subject, made: Inputs) -> Iterator[Input]:
    for count in subject.settings("num_static_categorical_features"):
        yield Input(indices(min(subject.config.cardinality), 1, count))


def _static_features(subject: Subject, made: Inputs) -> Iterator[Input]:
    for count in subject.settings("num_static_real_features"):
        yield Input(noise(1, count))


def _episode(*settings: str) -> Maker:
    def make(subject: Subject, made: Inputs) -> Iterator[Input]:
        yield Input(noise(1, _STEPS, subject.size(*settings)), {0: "batch", 1: "steps"})

    return make


def _timesteps(subject: Subject, made: Inputs) -> Iterator[Input]:
    yield Input(torch.arange(_STEPS)[None] % subject.config.max_ep_len, {0: "batch", 1: "steps"})


MAKERS: dict[str, Maker] = {
    "input_features": _spectrograms,
    "audio_mel": _spectrograms,
    "input_values": waveforms,
    "latents": _latents,
    "input_features_mask": _frame_mask,
    "feature_attention_mask": _frame_mask,
    "audio_mel_mask": _mel_padding,
    "decoder_input_values": _decoded_frames,
    "noise_sequence": _vocoder_noise,
    "past_values": _past_values,
    "past_time_features": _past_time_features,
    "past_observed_mask": _observed,
    "past_values_padding": _unpadded,
    "freq": _frequency,
    "static_categorical_features": _categories,
    "static_real_features": _static_features,
    "future_time_features": _future_time_features,
    "future_values": _future_values,
    "states": _episode("state_dim"),
    "actions": _episode("act_dim"),
    "returns_to_go": _episode(),
    "timesteps": _timesteps,
}
