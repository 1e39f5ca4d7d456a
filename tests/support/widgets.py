"""Using widgets from Python as a person would."""

import contextlib
import html
import itertools
from unittest import mock

import ipywidgets as ui

from workbench import jobs
from workbench_widgets.activity import Activity
from workbench_widgets.graph_view.explorer import Explorer
from workbench_widgets.graph_view.netron_view import NetronView
from workbench_widgets.progress import Progress


def parts(widget, *, hidden=False):
    if hidden or widget.layout.display != "none":
        yield widget
        for child in getattr(widget, "children", ()):
            yield from parts(child, hidden=hidden)


def settle(widget):
    """Wait for all work, and for the work that it starts."""
    while True:
        activities = [part for part in parts(widget, hidden=True) if isinstance(part, Activity)]
        desk = activities[0].desk
        desk.wait_until_drawn()
        activities += [draw.__self__ for draw in desk._parts if isinstance(getattr(draw, "__self__", None), Activity)]
        for activity in activities:
            activity.wait()
        if not any(activity.busy for activity in activities):
            return


def show(bench, step):
    settle(bench)
    tabs = next(part for part in parts(bench) if isinstance(part, ui.Tab))
    tabs.selected_index = [title.split()[1].lower() for title in tabs.titles].index(step)
    settle(bench)
    return tabs.children[tabs.selected_index].children[0]


def find(panel, label):
    return next(part for part in parts(panel) if getattr(part, "description", None) == label)


def press(panel, label):
    button = find(panel, label)
    assert not button.disabled
    button.click()
    settle(panel)


def text_of(panel):
    return html.unescape("\n".join(part.value for part in parts(panel) if isinstance(part, ui.HTML)))


def fill(panel, **fields):
    for label, value in fields.items():
        field = find(panel, label.replace("_", " "))
        setattr(field, "label" if isinstance(field, ui.Dropdown) else "value", value)
    settle(panel)


def choose(panel, query, index=0):
    """Search, and choose a match."""
    fill(panel, Find=query)
    next(part for part in parts(explorers(panel)[0]) if type(part) is ui.Select).index = index
    settle(panel)


def explorers(panel):
    return [part for part in parts(panel) if isinstance(part, Explorer)]


def drawn(explorer):
    """Give the look of each box that Netron is sent, with its tints."""
    view = next(part for part in parts(explorer) if isinstance(part, NetronView))
    return {
        name: look | {"tints": [tint["label"] for tint in view.tints if name in tint["names"]]}
        for name, look in view.picture.looks["boxes"].items()
    }


def marks(bench):
    """Give the mark on each tab that has one."""
    tabs = next(part for part in parts(bench) if isinstance(part, ui.Tab))
    return {words[1].lower(): words[2] for words in map(str.split, tabs.titles) if len(words) > 2}


@contextlib.contextmanager
def cancelling_at(stage):
    """Press Cancel as soon as some work reports a stage: the one of that number, or the first with that text."""
    advance, numbers = Progress.advance, itertools.count(1)

    def advance_and_cancel(progress, activity, done):
        advance(progress, activity, done)
        if jobs.in_job() and (next(numbers) == stage or stage == activity):
            find(progress, "Cancel").click()

    with mock.patch.object(Progress, "advance", advance_and_cancel):
        yield
