import numpy as np
import pytest

import workbench as wb
from support.graphs import BRANCHES, noise, open_function, open_text, run
from workbench import edits

W = noise(40, 40)


@pytest.fixture
def shared():
    return open_text("(float[1, 40] x) => (float[?, ?] a, float[?, ?] b) { [l] a = Add(x, w) [r] b = Add(x, w) }", w=W)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda **to: edits.ScaleWeight("w", 2, **to), W * 2),
        (lambda **to: edits.TransposeWeight("w", **to), W.T),
        (lambda **to: edits.ReshapeWeight("w", "-1x40", **to), W),
        (lambda **to: edits.SetWeight("w", W[:2].astype(float), **to), W[:2]),
        (lambda **to: edits.SetWeight("w", "new.npy", **to), -W),
        (lambda **to: edits.SetWeight("w", "0.5", **to), W * 0 + 0.5),
    ],
)
def test_a_shared_weight_changes_for_one_reader_or_for_all(shared, make, expected):
    np.save("new.npy", -W)
    x = np.zeros((1, 40), np.float32)
    for edit, other in ((make(reader="l"), W), (make(), expected)):
        results = run(edited := shared.apply(edit), x=x)
        np.testing.assert_array_equal(results["a"], expected, strict=True)
        np.testing.assert_array_equal(results["b"], other, strict=True)
    assert "shared, and changed for 2 nodes" in str(edited.findings)
    np.testing.assert_array_equal(shared.tensor("w").values, W)


def test_scalars_typed_fields_and_constant_nodes_keep_type_and_rank():
    graph = open_text(
        """(float x) => (float y, int64 n, float16[1] h) <float gain = {2}, int64 big = {9007199254740993},
        float16[1] half = {15360}> { c = Constant<value_float = 1.0>() alias = Identity(gain)
        a = Mul(x, gain) y = Sum(a, c, alias) n = Neg(big) h = Neg(half) }"""
    )
    step = [edits.SetWeight("alias", 10), edits.SetWeight("gain", [3]), edits.ScaleWeight("c", 4)]
    results = run(graph.apply(*step, edits.ScaleWeight("big", -1), edits.ScaleWeight("half", 3)), x=np.ones((), "f"))
    assert {name: array.tolist() for name, array in results.items()} == {"y": 17, "n": 2**53 + 1, "h": [-3]}
    for edit, cause in [
        (edits.SetWeight("big", 1.5), "int64 can't hold 1.5"),
        (edits.ScaleWeight("half", 1e5), "float16 can't hold"),
        (edits.ReshapeWeight("half", [3]), "doesn't fit half"),
        (edits.ScaleWeight("a", 2), "not a weight"),
    ]:
        with pytest.raises(wb.EditError, match=cause):
            graph.apply(edit)


def test_weights_in_bodies_and_functions():
    x = np.float32([1, 1])
    edited = open_text(BRANCHES).apply(edits.SetWeight("gain", [0, 1], reader="inner"))
    np.testing.assert_allclose(run(edited, x=x, flag=np.array(True))["y"], [0, np.tanh(1)], rtol=1e-6)
    edited = open_function().apply(edits.AddWeight("k", [0.0, 2.0], near="same"), edits.RewireInput("same", 1, "k"))
    assert run(edited, x=x)["y"].tolist() == [3, 11]


def test_an_edit_keeps_its_own_copy_of_an_array(shared):
    array = W.copy()
    edited = shared.apply(edits.SetWeight("w", array))
    array[:] = 0
    np.testing.assert_array_equal(edited.tensor("w").values, W)
    with pytest.raises(ValueError, match="read-only"):
        edited.tensor("w").values[0] = 1


def test_statistics_and_the_histogram():
    values = np.float32([0, 1, 2, 5, np.inf, np.nan])
    weight = open_text("(float[6] x) => (float[6] y) { y = Add(x, w) }", w=values).tensor("w")
    expected = {"min": 0, "max": 5, "mean": 2, "std": np.std([0, 1, 2, 5]), "zeros": 1, "non-finite": 2}
    assert weight.statistics == pytest.approx(expected)
    assert wb.plot_weight(weight).axes[0].patches[0].get_data().values.sum() == 4
