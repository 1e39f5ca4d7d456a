"""The form that turns choices into edits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as ui

import workbench as wb

from ..activity import Activity
from ..controls import Dropdown, Quiet, offer, row, set_visible
from ..markup import render
from .form_fields import Field, Form

_MOST_FIELDS = 9
_LABEL = {"description_width": "84px"}


class _Slot(ui.VBox):
    """Room for one field. Making widgets anew for each click would be slow."""

    def __init__(self) -> None:
        self.choice, self._text = Dropdown(style=_LABEL), ui.Combobox(style=_LABEL)
        self.field: Field | None = None
        self._typed = False
        super().__init__([self.choice, self._text])
        set_visible(self, False)

    @property
    def value(self) -> Any:
        if self._typed:
            return self._text.value.strip() or None
        return self.choice.value

    def show(self, field: Field | None, *, any_name: bool) -> None:
        """Show a field. With ``any_name``, a choice among tensors also takes a name that doesn't exist yet."""
        choices = field.choices if field else None
        names = [value for _, value in choices or ()]
        typed = field is None or choices is None or (any_name and field.argument == "tensor")
        if (field, typed) == (self.field, self._typed):
            return
        self.field, self._typed = field, typed
        set_visible(self, field)
        set_visible(self.choice, not typed)
        set_visible(self._text, typed)
        if field and typed:
            with self._text.hold_sync():
                self._text.description, self._text.placeholder = field.label, field.hint
                self._text.options, self._text.value = names or field.suggestions, field.text
        elif field and choices is not None:
            self.choice.description = field.label
            offer(self.choice, choices or [("(nothing fits)", None)], choices[0][1] if choices else None)


class EditBox(ui.VBox):
    """A choice of edits, the chosen one's fields, and the edits that wait to go in as one step."""

    def __init__(
        self, activity: Activity, apply: Callable[[Sequence[wb.edits.Edit], Callable[[], None]], None]
    ) -> None:
        self._activity = activity
        self._apply = apply
        self._quiet = Quiet()
        self._forms: dict[str, Form] = {}
        self._waiting: list[wb.edits.Edit] = []
        self._kind = Dropdown(description="Edit", style=_LABEL)
        self._slots = [_Slot() for _ in range(_MOST_FIELDS)]
        self._collect = ui.Checkbox(description="Several edits as one step", indent=False)
        self._collect.tooltip = "For edits that leave the graph invalid until all of them are made"
        self._list = ui.HTML()
        self._submit = activity.button("Apply", self._on_submit, primary=True, on_enter=True)
        self._batch = row(
            activity.button("Apply all", lambda: apply(tuple(self._waiting), self.discard), primary=True),
            activity.button("Drop the last", lambda: self._set_waiting(self._waiting[:-1])),
        )
        self._quiet.observe(self._kind, activity.guarded(lambda _: self._change_kind()))
        for widget in (self._collect, *(slot.choice for slot in self._slots)):
            self._quiet.observe(widget, activity.guarded(lambda _: self._show_fields(afresh=False)))
        super().__init__([self._kind, *self._slots, row(self._submit, self._collect), self._list, self._batch])
        self.add_class("wb-edit-box")
        self._set_waiting([])

    def show(self, forms: Sequence[Form]) -> None:
        """Offer other edits. The chosen one stays if it is still offered, unless a selection now has its own."""
        self._forms = {form.label: form for form in forms}
        old = self._kind.value
        kept = old in self._forms and self._forms[old].is_for_graph == forms[0].is_for_graph
        # If an edit has removed the selection, no other edit moves under the pointer that is still on Apply.
        has_lost_selection = bool(self._kind.options) and forms[0].is_for_graph and not kept
        choices = [(label, label) for label in self._forms]
        with self._quiet:
            if has_lost_selection:
                offer(self._kind, [("Select something, or choose an edit…", None), *choices], None)
            else:
                offer(self._kind, choices, old if kept else forms[0].label)
        self._show_fields(afresh=True)

    def discard(self) -> None:
        """Forget the edits that wait."""
        self._set_waiting([])

    def _given(self) -> dict[str, Any]:
        return {slot.field.argument: slot.value for slot in self._slots if slot.field and slot.value is not None}

    def _change_kind(self) -> None:
        self._activity.clear()  # an error was about the other form
        self._show_fields(afresh=True)

    def _show_fields(self, *, afresh: bool) -> None:
        form = self._forms.get(self._kind.value)
        fields = form.fields({} if afresh else self._given()) if form else ()
        self._activity.allow(self._submit, form)
        self._submit.description = "Add to the step" if self._collect.value else "Apply"
        with self._quiet:
            for index, slot in enumerate(self._slots):
                slot.show(fields[index] if index < len(fields) else None, any_name=self._collect.value)

    def _on_submit(self) -> None:
        form, given = self._forms.get(self._kind.value), self._given()
        if form is None:
            return
        for field in (slot.field for slot in self._slots):
            if field and not field.optional and field.argument not in given:
                raise wb.InputError(f"Fill in the field “{field.label}”.", code="missing-argument")
        edit = form.edit(**form.fixed, **given)
        if self._collect.value:
            self._set_waiting([*self._waiting, edit])
        else:
            self._apply([edit], lambda: None)

    def _set_waiting(self, edits: list[wb.edits.Edit]) -> None:
        self._waiting = edits
        self._activity.desk.waiting_edits = len(edits)
        self._collect.disabled = bool(edits)
        self._list.value = render("waiting", edits)
        set_visible(self._batch, edits)
