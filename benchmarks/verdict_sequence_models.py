"""Small attention, recurrent, audio and tabular networks."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional
from verdict_subjects import (
    Input,
    Subject,
    any_of,
    integers,
    lengths,
    normal,
    padded_rows,
    padding_mask,
    sound,
    uniform,
)

_WIDTH, _WORDS = 16, 40


def _heads(features: Tensor) -> Tensor:
    return features.reshape(features.shape[0], features.shape[1], 2, _WIDTH // 2).transpose(1, 2)


class _Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(_WIDTH, _WIDTH) for _ in range(4))

    def forward(self, target: Tensor, source: Tensor, hidden: Tensor | None = None) -> Tensor:
        scores = _heads(self.query(target)) @ _heads(self.key(source)).transpose(2, 3) / (_WIDTH // 2) ** 0.5
        if hidden is not None:
            scores = scores.masked_fill(hidden, -1e4)
        return self.out((scores.softmax(-1) @ _heads(self.value(source))).transpose(1, 2).flatten(2))


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention, self.first, self.second = _Attention(), nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH)
        self.mlp = nn.Sequential(nn.Linear(_WIDTH, 24), nn.GELU(), nn.Linear(24, _WIDTH))

    def forward(self, features: Tensor, hidden: Tensor | None = None) -> Tensor:
        features = self.first(features + self.attention(features, features, hidden))
        return self.second(features + self.mlp(features))


class _Bert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(_WORDS, _WIDTH), nn.Embedding(32, _WIDTH)
        self.layer, self.pool = _Layer(), nn.Linear(_WIDTH, 4)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
        features = self.words(input_ids) + self.places(torch.arange(input_ids.shape[1]))
        features = self.layer(features, attention_mask[:, None, None] == 0)
        return features, self.pool(features[:, 0]).tanh()


class _Gpt(nn.Module):
    """Some words are banned, so their logits are hugely negative."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.layer, self.head = nn.Embedding(_WORDS, _WIDTH), _Layer(), nn.Linear(_WIDTH, _WORDS)
        self.register_buffer("banned", torch.arange(_WORDS) < 3)

    def forward(self, input_ids: Tensor) -> Tensor:
        places = torch.arange(input_ids.shape[1])
        return self.head(self.layer(self.words(input_ids), places > places[:, None])).masked_fill(self.banned, -1e4)


