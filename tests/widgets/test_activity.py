import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.widgets import text_of
from workbench_widgets.activity import Activity
from workbench_widgets.desk import Desk


@pytest.fixture
def activity(caplog):
    caplog.set_level(logging.INFO, "workbench")
    return Activity(Desk())


@pytest.fixture
def finish(activity):
    """Keep the activity busy with saving a.onnx, until this is called."""
    may_end = threading.Event()
    activity.run("Saving", lambda: may_end.wait(30), variant="a.onnx")

    def finish():
        may_end.set()
        activity.wait()

    yield finish
    finish()


@pytest.mark.parametrize(("label", "variant"), [("Editing", None), ("Saving", "b.onnx")])
def test_another_action_is_dropped_with_a_note_that_stays(activity, finish, caplog, label, variant):
    ran = []
    activity.run(label, lambda: ran.append(label), variant=variant)
    assert f"“{label}” was not started" in text_of(activity)
    assert f"{label} was not started" in caplog.text
    finish()
    assert (ran, activity.failed, "was not started" in text_of(activity)) == ([], False, True)
    activity.run(label, lambda: ran.append(label), variant=variant)
    activity.wait()
    assert (ran, text_of(activity)) == ([label], "")


def test_a_second_click_and_a_panels_own_work_leave_no_note(activity, finish):
    ran = []
    activity.run("Saving", lambda: ran.append(1), variant="a.onnx")
    assert not activity.run_if_idle("Checking", lambda: ran.append(2))
    finish()
    assert (ran, text_of(activity)) == ([], "")


def test_of_two_threads_only_one_starts_its_work(activity, monkeypatch):
    start, may_end, ran = threading.Barrier(2), threading.Event(), []
    claim = activity._start

    def claim_slowly(*arguments):
        time.sleep(0.05)  # long enough for the other thread to find the activity idle, if it could look
        claim(*arguments)

    def run(label):
        start.wait()
        activity.run(label, lambda: (ran.append(label), may_end.wait(30)))

    monkeypatch.setattr(activity, "_start", claim_slowly)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(run, ["First", "Second"]))
    may_end.set()
    activity.wait()
    assert len(ran) == 1


def test_an_error_that_is_shown_is_logged(activity, caplog):
    activity.run("Dividing", lambda: 1 / 0)
    activity.wait()
    assert "Unexpected ZeroDivisionError" in text_of(activity)
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]
