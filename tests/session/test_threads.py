import importlib
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import torch

import workbench as wb
from workbench.edits import RenameNode, ScaleWeight
from workbench.models.model import caller_of
from workbench.models.state_guard import guarded_state


def test_an_edit_gets_its_own_verdict_when_another_thread_edits_before_the_check(chain):
    session, others = wb.Session(chain), []

    def interfere():
        stop_observing()
        with ThreadPoolExecutor(1) as other_thread:
            others.append(other_thread.submit(session.apply, ScaleWeight("gain", 2)).result(timeout=60))

    stop_observing = session.observe(interfere)  # it is called between the edit and its check
    assert session.apply(RenameNode("clip", "relu")).verdict == "match"
    assert [result.verdict for result in others] == ["mismatch"]
    assert [step.comparison.verdict for step in session.history[1:]] == ["match", "mismatch"]


def test_two_threads_lose_no_edit_and_read_no_half_change(chain):
    session, start = wb.Session(chain), threading.Barrier(2)

    def rename(first):
        start.wait()
        for number in range(20):
            old = f"{first}{number - 1}" if number else first
            assert session.apply(RenameNode(old, f"{first}{number}")).verdict == "match"
            assert f"{first}{number}" in session.code()
            assert session.recipe.replay(chain).node(f"{first}{number}")

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(rename, ["clip", "flip"]))
    assert [node.name for node in session.graph.nodes] == ["scale", "clip19", "flip19"]
    assert [step.comparison.verdict for step in session.history[1:]] == ["match"] * 40


def test_undo_and_redo_on_one_thread_leave_the_other_a_whole_history(chain):
    session, done = wb.Session(chain), threading.Event()
    session.apply(RenameNode("clip", "relu"), check=False)

    def toggle():
        while not done.wait(0.001):
            session.undo()
            session.redo()

    with ThreadPoolExecutor(1) as other_thread:
        toggling = other_thread.submit(toggle)
        try:
            for number in range(10):
                reopened = wb.Session.open(session.save(f"work{number}"))
                assert len(reopened.history) + len(reopened.undone) == 2
        finally:
            done.set()
        toggling.result()


def test_two_threads_that_need_the_graph_share_one_export():
    session, start = wb.Session(torch.nn.Linear(3, 2), example=(torch.randn(2, 3),)), threading.Barrier(2)

    def first_graph(_):
        start.wait()
        return session.graph

    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(first_graph, range(2))
    assert first is second is session.graph


def test_a_first_export_yields_to_a_repair_that_ended_before_it(monkeypatch):
    session = wb.Session(torch.nn.Linear(3, 2), example=(torch.randn(2, 3),))
    repaired, export = [], wb.export

    def export_during_a_repair(model, **options):
        with ThreadPoolExecutor(1) as other_thread:
            repaired.append(other_thread.submit(session.repair, opset=20).result(timeout=120))
        return export(model, **options)

    importlib.import_module("workbench.doctor.export_search")  # so that the doctor has the real export
    monkeypatch.setattr("workbench.exporting.onnx_export.export", export_during_a_repair)
    assert session.graph is repaired[0].graph
    assert session.recipe.export == {"opset": 20}


def test_two_threads_that_save_to_one_folder_leave_one_whole_state(chain, monkeypatch):
    session, save_recipe, others = wb.Session(chain), wb.Recipe.save, []
    session.apply(RenameNode("clip", "relu"), check=False)
    session.undo()

    def edit_and_save():
        session.redo()
        session.save("work")

    def save_after_the_other_thread(recipe, path):
        if not others:
            others.append(other_thread.submit(edit_and_save))
            wait(others, timeout=0.5)
        return save_recipe(recipe, path)

    monkeypatch.setattr(wb.Recipe, "save", save_after_the_other_thread)
    with ThreadPoolExecutor(1) as other_thread:
        session.save("work")
        others[0].result()
    assert len(wb.Session.open("work").history) == 2


def test_a_models_device_is_not_read_while_another_thread_has_swapped_its_weights():
    model = wb.load(torch.nn.Linear(3, 2), example="1x3")
    with ThreadPoolExecutor(1) as other_thread:
        with guarded_state(model.module):
            model.module.weight = torch.nn.Parameter(torch.empty(2, 3, device="meta"))  # as a capture does
            reading = other_thread.submit(lambda: caller_of(model).device)
            wait([reading], timeout=0.2)
        assert reading.result().type == "cpu"
