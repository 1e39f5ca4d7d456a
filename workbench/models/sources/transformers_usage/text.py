"""Tokens, and the inputs that go with them."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from workbench.models.sources.source import indices, noise
from workbench.models.sources.transformers_usage.subject import Input, Inputs, Maker, Subject, mask_for

_TOKENS = 16
_DECODED_TOKENS = 4
_USUAL_VOCABULARY = 100
_SEQUENCE = {0: "batch", 1: "sequence"}


def _vocabulary(subject: Subject, *parts: str) -> int:
    return int(subject.setting("vocab_size", *parts) or min(subject.settings("vocab_size"), default=_USUAL_VOCABULARY))


def _tokens(subject: Subject, made: Inputs) -> Iterator[Input]:
    length = min(_TOKENS, max(2, (subject.setting("max_position_embeddings", "text_config") or 1024) // 2))
    classes = (type(subject.module).__name__, *(subject.config.architectures or ()))
    choices = (2,) if any(name.endswith("MultipleChoice") for name in classes) else ()
    vocabulary = _vocabulary(subject, "text_config", "encoder")
    ids = indices(vocabulary, 1, *choices, length)
    # Some heads read the state at the end-of-text token, and fail without one.
    end = subject.setting("eos_token_id", "text_config")
    if isinstance(end, int) and 0 <= end < vocabulary:
        ids[..., -1] = end
    yield Input(ids, {0: "batch", ids.ndim - 1: "sequence"})
    for block in subject.settings("block_size", "local_attn_chunk_length"):  # block attention takes whole blocks
        yield Input(indices(vocabulary, 1, block))
    for codebooks in subject.settings("num_codebooks", "num_channels"):  # the tokens of sound
        yield Input(indices(vocabulary, 1, length, codebooks), _SEQUENCE)


def _decoder_tokens(subject: Subject, made: Inputs) -> Iterator[Input]:
    vocabulary = _vocabulary(subject, "decoder", "decoder_config", "text_config")
    yield Input(indices(vocabulary, 1, _DECODED_TOKENS), {0: "batch", 1: "decoded"})
    for codebooks in subject.settings("num_codebooks"):
        yield Input(indices(min(subject.settings("vocab_size")), codebooks, _DECODED_TOKENS), {1: "decoded"})
    for channels in subject.settings("num_channels"):
        yield Input(indices(vocabulary, 1, _DECODED_TOKENS, channels), {0: "batch", 1: "decoded"})


def _other_tokens(subject: Subject, made: Inputs) -> Iterator[Input]:
    yield Input(indices(min(subject.settings("vocab_size"), default=_USUAL_VOCABULARY), 1, _TOKENS // 2))


def _task_tokens(subject: Subject, made: Inputs) -> Iterator[Input]:
    yield Input(indices(_USUAL_VOCABULARY, 1, subject.config.task_seq_len))


def _segments(subject: Subject, made: Inputs) -> Iterator[Input]:
    if "input_ids" in made and (subject.setting("type_vocab_size") or 0) > 1:
        ids, axes = made["input_ids"]
        length = ids.shape[-1]
        yield Input((torch.arange(length) >= length // 2).long().expand_as(ids).clone(), axes)


def _boxes(subject: Subject, made: Inputs) -> Iterator[Input]:
    """Make a box for each token: left, top, right and bottom."""
    corners = indices(100, *made["input_ids"].tensor.shape, 2)
    boxes = torch.cat([corners, corners + 10], -1)
    yield Input(boxes, _SEQUENCE)
    yield Input(boxes / 1000, _SEQUENCE)


def _first_choice(subject: Subject, made: Inputs) -> Iterator[Input]:
    yield Input(torch.zeros(1, dtype=torch.int64))


def _embeddings(*settings: str, axes: dict[int, str] | None = None) -> Maker:
    def make(subject: Subject, made: Inputs) -> Iterator[Input]:
        for width in subject.settings(*settings):
            yield Input(noise(1, _TOKENS, width), axes or _SEQUENCE)

    return make


_REGIONS = {0: "batch", 1: "regions"}
MAKERS: dict[str, Maker] = {
    "input_ids": _tokens,
    "token_type_ids": _segments,
    "decoder_input_ids": _decoder_tokens,
    "qformer_input_ids": _other_tokens,
    "qformer_attention_mask": mask_for("qformer_input_ids"),
    "task_inputs": _task_tokens,
    "bbox": _boxes,
    "lang_ids": _first_choice,
    "dataset_index": _first_choice,
    "visual_feats": _embeddings("visual_feat_dim", axes=_REGIONS),
    "visual_pos": _embeddings("visual_pos_dim", axes=_REGIONS),
    "visual_embeds": _embeddings("visual_embedding_dim", axes=_REGIONS),
    "query_embeds": _embeddings("hidden_size"),
    "inputs_embeds": _embeddings("input_size", "hidden_size", "d_model"),
    "encoder_hidden_states": _embeddings("encoder_hidden_size", "hidden_size", axes={0: "batch", 1: "encoded"}),
    "inputs": _embeddings("d_model"),
}