class _CachedDecoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.attention = nn.Embedding(_WORDS, _WIDTH), _Attention()
        self.gate, self.up = nn.Linear(_WIDTH, 8), nn.Linear(_WIDTH, 8)

    def forward(self, token: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
        word = self.words(token)
        present = torch.cat([past, word * torch.rsqrt(word.pow(2).mean(-1, keepdim=True) + 1e-6)], 1)
        features = word + self.attention(word, present)
        return functional.silu(self.gate(features)) * self.up(features), present


class _Vit(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches, self.places = nn.Conv2d(3, _WIDTH, 4, 4), nn.Parameter(torch.zeros(16, _WIDTH))
        self.layer, self.head = _Layer(), nn.Linear(_WIDTH, 10)

    def forward(self, image: Tensor) -> Tensor:
        return self.head(self.layer(self.patches(image).flatten(2).transpose(1, 2) + self.places).mean(1))


class _QueryDetector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention, self.boxes, self.classes = _Attention(), nn.Linear(_WIDTH, 4), nn.Linear(_WIDTH, 3)

    def forward(self, queries: Tensor, memory: Tensor) -> Tensor:
        features = queries + self.attention(queries, memory)
        return torch.cat([640 * self.boxes(features).sigmoid(), self.classes(features).softmax(-1)], -1)


class _SentenceEmbedder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.mix = nn.Embedding(_WORDS, _WIDTH), nn.Linear(_WIDTH, _WIDTH)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        features, mask = self.mix(self.words(input_ids)).tanh(), attention_mask[..., None]
        return functional.normalize((features * mask).sum(1) / mask.sum(1).clamp(min=1), dim=1)


class _CosineMatcher(nn.Module):
    """Padding is rows of zeros, so its epsilon matters on valid inputs."""

    def __init__(self) -> None:
        super().__init__()
        self.project, self.classes = nn.Linear(8, 8, bias=False), nn.Linear(8, 5)

    def forward(self, rows: Tensor) -> Tensor:
        features = self.project(rows)
        return self.classes(features / (features.pow(2).sum(-1, keepdim=True).sqrt() + 1e-6))


class _Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.time, self.inner, self.outer = nn.Linear(8, 12), nn.Linear(6, 12), nn.Linear(12, 6)
        self.register_buffer("rates", torch.logspace(-1, -3, 4))

    def forward(self, sample: Tensor, timestep: Tensor) -> Tensor:
        angles = timestep[:, None] * self.rates
        return self.outer(functional.silu(self.inner(sample) + self.time(torch.cat([angles.sin(), angles.cos()], 1))))


class _LstmTagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.head = nn.Embedding(_WORDS, 8), nn.Linear(16, 5)
        self.lstm = nn.LSTM(8, 8, batch_first=True, bidirectional=True)

    def forward(self, input_ids: Tensor) -> Tensor:
        return self.head(self.lstm(self.words(input_ids))[0]).log_softmax(-1)


class _GruWithLengths(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru, self.head = nn.GRU(6, 8, batch_first=True), nn.Linear(8, 4)

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        is_real = torch.arange(steps.shape[1]) < lengths[:, None]
        return self.head((self.gru(steps)[0] * is_real[..., None]).sum(1) / lengths[:, None].clamp(min=1))


class _PackedLstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(6, 8, batch_first=True), nn.Linear(8, 4)

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        packed, _ = self.lstm(nn.utils.rnn.pack_padded_sequence(steps, lengths, batch_first=True))
        return self.head(nn.utils.rnn.pad_packed_sequence(packed, batch_first=True)[0].sum(1))


class _StreamingCell(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cell, self.head = nn.GRUCell(6, 8), nn.Linear(8, 2)

    def forward(self, frame: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        state = self.cell(frame, state)
        return self.head(state).sigmoid(), state


class _KeywordSpotter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.real, self.imaginary = nn.Conv1d(1, 8, 32, 16, bias=False), nn.Conv1d(1, 8, 32, 16, bias=False)
        self.body = nn.Sequential(nn.BatchNorm1d(8), nn.Conv1d(8, 8, 3, padding=1), nn.ReLU())
        self.head = nn.Linear(8, 6)

    def forward(self, audio: Tensor) -> Tensor:
        power = self.real(audio) ** 2 + self.imaginary(audio) ** 2
        return self.head(self.body((power + 1e-5).log()).mean(2))


class _WaveNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.head = nn.Conv1d(1, 4, 1), nn.Conv1d(4, 1, 1)
        self.layers = nn.ModuleList(nn.Conv1d(4, 8, 2, dilation=dilation) for dilation in (1, 2))

    def forward(self, audio: Tensor) -> Tensor:
        features = self.stem(audio)
        for layer in self.layers:
            both = layer(functional.pad(features, (layer.dilation[0], 0)))
            features = features + both[:, :4].tanh() * both[:, 4:].sigmoid()
        return self.head(features)


class _Separator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encode, self.decode = nn.Conv1d(1, 8, 16, 8, bias=False), nn.ConvTranspose1d(8, 2, 16, 8, bias=False)
        self.mask = nn.Sequential(nn.GroupNorm(1, 8, eps=1e-8), nn.Conv1d(8, 8, 3, padding=1), nn.Sigmoid())

    def forward(self, audio: Tensor) -> Tensor:
        features = self.encode(audio).relu()
        return self.decode(features * self.mask(features))


def _vocoder() -> nn.Module:
    first = nn.Conv1d(6, 8, 5, padding=2), nn.LeakyReLU(0.1), nn.ConvTranspose1d(8, 4, 8, 4, 2), nn.LeakyReLU(0.1)
    return nn.Sequential(nn.BatchNorm1d(6), *first, nn.Conv1d(4, 1, 7, padding=3), nn.Tanh())


class _Tabular(nn.Module):
    """Returns a price beside a rate, and a class as an integer."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 12), nn.BatchNorm1d(12), nn.ELU())
        self.figures, self.classes = nn.Linear(12, 2), nn.Linear(12, 4)
        self.register_buffer("units", torch.tensor([3000, 0.002]))

    def forward(self, row: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = self.body(row)
        logits = self.classes(features)
        return self.figures(features) * self.units, logits, logits.argmax(1)


class _TwoExperts(nn.Module):
    """Exports to an If node. The example takes only one of its branches."""

    def __init__(self) -> None:
        super().__init__()
        self.quiet, self.loud = (nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3)) for _ in range(2))

    def forward(self, row: Tensor) -> Tensor:
        is_loud = row.abs().mean() > 4
        if torch.compiler.is_exporting():
            return torch.cond(is_loud, lambda row: self.loud(row), lambda row: self.quiet(row), (row,))
        return self.loud(row) if is_loud else self.quiet(row)


_BATCH = {"batch": (2, 1, 5)}
_TIME = {"batch": (3, 1), "time": (8, 3, 20)}
_SAMPLES = {"batch": (2, 1), "time": (256, 160, 500)}
_IDS = {"input_ids": Input(("batch", "time"), integers(0, _WORDS))}
_MASKED = {**_IDS, "attention_mask": Input(("batch", "time"), padding_mask)}
_STEPS = {"steps": Input(("batch", "time", 6), normal()), "lengths": Input(("batch",), lengths)}
_AUDIO = {"audio": Input(("batch", 1, "time"), sound)}
_CACHE = {"token": Input(("batch", 1), integers(0, _WORDS)), "past": Input(("batch", "time", _WIDTH), normal())}
_QUERIES = {"queries": Input(("batch", 5, _WIDTH), normal()), "memory": Input(("batch", "time", _WIDTH), normal())}
_NOISY = {"sample": Input(("batch", 6), normal()), "timestep": Input(("batch",), integers(0, 1000))}
_STREAM = {"frame": Input(("batch", 6), normal()), "state": Input(("batch", 8), uniform(-1, 1))}
_QUIET_OR_LOUD = {"row": Input((4, 6), any_of(normal(), normal(0, 8)))}

SEQUENCE_MODELS = (
    Subject("bert", _Bert, _MASKED, _TIME),
    Subject("gpt", _Gpt, _IDS, _TIME, "default"),
    Subject("cached-decoder", _CachedDecoder, _CACHE, _TIME),
    Subject("vit", _Vit, {"image": Input(("batch", 3, 16, 16), normal())}, _BATCH, "default"),
    Subject("query-detector", _QueryDetector, _QUERIES, _TIME),
    Subject("sentence-embedder", _SentenceEmbedder, _MASKED, _TIME, "default"),
    Subject("cosine-matcher", _CosineMatcher, {"rows": Input(("batch", "time", 8), padded_rows)}, _TIME),
    Subject("denoiser", _Denoiser, _NOISY, _BATCH, "default"),
    Subject("lstm-tagger", _LstmTagger, _IDS, _TIME),
    Subject("gru-with-lengths", _GruWithLengths, _STEPS, _TIME),
    Subject("packed-lstm", _PackedLstm, _STEPS, _TIME),
    Subject("streaming-cell", _StreamingCell, _STREAM, _BATCH, example={"state": normal(0, 0)}),
    Subject("keyword-spotter", _KeywordSpotter, _AUDIO, _SAMPLES),
    Subject("wavenet", _WaveNet, _AUDIO, _SAMPLES, "default", channel_axis=1),
    Subject("separator", _Separator, _AUDIO, _SAMPLES, channel_axis=1),
    Subject("vocoder", _vocoder, {"input": Input(("batch", 6, "time"), normal(-4, 2))}, _TIME, channel_axis=1),
    Subject("tabular", _Tabular, {"row": Input(("batch", 6), normal(50, 20))}, {"batch": (8, 4, 16)}),
    Subject("two-experts", _TwoExperts, _QUIET_OR_LOUD, exporter="default", example={"row": normal()}),
)
