"""The field that names a file to save, and the question that comes before any file is replaced."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench.files import as_path
from workbench.findings import mentions_of
from workbench.logs import ignoring
from workbench.saving.rule import OwnFiles

from .activity import Activity, Report
from .controls import path_box, row, set_visible
from .desk import Desk
from .markup import render, saved

FileNames = Callable[[Path], Sequence[Path]]


class ReplaceQuestion(ui.VBox):
    """Says which files are in the way, and offers to replace them."""

    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._has_asked = False
        self._text = ui.HTML()
        self._replace: Callable[[], None] | None = None
        super().__init__()
        self.dismiss()

    def ask(self, findings: Sequence[wb.Finding], replace: Callable[[], None]) -> None:
        """Show the library's reasons, and call ``replace`` if the person agrees."""
        if not self._has_asked:  # most fields never do
            self._has_asked = True
            agree = self._activity.button("Replace", self._agree)
            agree.button_style = "warning"
            self.children = [self._text, row(agree, self._activity.button("Don't replace", self.dismiss))]
        self._replace = replace
        reasons = " ".join(finding.message for finding in findings)
        self._text.value = render("banner", "inconclusive", "Replace?", f"{reasons} Nothing has been replaced yet.")
        set_visible(self, True)

    def dismiss(self) -> None:
        """Withdraw the question."""
        self._replace = None
        self._text.value = ""
        set_visible(self, False)

    def _agree(self) -> None:
        replace = self._replace
        self.dismiss()
        if replace:
            replace()


def may_be_overruled(findings: Sequence[wb.Finding]) -> bool:
    """Return whether a refusal is one that ``overwrite=True`` ends."""
    return any(option.name == "overwrite" for finding in findings for option in mentions_of(finding))


class Destination:
    """A field that offers a free name, and saves there. It replaces only its own files without asking.

    Args:
        label: The field's label.
        default: The name to offer. While it is taken, a number is added.
        activity: Runs the saves.
        names: Lists all the files that a save to some path writes.
        width: The field's width.
        shows_names: False if the panel names the `files` itself.

    Attributes:
        field: The text field.
        notes: What belongs below it: the names that will be written, and the question.
    """

    def __init__(
        self,
        label: str,
        default: str,
        activity: Activity,
        names: FileNames | None = None,
        *,
        width: str = "260px",
        shows_names: bool = True,
    ) -> None:
        self._default = self._offered = default
        self._activity = activity
        self._names = names or (lambda path: [path])
        self._own = OwnFiles()
        self._hint = ui.HTML()
        self._question = ReplaceQuestion(activity)
        self.field = path_box(label, default, width=width)
        self.field.observe(lambda _: self._on_typing(), "value")
        self.notes = ui.VBox([self._hint, self._question] if shows_names else [self._question])

    @property
    def path(self) -> str:
        """What the field says."""
        return str(self.field.value).strip()

    @property
    def files(self) -> Sequence[Path]:
        """The files that a save would write now."""
        return self._files_for(self.path)

    @property
    def path_to_read(self) -> str:
        """The same, or if that is a free name which was offered, the last name before it that is taken."""
        taken = list(itertools.takewhile(lambda name: name != self._offered, self._numbered_names()))
        existing = [name for name in taken if Path(name).exists()]
        is_free_offer = self.path == self._offered and not Path(self.path).exists()
        return existing[-1] if is_free_offer and existing else self.path

    def reset(self, default: str | None = None) -> None:
        """Start again for another model, whose files are not to replace the last one's; or for another format."""
        self._own = OwnFiles()
        self._question.dismiss()
        if default:
            self.field.value = self._default = self._offered = default

    def adopt(self, path: Path) -> None:
        """Name a place whose files the session has written or come from, so that they count as this field's own."""
        self.field.value = self._offered = str(path)
        for file in filter(Path.exists, self.files):
            self._own.add(file)

    def refresh(self) -> None:
        """Offer a name that is free, unless the person has typed one, and show what a save would write."""
        if self.path == self._offered and not self._is_free(self._offered):
            self._offered = next(filter(self._is_free, self._numbered_names()))
            self.field.value = self._offered
        self._show_names()

    def save(self, label: str, write: Callable[..., Any], then: Report | None = None) -> None:
        """Run ``write(path)`` as a job, with ``overwrite=True`` once that is agreed. ``then`` gets its result."""
        if not self.path:
            raise wb.InputError(f"Fill in the field “{self.field.description}”.", code="missing-argument")
        self._question.dismiss()
        self._start(label, self.path, write, then, overwrite=False)

    def _start(self, label: str, path: str, write: Callable[..., Any], then: Report | None, *, overwrite: bool) -> None:
        own = self._own

        def work() -> str | None:
            try:
                with own.only():
                    result = write(path, overwrite=True) if overwrite else write(path)
            except wb.InputError as error:
                if not may_be_overruled(error.findings):
                    raise
                self._question.ask(error.findings, lambda: self._start(label, path, write, then, overwrite=True))
                return None
            return then(result) if then else None

        self._activity.run(label, work, lambda report: report, variant=(path, overwrite))

    def _numbered_names(self) -> Iterator[str]:
        default = Path(self._default)
        yield self._default
        for number in itertools.count(2):
            yield f"{default.stem}-{number}{default.suffix}"

    def _is_free(self, name: str) -> bool:
        return all(map(self._own.may_write, self._files_for(name)))

    def _files_for(self, name: str) -> Sequence[Path]:
        with ignoring(wb.WorkbenchError, ValueError, outcome="Saving will say what is wrong."):
            return self._names(as_path(name)) if name else []
        return []

    def _on_typing(self) -> None:
        self._question.dismiss()
        self._show_names()

    def _show_names(self) -> None:
        files = list(map(str, self.files))
        is_obvious = files in ([], [self.path])
        self._hint.value = "" if is_obvious else render("hint", f"Writes {', '.join(files)}.")


class SaveRow(ui.VBox):
    """A `Destination` and its button, with the progress and the result below them.

    Attributes:
        destination: The field.
    """

    def __init__(
        self,
        desk: Desk,
        labels: tuple[str, str],
        default: str,
        write: Callable[..., Any],
        names: FileNames | None = None,
        report: Report = saved,
    ) -> None:
        """``labels`` are those of the field and of the button. `Destination.save` describes ``write``."""
        activity = Activity(desk)
        self.destination = Destination(labels[0], default, activity, names, width="280px")
        button = activity.button(labels[1], lambda: self.destination.save("Saving", write, report), on_enter=True)
        super().__init__([row(self.destination.field, button), self.destination.notes, activity])
