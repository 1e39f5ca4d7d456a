import numpy as np
import pytest

import workbench as wb
from support.graphs import noise, open_text


def graph_of(body, output="float[N, 4] y", **weights):
    return open_text(f"(float[N, 4] x) => ({output}) {{ {body} }}", **weights)


def test_the_figures_are_those_of_the_difference():
    x = np.float32([[3, 0, 4, 0]])
    result = wb.compare(
        graph_of("y = Identity(x)"), graph_of("y = Add(x, k)", k=np.float32([0, 1, 0, 0])), inputs={"x": x}
    )
    output = result.output("y")
    assert result.verdict == "mismatch"
    assert (output.max_error, output.mean_error, output.relative_l2, output.share_outside) == (1, 0.25, 0.2, 0.25)
    assert "ONNX Runtime" in result.candidate


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
@pytest.mark.parametrize(("factor", "verdict"), [(1.000001, "match"), (1.002, "mismatch")])
def test_the_tolerance_follows_the_tensors_scale(scale, factor, verdict):
    sides = (graph_of("y = Mul(x, k)", k=np.float32(k)) for k in (scale, scale * factor))
    assert wb.compare(*sides).verdict == verdict


def test_huge_mask_values_excuse_no_error():
    masks = (np.float32([-1e9, -1e9, -1e9, offset]) for offset in (0, 0.01))
    assert wb.compare(*(graph_of("y = Add(x, k)", k=mask) for mask in masks)).verdict == "mismatch"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = Sub(x, x)", "is 0.0 everywhere"),
        ("zero = Sub(x, x) y = Div(zero, zero)", "all NaN"),
        ("r = RandomUniformLike <seed = 1.0> (x) y = Add(x, r)", "random numbers"),
    ],
)
def test_a_check_that_could_not_fail_is_inconclusive(body, reason):
    result = wb.compare(graph_of(body), graph_of(body))
    assert result.verdict == "inconclusive"
    assert reason in result.reason


@pytest.mark.parametrize(
    ("body", "output", "reason"),
    [
        ("y = ReduceMax <keepdims = 1> (x)", "float[1, 1] y", "has the shape [1, 1], not [2, 4]"),
        ("z = Abs(x)", "float[N, 4] z", "y is missing"),
        ("y = Sqrt(x)", "float[N, 4] y", "NaN or infinite on one side"),
        ("y = Cast <to = 7> (x)", "int64[N, 4] y", "is int64, not float32"),
    ],
)
def test_what_cannot_be_subtracted_is_a_mismatch(body, output, reason):
    result = wb.compare(graph_of("y = Abs(x)"), graph_of(body, output))
    assert result.verdict == "mismatch"
    assert reason in result.reason


def test_integers_compare_exactly():
    body = "i = Cast <to = 7> (x) y = Add(i, k)"
    sides = (graph_of(body, "int64[N, 4] y", k=np.int64(2**53 + step)) for step in (0, 1))
    assert wb.compare(*sides).verdict == "mismatch"


def test_a_candidate_that_fails_is_a_mismatch_and_a_reference_that_fails_proves_nothing():
    broken = graph_of("[squeeze] y = Reshape(x, size)", size=np.int64([1, 4]))
    result = wb.compare(graph_of("y = Abs(x)"), broken)
    assert (result.verdict, result.findings[0].node) == ("mismatch", "squeeze")
    narrow = wb.compare(broken, broken)
    assert (narrow.verdict, narrow.findings[0].node) == ("match", "squeeze")
    never = graph_of("y = Reshape(x, size)", size=np.int64([997, 4]))
    assert wb.compare(never, never).verdict == "inconclusive"


def test_generated_ids_stay_inside_their_tables():
    text = """(int64[B, T] words, int64[B, T] kinds) => (float[B, T, 4] y) {
        a = Gather(word_table, words) b = Gather(kind_table, kinds) y = Add(a, b)
    }"""
    graph = open_text(text, word_table=noise(50, 4), kind_table=noise(2, 4))
    result = wb.compare(graph, graph)
    assert result.verdict == "match"
    assert len(np.unique(result.output("y").reference[..., 0])) > 10


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"z": noise(1, 4)}, "No input is named 'z'"),
        ({}, "lacks x"),
        ({"x": noise(4)}, "doesn't fit"),
        ([], "no batch"),
        (3, "dict of"),
    ],
)
def test_wrong_inputs_are_refused(chain, inputs, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.compare(chain, chain, inputs=inputs)


def test_every_batch_counts(chain):
    edited = chain.apply(wb.edits.RemoveNode("clip"))
    positive, negative = {"x": np.ones((1, 4))}, {"x": -np.ones((1, 4))}
    assert wb.compare(chain, edited, inputs=positive).verdict == "match"
    assert wb.compare(chain, edited, inputs=[positive, negative]).output("y").trial == "batch 2 of your inputs"
