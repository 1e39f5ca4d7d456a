"""What stays in view above the tabs: the model, its verdict, and the actions on the whole session."""

from __future__ import annotations

import weakref
from functools import partial
from pathlib import Path

import ipywidgets as ui

import workbench as wb
from workbench import session as sessions
from workbench.logs import ignoring
from workbench.session.file_names import conversion_files

from .activity import Activity
from .controls import row, set_visible
from .desk import Desk
from .destination import Destination
from .markup import render


class Header(ui.VBox):
    """Names the model, its inputs and outputs and the verdict, and has Undo, Reload and the way to an engine.

    Whatever step is open, it works out the verdicts that are missing.
    """

    def __init__(self, desk: Desk, *, offers_conversion: bool) -> None:
        self._desk = desk
        self._session: wb.Session | None = None
        self._checked: weakref.WeakSet[wb.Graph] = weakref.WeakSet()
        self.activity = Activity(desk, changes=True)
        self._checking = Activity(desk)
        self._title, self._interface, self._newer = ui.HTML(), ui.HTML(), ui.HTML()
        button = self.activity.button
        self._undo = button("Undo", lambda: self.activity.run("Undoing", desk.loaded().undo))
        self._redo = button("Redo", lambda: self.activity.run("Redoing", desk.loaded().redo))
        self._reload = button("Reload", self.reload)
        self._reload.tooltip = "Load the model again from its files, export it as before, and make the edits again"
        self._folder = Destination("into", "converted", self.activity, self._files, width="150px", shows_names=False)
        self._convert = button("Take it to an engine", self._start_conversion, on_enter=True)
        self._convert.tooltip = "Export, repair, check and build, with the options that the steps show"
        converting = row(self._convert, self._folder.field)
        set_visible(converting, offers_conversion)
        first = row(self._title.add_class("wb-grows"), row(self._undo, self._redo, self._reload), converting)
        second = row(self._interface.add_class("wb-grows"), self._checking, self.activity).add_class("wb-second")
        super().__init__([first, second, self._folder.notes, self._newer])
        self.add_class("wb-header")
        set_visible(self, False)
        desk.add_part(self.activity.guarded(self._draw))

    def reload(self) -> None:
        """Load the model again, and say what has changed."""
        session = self._desk.loaded()
        self._desk.look_at_files()
        files = self._desk.changed_files

        def report(diff: wb.GraphDiff | None) -> str:
            return render("reloaded", files, diff, sessions.state_of(session))

        self.activity.run("Reloading", session.reload, report)

    def turn_page(self) -> None:
        """Make room for another step. That is also the way to retry a check that was cancelled."""
        self._checked.clear()
        if not self.activity.busy:
            self.activity.clear()

    def _draw(self) -> None:
        session = self._desk.session
        set_visible(self, session)
        if session is None:
            return
        if session is not self._session:
            self._session = session
            self._checking.cancel()
            self._folder.reset("converted")
            self._folder.refresh()
        state = sessions.state_of(session)
        self._check(session, state)
        self._desk.is_checking = self._checking.busy
        self._title.value = render("title", state, sessions.standing(state), self._checking.busy)
        self._interface.value = _interface(state)
        self._newer.value = render("newer", self._desk.changed_files)
        self._reload.button_style = "warning" if self._desk.changed_files else ""
        steps, undone = state.history.steps, state.history.undone
        self.activity.allow(self._undo, len(steps) > 1)
        self.activity.allow(self._redo, undone)
        self._undo.tooltip = f"Undo: {steps[-1]}" if len(steps) > 1 else "There is nothing to undo"
        self._redo.tooltip = f"Redo: {undone[0]}" if undone else "There is nothing to redo"

    def _check(self, session: wb.Session, state: sessions.SessionState) -> None:
        """Start on the latest step that has no verdict."""
        for step in reversed(state.history.steps):
            if step.comparison is None and step.graph not in self._checked:
                if self._checking.run_if_idle("Checking", partial(sessions.check_graph, session, step.graph)):
                    self._checked.add(step.graph)
                return

    def _files(self, folder: Path) -> list[Path]:
        session = self._desk.session
        return conversion_files(session, folder) if session else []

    def _start_conversion(self) -> None:
        desk, session = self._desk, self._desk.loaded()
        options = desk.export_options() | dict(desk.typed["build"]) | dict(desk.output_options)
        if desk.allow_narrowing:
            options["allow_narrowing"] = True
        code = sessions.conversion_call(self._folder.path, options)
        folder = self._folder.path

        def report(repair: wb.Repair) -> str:
            state = sessions.state_of(session)
            return render("converted", repair, state, sessions.standing(state), folder, code)

        self._folder.save("Converting", partial(session.convert, **options), report)


def _interface(state: sessions.SessionState) -> str:
    with ignoring(wb.InputError, outcome="A model without an example has no inputs to show."):
        subject = state.subject
        return render("in_and_out", subject.inputs, subject.outputs) if subject else ""
    return ""
