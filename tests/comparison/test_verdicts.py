import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from support.graphs import noise, open_text
from support.runners import Fixed, compare_arrays


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.sampled_from([(1,), (3, 5), (2, 40000), (7, 100, 101)]), st.integers(-20, 20), st.integers(0, 99))
def test_the_figures_equal_their_textbook_forms(shape, exponent, seed):
    reference = noise(*shape, seed=seed) * np.float32(10.0**exponent)
    candidate = reference * (1 + noise(*shape, seed=seed + 1) / 100)
    item, (a, b) = compare_arrays(reference, candidate).output("y"), np.float64([reference, candidate])
    error = np.abs(a - b)
    assert item.max_error == error.max()
    assert item.worst_position == np.unravel_index(error.argmax(), shape)
    assert item.mean_error == pytest.approx(error.mean(), abs=0)
    assert item.relative_l2 == pytest.approx(np.linalg.norm(error) / np.linalg.norm(a))
    assert item.cosine == pytest.approx((a * b).sum() / np.linalg.norm(a) / np.linalg.norm(b))


def test_nan_and_inf_are_counted_and_must_be_alike():
    reference = np.float32([1, 2, np.nan, np.inf, 5, 6])
    assert compare_arrays(reference, reference.copy()).verdict == "match"
    item = compare_arrays(reference, np.float32([1, 9, np.nan, -np.inf, np.nan, 6])).output("y")
    assert (item.verdict, item.nans, item.infs, item.worst_position) == ("mismatch", (1, 2), (1, 1), (3,))
    assert item.share_outside == 3 / 6


def test_doubles_too_large_to_square_are_still_judged():
    reference = np.float64([1e200, 2e200, 3e200])
    assert compare_arrays(reference, reference * 1.01).output("y").relative_l2 == pytest.approx(0.01)
    assert compare_arrays(reference, reference * 1.01).verdict == "mismatch"


def test_top_k_agreement():
    item = compare_arrays(np.float32([[4, 3, 2, 1], [1, 2, 3, 4]]), np.float32([[3, 4, 2, 1], [1, 3, 2, 4]])).output(
        "y"
    )
    assert [item.top_k_agreement(k) for k in (1, 2, 3, 9)] == [0.5, 0.75, 1, 1]


def test_a_tolerance_is_set_by_output_and_changed_without_a_run():
    values = noise(50)
    candidate = Fixed(a=values * 1.001, b=values * 1.1)
    result = wb.compare(Fixed(a=values, b=values), candidate, inputs={}, tolerance={"b": 0.2})
    assert [item.verdict for item in result.outputs] == ["mismatch", "match"]
    runs = candidate.runs
    assert result.with_tolerance({"a": 0.01, "b": 0.2}).verdict == "match"
    assert result.with_tolerance("a = 0.01; b=2E-1").verdict == "match"
    assert result.with_tolerance(0, atol=1).verdict == "match"
    assert result.with_tolerance(0.01).verdict == "mismatch"
    assert candidate.runs == runs


def test_a_tolerance_may_be_tighter_than_the_default():
    result = compare_arrays(noise(50), noise(50) * 1.00001)
    assert (result.verdict, result.with_tolerance(1e-6).verdict) == ("match", "mismatch")


def test_a_new_tolerance_applies_to_every_batch():
    reference, candidate = (open_text(f"(float[2] x) => (float[2] y) {{ y = {op}(x) }}") for op in ("Identity", "Sin"))
    result = wb.compare(reference, candidate, inputs=[{"x": [0.1, 0.2]}, {"x": [1.0, 2.0]}]).with_tolerance(0.05)
    assert (result.verdict, result.output("y").trial) == ("mismatch", "batch 2 of your inputs")


@pytest.mark.parametrize("tolerance", [-1, float("nan"), {"z": 1}, "0,001", "tight", "1, y=2", [1]])
def test_a_bad_tolerance_is_refused(tolerance):
    with pytest.raises(wb.InputError):
        compare_arrays(noise(3), noise(3)).with_tolerance(tolerance)


def test_ids_strings_and_flags_compare_exactly_whatever_the_tolerance():
    for reference, candidate in ([[200000, 1], [200001, 1]], [["a", "b"], ["A", "b"]], [[True, False], [False, False]]):
        item = compare_arrays(np.array(reference), np.array(candidate), tolerance=1).output("y")
        assert (item.verdict, item.share_outside, item.worst_position) == ("mismatch", 0.5, (0,))


@pytest.mark.parametrize(
    ("items", "verdict"), [("x, n", "match"), ("x, x", "mismatch"), ("x", "mismatch"), ("x, n, x", "mismatch")]
)
def test_sequences_compare_item_by_item(items, verdict):
    text = "(float[3] x) => (seq(float[3]) y) {{ n = Neg(x) y = SequenceConstruct({}) }}"
    assert wb.compare(open_text(text.format("x, n")), open_text(text.format(items))).verdict == verdict


def test_a_random_output_is_inconclusive_unless_it_has_gone_silent():
    text = "(float[500] x) => (float[500] y) <float gain = {{{}}}> {{ r = RandomNormalLike(x) y = Mul(r, gain) }}"
    loud, silent = open_text(text.format(1)), open_text(text.format(0))
    assert "can't be compared" in wb.compare(loud, loud).reason
    result = wb.compare(loud, silent)
    assert result.verdict == "mismatch"
    assert "everywhere in the candidate only" in result.reason


def test_names_stay_text_in_csv():
    outputs = {"=cmd()": noise(2, 3)}
    with wb.compare(Fixed(**outputs), Fixed(**outputs), inputs={}).save_csv("figures.csv").open() as file:
        [row] = csv.DictReader(file)
    assert (row["name"], row["max_error"], row["shape"]) == ("'=cmd()", "0.0", "[2, 3]")


@pytest.mark.parametrize("large", [640, -1e4, -1e9])
def test_large_values_that_differ_by_rounding_excuse_no_small_ones(large):
    scores = np.linspace(0.05, 0.95, 64, dtype=np.float32).reshape(8, 8)
    reference, rounded = np.hstack([scores + large, scores]), (scores + large) * np.float32(1.0001)
    assert compare_arrays(reference, np.hstack([rounded, scores])).verdict == "match"
    assert compare_arrays(reference, np.hstack([rounded, scores * 1.01])).verdict == "mismatch"
