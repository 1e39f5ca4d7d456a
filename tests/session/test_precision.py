import pytest

import workbench as wb
from support.graphs import noise


def test_another_precision_replaces_the_last_conversion(chain):
    session, inputs = wb.Session(chain), {"x": noise(3, 4)}
    mixed = session.find_precision(inputs, tolerance=0.02)
    assert (len(session.history), mixed.pinned) == (1, ())

    result = session.apply_precision(mixed)
    assert (result.verdict, result.trials, result.outputs[0].tolerance) == (
        "match",
        ("your inputs",),
        pytest.approx(0.1),
    )
    assert session.apply_precision(mixed.pin("clip"), check=False) is None
    assert [step.edits[0].keep for step in session.history[1:]] == [("clip",)]

    session.apply_precision(session.find_precision(inputs, dtype="bf16"), check=False)
    assert [step.edits[0].dtype for step in session.history[1:]] == ["bfloat16"]


def test_a_precision_that_was_found_for_another_graph_is_refused(chain):
    session = wb.Session(chain)
    mixed = session.find_precision()
    session.apply(wb.edits.ScaleWeight("gain", 1e6), check=False)
    with pytest.raises(wb.EditError, match="another graph"):
        session.apply_precision(mixed)
    assert len(session.history) == 2
