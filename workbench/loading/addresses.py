"""Working out what kind of source a piece of text names."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from workbench.errors import LoadError
from workbench.files import StrPath
from workbench.inputs.parsing import unquoted

_PREFIXES = ("demo", "hf", "timm", "torchvision")
_FACTORY = re.compile(r"(.+\.py|[A-Za-z_][\w.]+):[A-Za-z_][\w.]*", re.IGNORECASE)
_HUB_PAGE = re.compile(
    r"https?://(?:huggingface\.co|hf\.co)/([\w.-]+/[\w.-]+)(?:/(?:blob|resolve)/main(/[^?#]+\.onnx))?"
)
_HUB_ONNX = re.compile(r"[^/]+/[^/]+/.+\.onnx", re.IGNORECASE)


@dataclass(frozen=True)
class Address:
    """A source's kind (a prefix, ``hf-onnx``, ``factory``, ``folder`` or ``file``), and the rest of its name."""

    kind: str
    place: str


def parse_address(source: StrPath) -> Address:
    """Work out what a source is. A file or folder that exists takes precedence over any other meaning."""
    text = unquoted(source) if isinstance(source, str) else os.fspath(source)
    if not text:
        raise LoadError("No model is named; try demo:classifier.", code="missing-argument")
    path = os.path.expanduser(text)  # noqa: PTH111 (Path raises on an unknown user)
    if not os.path.exists(path):  # noqa: PTH110 (Path raises on a long text)
        prefix, colon, name = text.partition(":")
        prefix, name = prefix.strip().lower(), name.strip()
        if colon and prefix in _PREFIXES:
            return Address("hf-onnx" if prefix == "hf" and _HUB_ONNX.fullmatch(name) else prefix, name)
        if "://" in text:
            page = _HUB_PAGE.match(text)
            advice = f"write hf:{page[1]}{page[2] or ''}" if page else "download the file first"
            raise LoadError(f"A model can't be loaded from a URL; {advice}.", code="unsupported-source")
        if _FACTORY.fullmatch(text):
            return Address("factory", text)
    return Address("folder" if os.path.isdir(path) else "file", str(Path(path).absolute()))  # noqa: PTH112
