"""Where a session's model came from, and whether those files have changed since."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.files import split_section
from workbench.graphs.graph import Graph
from workbench.loading.addresses import parse_address
from workbench.logs import ignoring
from workbench.options.definition import options_of
from workbench.options.load import LoadOptions
from workbench.saving.journal import stamp_of

if TYPE_CHECKING:
    from workbench.models.model import Model


@dataclass(frozen=True)
class Origin:
    """The ``source`` that `load` was given, and the ``stamps`` that its files had then."""

    source: Any
    stamps: Mapping[Path, object] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Any, options: Mapping[str, Any], loaded: Model | Graph) -> Origin:
        """Note the files of a load that has just ended."""
        files = [*_source_files(source), *_code_files(loaded), *_option_files(options)]
        return cls(source, {file.absolute(): stamp_of(file) for file in files})

    def changed_files(self) -> list[Path]:
        """List the files that have been written or removed since."""
        return [file for file, stamp in self.stamps.items() if stamp_of(file) != stamp]


def _source_files(source: Any) -> list[Path]:
    address = parse_address(source) if isinstance(source, str | os.PathLike) else None
    if address is None or address.kind not in ("file", "folder"):
        return []
    place = Path(address.place)
    files = place.iterdir() if address.kind == "folder" else (place, place.with_name(f"{place.name}.data"))
    return list(filter(Path.is_file, files))


def _code_files(loaded: Model | Graph) -> list[Path]:
    if isinstance(loaded, Graph):
        return []
    from workbench.models.state_guard import own_code_for_module  # torch is slow to import

    own_code = own_code_for_module(loaded.module)
    return list(map(Path, own_code.sources)) if own_code else []


def _option_files(options: Mapping[str, Any]) -> Iterator[Path]:
    for name in (name for name, option in options_of(LoadOptions).items() if option.is_path):
        for text in _texts_in(options.get(name)):
            with ignoring(OSError, ValueError, outcome=f"This part of {name} names no file."):
                file, _ = split_section(text)
                if file.is_file():
                    yield file


def _texts_in(value: Any) -> list[str]:
    """List what may be a path in an option's value: each text as a whole, and its parts as in ``x=a.npy; y=b.npy``."""
    if isinstance(value, str | os.PathLike):
        text = str(os.fspath(value))
        return [text, *re.split(r"[=;,\n]", text)]
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return [text for item in items if isinstance(item, str | os.PathLike) for text in _texts_in(item)]
