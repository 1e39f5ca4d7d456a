"""Which of the PyTorch sources is meant."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

import torch

from workbench.errors import LoadError
from workbench.file_kinds import kind_of
from workbench.files import split_section
from workbench.findings import Finding, mention
from workbench.loading.addresses import Address
from workbench.models.assemble import assemble
from workbench.models.checkpoints.reader import Checkpoint
from workbench.models.configs import plain_arguments
from workbench.models.model import Model
from workbench.models.sources.demos import load_demo
from workbench.models.sources.factories import call_factory, load_named_factory
from workbench.models.sources.model_files import load_model_file
from workbench.models.sources.pretrained import load_pretrained
from workbench.models.sources.source import Loaded
from workbench.models.sources.timm_models import load_timm
from workbench.models.sources.torchvision_models import load_torchvision
from workbench.options.load import LoadOptions

_UNTRAINED = Finding("load", "The weights are untrained, so the outputs mean nothing.", code="untrained-weights")


def load_pytorch(source: Any, options: LoadOptions) -> Model:
    """Load any source but an ONNX file."""
    weights = options.weights
    untrained = isinstance(weights, str) and weights.strip().lower() == "random"
    loaded = _fetch(source, options, untrained)
    is_new = isinstance(source, Address) and source.kind == "factory"
    if untrained or (is_new and weights is None):
        remark = (
            _UNTRAINED
            if untrained
            else Finding(
                "load",
                f"No {mention('weights')} was given, so they are as the factory made them.",
                code="untrained-weights",
            )
        )
        loaded = dataclasses.replace(loaded, findings=(*loaded.findings, remark))
    return assemble(loaded, dataclasses.replace(options, weights=None) if untrained else options)


def _fetch(source: Any, options: LoadOptions, untrained: bool) -> Loaded:
    weights, config, subfolder, trust = options.weights, options.config, options.subfolder, options.trust
    kind = (
        source.kind if isinstance(source, Address) else "module" if isinstance(source, torch.nn.Module) else "callable"
    )
    if kind == "callable" and not callable(source):
        hint = f"; name the model's code, and pass this as {mention('weights')}" if isinstance(source, dict) else ""
        raise LoadError(f"A {type(source).__name__} is not a model{hint}.", code="wrong-argument-type")
    _refuse_unless(kind in ("hf", "folder"), subfolder, "subfolder is for hf: models and from_pretrained folders.")
    _refuse_unless(kind not in ("module", "demo", "file"), config, "config is for sources that construct a model.")
    _refuse_unless(
        kind not in ("module", "demo", "file"),
        untrained or None,
        f"{mention('weights', 'random')} is for sources that construct a model.",
    )
    checkpoint = (
        Checkpoint(split_section(weights)[0], trust)
        if isinstance(weights, str | os.PathLike) and not untrained
        else None
    )
    if checkpoint:
        kind_of(checkpoint.path)  # a wrong path is refused before a slow download
    pretrained = weights is None
    if kind == "module":
        return Loaded(source, type(source).__name__)
    if kind == "callable":
        return call_factory(source, getattr(source, "__name__", "The factory"), config, checkpoint)
    if kind == "factory":
        place, _, attribute = source.place.rpartition(":")
        return load_named_factory(place, attribute, config, checkpoint)
    if kind == "demo":
        return load_demo(source.place)
    if kind == "file":
        return load_model_file(Path(source.place), kind_of(Path(source.place)), trust=trust)
    if kind in ("timm", "torchvision"):
        loader = load_timm if kind == "timm" else load_torchvision
        return loader(source.place, pretrained=pretrained, config=plain_arguments(config))
    place = Path(source.place) if kind == "folder" else source.place
    return load_pretrained(
        place, subfolder=subfolder, pretrained=pretrained, trust=trust, config=plain_arguments(config)
    )


def _refuse_unless(applies: bool, option: object, message: str) -> None:
    if option is not None and not applies:
        raise LoadError(message, code="inapplicable-option")
