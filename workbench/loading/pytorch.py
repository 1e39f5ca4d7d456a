"""Loading a PyTorch model: choosing the loader for its source, and checking that the options apply."""

from __future__ import annotations

import dataclasses
import importlib
import os
import weakref
from pathlib import Path
from typing import Any

import torch

from workbench.errors import LoadError, listing
from workbench.file_kinds import FileKind, kind_of
from workbench.files import split_section
from workbench.findings import Finding, mention
from workbench.loading.addresses import Address
from workbench.models.assemble import assemble
from workbench.models.checkpoints.reader import Checkpoint
from workbench.models.configs import plain_arguments
from workbench.models.model import Model, with_caller
from workbench.models.own_code.fresh_imports import OwnCode
from workbench.models.own_code.staleness import stale_files
from workbench.models.sources.demos import load_demo
from workbench.models.sources.factories import call_factory, load_named_factory, own_code_for
from workbench.models.sources.model_files import load_model_file
from workbench.models.sources.pretrained import load_pretrained
from workbench.models.sources.source import Loaded
from workbench.models.sources.timm_models import load_timm
from workbench.models.sources.torchvision_models import load_torchvision
from workbench.models.state_guard import model_lock, own_code_of
from workbench.options.load import LoadOptions

_UNTRAINED = Finding("load", "The weights are untrained, so the outputs mean nothing.", code="untrained-weights")


def load_pytorch(source: Any, options: LoadOptions) -> Model:
    """Load any source but an ONNX file."""
    own_code = _own_code_for(source, options)
    if own_code is None:
        return _load(source, options, None)
    with model_lock:
        with own_code.active():
            model = _load(source, options, own_code)
        own_code_of[model.module] = weakref.ref(own_code)
    return dataclasses.replace(model, findings=(*own_code.findings, *model.findings))


def _own_code_for(source: Any, options: LoadOptions) -> OwnCode | None:
    """Prepare to import the person's files, for a source that names some: a factory, or a pickled module."""
    kind = _source_kind(source)
    if kind == "factory":
        with model_lock:
            return own_code_for(source.place.rpartition(":")[0])
    if kind == "file" and options.trust and kind_of(Path(source.place)) is FileKind.CHECKPOINT:
        importlib.invalidate_caches()
        return OwnCode([Path(source.place).parent, Path.cwd()], may_borrow=True)
    return None


def _load(source: Any, options: LoadOptions, own_code: OwnCode | None) -> Model:
    weights = options.weights
    untrained = isinstance(weights, str) and weights.strip().lower() == "random"
    loaded = _load_module(source, options, untrained, own_code)
    loaded = dataclasses.replace(loaded, findings=(*_stale_code(source, loaded), *loaded.findings))
    if untrained:
        loaded = dataclasses.replace(loaded, findings=(*loaded.findings, _UNTRAINED))
        options = dataclasses.replace(options, weights=None)
    elif weights is None and _source_kind(source) == "factory":
        message = f"The weights are as the factory made them. To load others, give {mention('weights')} a checkpoint."
        finding = Finding("load", message, code="untrained-weights")
        loaded = dataclasses.replace(loaded, findings=(*loaded.findings, finding))
    return with_caller(assemble(loaded, options), files=_files_read(source, options))


def _stale_code(source: Any, loaded: Loaded) -> list[Finding]:
    """Report code of the model's that was imported before its file changed, and that can't be imported afresh."""
    files = stale_files([source, *{type(part) for part in loaded.module.modules()}])
    if not files:
        return []
    message = f"The model runs the code that was imported earlier, and not what is in {listing(map(str, files))} now."
    fix = "Name your code as text, as in 'net.py:Net', to load it from disk; or restart the kernel."
    return [Finding("load", message, fix=fix, code="stale-code")]


def _files_read(source: Any, options: LoadOptions) -> dict[Path, str]:
    """List the files that an export could be mistaken for. Code and configs are told from it by their kind."""
    files = {}
    if _source_kind(source) == "file":
        files[Path(source.place)] = "the file that this model was loaded from"
    if isinstance(options.weights, str | os.PathLike):
        files[split_section(options.weights)[0]] = "the checkpoint that this model's weights were loaded from"
    return files


def _source_kind(source: Any) -> str:
    """Return the kind of an `Address`, or else ``module`` or ``callable``. Anything else raises LoadError."""
    if isinstance(source, Address):
        return source.kind
    if isinstance(source, torch.nn.Module):
        return "module"
    if callable(source):
        return "callable"
    hint = f"; name the model's code, and pass this as {mention('weights')}" if isinstance(source, dict) else ""
    hint = "; pass its .graph" if hasattr(source, "graph") else hint
    raise LoadError(f"A {type(source).__name__} is not a model{hint}.", code="wrong-argument-type")


def _check_options_apply(kind: str, options: LoadOptions, untrained: bool) -> None:
    if options.subfolder is not None and kind not in ("hf", "folder"):
        raise LoadError("subfolder is for hf: models and from_pretrained folders.", code="inapplicable-option")
    is_constructed_already = kind in ("module", "demo", "file")
    if is_constructed_already and options.config is not None:
        raise LoadError("config is for sources that construct a model.", code="inapplicable-option")
    if is_constructed_already and untrained:
        message = f"{mention('weights', 'random')} is for sources that construct a model."
        raise LoadError(message, code="inapplicable-option")


def _load_module(source: Any, options: LoadOptions, untrained: bool, own_code: OwnCode | None) -> Loaded:
    kind = _source_kind(source)
    _check_options_apply(kind, options, untrained)
    config = options.config
    checkpoint = None
    if isinstance(options.weights, str | os.PathLike) and not untrained:
        checkpoint = Checkpoint(split_section(options.weights)[0], options.trust)
        kind_of(checkpoint.path)  # a wrong path is refused before a slow download
    pretrained = options.weights is None
    if kind == "module":
        return Loaded(source, type(source).__name__)
    if kind == "callable":
        return call_factory(source, getattr(source, "__name__", "The factory"), config, checkpoint)
    if kind == "factory" and own_code:
        place, _, attribute = source.place.rpartition(":")
        return load_named_factory(place, attribute, own_code, config, checkpoint)
    if kind == "demo":
        return load_demo(source.place)
    if kind == "file":
        return load_model_file(Path(source.place), kind_of(Path(source.place)), trust=options.trust)
    if kind in ("timm", "torchvision"):
        loader = load_timm if kind == "timm" else load_torchvision
        return loader(source.place, pretrained=pretrained, config=plain_arguments(config))
    place = Path(source.place) if kind == "folder" else source.place
    return load_pretrained(
        place, subfolder=options.subfolder, pretrained=pretrained, trust=options.trust, config=plain_arguments(config)
    )
