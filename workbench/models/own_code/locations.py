"""Telling the person's own files from installed libraries."""

from __future__ import annotations

import functools
import importlib.metadata
import json
import sysconfig
import urllib.parse
import urllib.request
from pathlib import Path

from workbench.logs import ignoring

# Our own code holds on to these, so a second copy would not work, even of a checkout that the person edits.
NEVER_RELOADED = frozenset(
    {"__main__", "__mp_main__", "workbench", "workbench_widgets"}
    | {"torch", "torchvision", "transformers", "diffusers", "timm", "numpy", "onnx", "onnx_ir", "onnxscript"}
)
_LIBRARY_FOLDERS = frozenset({"site-packages", "dist-packages"})


@functools.cache
def is_installed(path: Path) -> bool:
    """Return whether a file or folder is a part of Python, or lies among packages that were installed as copies."""
    return bool(_LIBRARY_FOLDERS.intersection(path.parts)) or path.is_relative_to(sysconfig.get_path("stdlib"))


@functools.cache
def is_own_folder(folder: Path, roots: tuple[Path, ...]) -> bool:
    """Return whether the modules in a folder are the person's own, for a model whose code starts in ``roots``.

    A project that is installed with ``pip install -e`` counts as a library, unless the model's code is in it.
    """
    if is_installed(folder):
        return False
    if folder in roots:
        return True
    if ".cache" in folder.parts or any(folder.glob("*.dist-info")):  # the hubs' code, or pip install --target
        return False
    projects = [project for project in _editable_projects() if folder.is_relative_to(project)]
    return all(any(root.is_relative_to(project) for root in roots) for project in projects)


@functools.cache
def _editable_projects() -> list[Path]:
    projects = []
    for distribution in importlib.metadata.distributions():
        with ignoring(ValueError, KeyError, outcome="A package with a damaged record is not taken to be editable."):
            origin = json.loads(distribution.read_text("direct_url.json") or "{}")
            if origin.get("dir_info", {}).get("editable"):
                projects.append(Path(urllib.request.url2pathname(urllib.parse.urlparse(origin["url"]).path)))
    return projects
