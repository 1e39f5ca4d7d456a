"""The one rule on which files may be replaced: only an earlier output of the same kind, unless told to overwrite."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from workbench.errors import InputError, listing
from workbench.findings import Finding, mention
from workbench.saving.journal import stamp_of

# Why the file that is there must stay, as the rest of a sentence that begins with its name; or None if it may go.
Objection = Callable[[Path], str | None]


@dataclass(frozen=True)
class Output:
    """A file that a call is going to write.

    Attributes:
        path: Where it goes.
        objection: Examines the file that is there already, if it has any content.
        sources: Files that the call's model came from, and what each is, such as "the checkpoint".
    """

    path: Path
    objection: Objection
    sources: Mapping[Path, str] = field(default_factory=dict)

    def reason_to_keep(self) -> str | None:
        """Say why the file that is there must not be replaced."""
        for source, role in self.sources.items():
            if source.exists() and self.path.samefile(source):
                return f"is {role}"
        try:
            return self.objection(self.path)
        except OSError as error:
            return f"is there already, and can't be read ({error.strerror})"


class OwnFiles:
    """The files that one widget has written. Inside `only`, no other file is replaced, whatever its kind."""

    def __init__(self) -> None:
        self._stamps: dict[Path, object] = {}

    @contextlib.contextmanager
    def only(self) -> Iterator[None]:
        """Refuse to replace other files in the block, and remember those that it writes."""
        token = _own_files.set(self)
        try:
            yield
        finally:
            _own_files.reset(token)

    def add(self, path: Path) -> None:
        """Remember a file as it is now."""
        self._stamps[path.resolve()] = stamp_of(path)

    def may_write(self, path: Path) -> bool:
        """Return whether a name is free, or that of an own file which nobody has changed since."""
        return stamp_of(path) in (None, self._stamps.get(path.resolve()))


_own_files: ContextVar[OwnFiles | None] = ContextVar("own_files", default=None)


def own_files() -> OwnFiles | None:
    """Return the files of the widget that this code runs for, if it runs for one."""
    return _own_files.get()


def check_outputs(outputs: Sequence[Output], *, overwrite: bool) -> None:
    """Raise InputError, with a finding for each file that must not be replaced."""
    for output in outputs:
        _check_name(output.path)
    for path, times in Counter(output.path for output in outputs).items():
        if times > 1:
            raise InputError(f"{path} is the name of two results; give each its own.", code="bad-output-path")
    if overwrite:
        return
    existing = [output for output in outputs if os.path.isfile(output.path) and output.path.stat().st_size]  # noqa: PTH113
    reasons = {output.path: output.reason_to_keep() for output in existing}
    messages = [f"{path} {reason}." for path, reason in reasons.items() if reason]
    own = own_files()
    others = [str(path) for path, reason in reasons.items() if own and not reason and not own.may_write(path)]
    if others:
        messages.append(f"{listing(others)} {'is' if len(others) == 1 else 'are'} there already.")
    if messages:
        raise refusal(messages)


def refusal(messages: Iterable[str]) -> InputError:
    """Make the error for files that only ``overwrite`` replaces."""
    *first, last = messages
    fix = f"Nothing was replaced. Choose another name, or allow it with {mention('overwrite', True)}."
    return InputError(*first, Finding("input", last, fix=fix, code="would-overwrite"), code="would-overwrite")


def unless(is_own_kind: Callable[[Path], bool], kind: str) -> Objection:
    """Make the objection to any file that is not of one kind, such as "a recipe"."""
    return lambda path: None if is_own_kind(path) else f"is there already, and is not {kind}"


def written_with(output: Output, partners: Sequence[Output], role: str) -> Output:
    """Guard a file that the caller didn't name, and that anyone could have made: it is ours only beside a partner."""

    def objection(path: Path) -> str | None:
        is_ours = any(partner.path.is_file() and not partner.objection(partner.path) for partner in partners)
        return output.objection(path) or (None if is_ours else f"is there already, and is not {role}")

    return dataclasses.replace(output, objection=objection)


def _check_name(path: Path) -> None:
    if path == Path():
        raise InputError("Give the name of a file.", code="bad-output-path")
    if os.path.isdir(path):  # noqa: PTH112 (Path raises on a long name)
        raise InputError(f"{path} is a folder; give the name of a file.", code="bad-output-path")
    if os.path.exists(path) and not path.is_file():  # noqa: PTH110
        raise InputError(f"{path} is a device or a pipe; give the name of a file.", code="bad-output-path")
