"""What a model's library makes its inputs with, from pictures, sounds and text."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from workbench.inputs.images import Preparation

_METADATA_KEY = "onnx-workbench.processor.1"  # of an ONNX model; its value is a model's name on the hub
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


@dataclass(frozen=True)
class Processor:
    """The ``source`` that transformers has a model's tokenizer and the like in, and how to ``prepare_image``."""

    source: str = ""
    prepare_image: Preparation | None = None

    def as_metadata(self) -> dict[str, str]:
        """Return the entries for an ONNX model's metadata. The name of a folder stays private."""
        is_on_hub = _HUB_NAME.fullmatch(self.source) and not Path(self.source).exists()
        return {_METADATA_KEY: self.source} if is_on_hub else {}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Processor | None:
        """Read the name that an ONNX model carries."""
        name = metadata.get(_METADATA_KEY, "")
        return cls(name) if _HUB_NAME.fullmatch(name) else None
