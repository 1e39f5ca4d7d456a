"""Netron's source files, read from the installed package and packed for the browser."""

from __future__ import annotations

import functools
import gzip
import importlib.metadata
import json
from pathlib import Path

from ..markup import STATIC

_DISTRIBUTION = importlib.metadata.distribution("netron")
_ROOT = Path(str(_DISTRIBUTION.locate_file("netron")))
VERSION = _DISTRIBUTION.version

# What it takes to draw ONNX. The frame asks for any other module when it needs one.
_MODULES = "view base grapher dagre worker zip onnx onnx-proto protobuf text json flatbuffers"
_OWN_FILES = (
    "netron-loader.js",
    "netron-host.js",
    "netron-viewer.js",
    "netron-blocks.js",
    "netron-viewport.js",
    "NETRON-LICENSE.txt",
)


@functools.cache
def bundle() -> bytes:
    """Pack the files that the frame starts with, as gzipped JSON."""
    names = ["index.html", "grapher.css", *(f"{module}.js" for module in _MODULES.split())]
    files = {name: (_ROOT / name).read_text("utf-8") for name in names}
    files |= {name: (STATIC / name).read_text("utf-8") for name in _OWN_FILES}
    operators = json.loads((_ROOT / "onnx-metadata.json").read_bytes())
    for operator in operators:
        operator.pop("examples", None)  # most of the file
    files["onnx-metadata.json"] = json.dumps(operators, separators=(",", ":"))
    return gzip.compress(json.dumps(files).encode(), compresslevel=2)


def single_file(name: str) -> bytes | None:
    """Pack one more of Netron's modules. Any other name gives None."""
    path = next((path for path in _ROOT.glob("*.js") if path.name == name), None)
    return gzip.compress(path.read_bytes(), compresslevel=6) if path else None
