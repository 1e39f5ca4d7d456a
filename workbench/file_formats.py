"""Reading the JSON files that the workbench writes. Each names its format and its version."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import pydantic

from workbench.errors import LoadError

Stored = TypeVar("Stored", bound=pydantic.BaseModel)
PairsHook = Callable[[list[tuple[str, Any]]], Any]


@dataclass(frozen=True)
class FileFormat:
    """One kind of file.

    Attributes:
        name: The value of its key ``format``.
        version: The newest version, which is the one that is written.
        noun: What to call such a file in a message.
    """

    name: str
    version: int
    noun: str

    def read(self, data: bytes, schema: type[Stored], file: str, *, pairs_hook: PairsHook | None = None) -> Stored:
        """Parse and check the content of a file, or raise LoadError. ``file`` is its name, for messages."""
        content = self._parse(data, file, pairs_hook)
        head = content if isinstance(content, dict) else {}
        version = head.get("version")
        is_newer = isinstance(version, int) and version > self.version
        if is_newer and head.get("format", self.name) == self.name:
            message = f"{file} is of version {version}, which needs a newer onnx-workbench."
            raise LoadError(message, code="newer-version")
        if head.get("format") != self.name:
            raise LoadError(f'{file} is no {self.noun}: it lacks "format": "{self.name}".', code="wrong-file-kind")
        try:
            return schema.model_validate(content)
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"]))
            raise LoadError(f"{file} is damaged at {place}: {problem['msg']}.", code="damaged-file") from error

    def _parse(self, data: bytes, file: str, pairs_hook: PairsHook | None) -> Any:
        try:
            return json.loads(data, object_pairs_hook=pairs_hook)
        except RecursionError as error:
            raise LoadError(f"{file} is nested too deeply to be read.", code="past-limit") from error
        except ValueError as error:
            raise LoadError(f"{file} is damaged, and can't be read as JSON: {error}.", code="damaged-file") from error
