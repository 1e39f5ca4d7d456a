"""Reading the JSON files that the workbench writes. Each names its format and its version."""

from __future__ import annotations

import codecs
import dataclasses
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic

from workbench.errors import LoadError
from workbench.findings import Finding
from workbench.logs import log_ignored
from workbench.source_lines import SourceLine

Stored = TypeVar("Stored", bound=pydantic.BaseModel)
PairsHook = Callable[[list[tuple[str, Any]]], Any]

_OPENING_BYTES = 1024


class _FindingFields(pydantic.BaseModel, from_attributes=True, defer_build=True):
    """A finding as a record holds it. Records from before findings had codes lack ``code``."""

    stage: str
    message: str
    node: str | None = None
    module: str | None = None
    source: SourceLine | None = None
    fix: str | None = None
    details: str = ""
    op_type: str | None = None
    code: str | None = None


def _read_finding(given: Any) -> Finding:
    if isinstance(given, Finding):
        return given
    stored = _FindingFields.model_validate(given)
    return Finding(**{name: value for name, value in stored if value is not None})


def _write_finding(finding: Finding) -> dict[str, Any]:
    stored = _FindingFields.model_validate(finding)
    if finding.source:  # its folders would reveal paths on the user's machine
        stored.source = dataclasses.replace(finding.source, file=Path(finding.source.file).name)
    return stored.model_dump(mode="json", exclude={"code"} if finding.code == "other" else None)


StoredFinding = Annotated[Finding, pydantic.PlainValidator(_read_finding), pydantic.PlainSerializer(_write_finding)]


class _Anything(pydantic.BaseModel, defer_build=True):
    pass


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

    def objection(self, path: Path) -> str | None:
        """Say why a file must not be replaced by one of this format. A damaged one of the same format may be."""
        with path.open("rb") as file:
            is_object = file.read(_OPENING_BYTES).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
        return self.objection_to(path.read_bytes() if is_object else b"")

    def objection_to(self, data: bytes) -> str | None:
        """Do the same for a file's content."""
        if not self.is_named_in(data):
            return f"is there already, and is no {self.noun}"
        return "was written by a newer onnx-workbench" if self.is_newer(data) else None

    def is_named_in(self, data: bytes) -> bool:
        """Return whether JSON text, which may be damaged, says that it is of this format."""
        return re.search(rb'"format"\s*:\s*"%b"' % self.name.encode(), data) is not None

    def is_newer(self, data: bytes) -> bool:
        """Return whether JSON text is of a later version than this code can read."""
        try:
            self.read(data, _Anything, self.noun)
        except LoadError as error:
            log_ignored("Only the file's version matters here.")
            return error.findings[0].code == "newer-version"
        return False

    def _parse(self, data: bytes, file: str, pairs_hook: PairsHook | None) -> Any:
        try:
            return json.loads(data, object_pairs_hook=pairs_hook)
        except RecursionError as error:
            raise LoadError(f"{file} is nested too deeply to be read.", code="past-limit") from error
        except ValueError as error:
            raise LoadError(f"{file} is damaged, and can't be read as JSON: {error}.", code="damaged-file") from error
