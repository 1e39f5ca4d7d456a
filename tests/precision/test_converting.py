import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from support import halves
from support.graphs import BRANCHES, needs_tensorrt, noise, open_function, open_text, ops, run
from support.halves import CASES, in_fp32, really, result_types
from workbench.edits import ConvertPrecision

LOOP = """(float[2] x, int64 rounds) => (float[2] y, float[R,2] all) <float[2] gain = {1.5, 0.5}> {
    [first] start = Tanh(x)
    [repeat] y, all = Loop(rounds, "", start) <body = step (int64 i, bool go, float[2] old)
        => (bool on, float[2] new, float[2] seen) {
        on = Identity(go) [scale] scaled = Mul(old, gain) [shift] new = Add(scaled, start) [watch] seen = Neg(new) }>
}"""


def simulated(graph, inputs):
    with wb.runners.Simulated(graph) as runner:
        return next(iter(runner.run(inputs).values()))


def messages(graph):
    return " ".join(finding.message for finding in graph.findings)


def test_nodes_and_weights_go_to_half_and_the_ends_stay(chain):
    half = chain.apply(ConvertPrecision())
    assert ops(half) == ["Cast", "Mul", "Relu", "Neg", "Cast"]
    assert (half.inputs, half.outputs) == (chain.inputs, chain.outputs)
    assert [weight.dtype for weight in half.weights] == ["float16"]
    assert half.tensor("scaled").shape == ("N", 4)
    assert chain.tensor("gain").dtype == "float32"


def test_the_ends_are_converted_when_asked_but_for_exact_ones():
    graph = open_text('(float[1,4] x, float[2] by) => (float[1,W] y) { y = Resize(x, "", by) }')
    half = graph.apply(ConvertPrecision(keep_io_types=False))
    assert [item.dtype for item in (*half.inputs, *half.outputs)] == ["float16", "float32", "float16"]
    assert ops(half) == ["Resize"]


def test_no_cast_comes_between_kept_neighbours(chain):
    half = chain.apply(ConvertPrecision(keep=["scale", "op:Relu"]))
    assert ops(half) == ["Mul", "Relu", "Cast", "Neg", "Cast"]
    assert half.tensor("gain").dtype == "float32"


def test_a_module_is_kept_and_casts_lead_to_its_lines(overflow_graph):
    half = overflow_graph.apply(ConvertPrecision(keep="module:norm"))
    assert {half.node(name).module for name in in_fp32(half)} == {"norm"}
    assert all(node.source for node in half.nodes)


@pytest.mark.parametrize("stored", ["<float[2] w = {0.1, 3}> {", "{ w = Constant<value_floats = [0.1, 3.0]>()"])
def test_a_weight_that_both_sides_read_is_stored_in_both_types(stored):
    graph = open_text(f"(float[2] x) => (float[2] y) {stored} [one] a = Mul(x, w) [two] y = Add(a, w) }}")
    half = graph.apply(ConvertPrecision(keep=["two"]))
    assert sorted(weight.dtype for weight in half.weights) == ["float16", "float32"]
    assert really(half, {"x": np.zeros(2, np.float32)})[0] == np.float32(0.1)


def test_a_default_that_callers_can_override_keeps_its_type():
    graph = open_text("(float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }", w=noise(2))
    ones = np.ones(2, np.float32)
    assert run(graph.apply(ConvertPrecision()), x=ones, w=3 * ones)["y"].tolist() == [3, 3]


def test_resize_scales_stay_exact():
    graph, inputs = halves.resize()
    half = graph.apply(ConvertPrecision())
    assert result_types(half) == {"join": "float32", "grow": "float16"}
    assert really(half, inputs).shape == (1, 1, 8, 8)


def test_indices_stay_exact():
    text = """(float[1] share) => (float[1] y) <float size = {5000}> {
        [scale] place = Mul(share, size) [floor] whole = Floor(place) index = Cast<to = 7>(whole)
        [look] y = Gather(table, index) }"""
    half = open_text(text, table=np.arange(5000, dtype=np.float32) % 7).apply(ConvertPrecision())
    assert in_fp32(half) == ["scale", "floor"]
    assert really(half, {"share": np.array([4099.5 / 5000], np.float32)}) == 4099 % 7


def test_positions_stay_exact_up_to_their_sine_and_a_mask_is_no_position():
    text = """(int64[4,1] position, int64[4,1] mask) => (float[4,2] y) <float[1,2] rates = {1, 0.01}> {
        counted = Cast<to = 1>(position) [outer] angle = MatMul(counted, rates) [wave] wave = Sin(angle)
        seen = Cast<to = 1>(mask) [flip] hidden = Neg(seen) [use] y = Mul(wave, hidden) }"""
    graph = open_text(text)
    half, inputs = graph.apply(ConvertPrecision()), {"position": np.arange(4097, 4101)[:, None]}
    inputs["mask"] = np.ones((4, 1), np.int64)
    assert in_fp32(half) == ["outer", "wave"]
    np.testing.assert_allclose(really(half, inputs), run(graph, **inputs)["y"], atol=1e-3)


def test_a_network_that_ends_in_integers_is_still_converted():
    text = "(float[2,4] x) => (int32[2,4] y) { [layer] a = MatMul(x, w) [round] b = Round(a) y = Cast<to = 6>(b) }"
    assert in_fp32(open_text(text, w=noise(4, 4)).apply(ConvertPrecision())) == []


def test_clamped_raised_and_flushed_constants_are_reported():
    half = halves.mask()[0].apply(ConvertPrecision())
    assert half.tensor("lowest").values == -65504
    assert (half.findings[0].node, "clamped" in messages(half)) == ("mask", True)
    half = halves.epsilon()[0].apply(ConvertPrecision())
    assert half.tensor("tiny").values > 0
    assert "tiny is 1e-10" in messages(half)
    weight = np.array([1, 1e-9, -np.inf, 0] * 500, np.float32)
    half = open_text("(float[2000] x) => (float[2000] y) { y = Add(x, w) }", w=weight).apply(ConvertPrecision())
    assert messages(half) == "500 values below 3e-08 flushed to zero, in w."
    assert half.tensor("w").values[2] == -np.inf


@pytest.mark.parametrize("flag", [True, False])
def test_branches_are_converted(flag):
    graph, inputs = open_text(BRANCHES), {"x": noise(2), "flag": np.array(flag)}
    half = graph.apply(ConvertPrecision(keep=["clip"]))
    assert in_fp32(half) == ["choose", "clip"]
    np.testing.assert_array_equal(simulated(half, inputs), really(half, inputs))
    assert in_fp32(graph.apply(ConvertPrecision(keep=["choose"]))) == ["choose", "inner", "clip", "negate"]


def test_a_loop_overflows_where_it_really_does():
    half = open_text(LOOP).apply(ConvertPrecision())
    inputs = {"x": np.ones(2, np.float32), "rounds": np.array(40)}
    assert in_fp32(half) == ["repeat"]
    assert np.isinf(simulated(half, inputs)).tolist() == [True, False]
    run(half, **inputs)


@pytest.mark.parametrize(("keep", "kept"), [([], 0), (["once"], 4), (["root"], 2), (["op:Div"], 2)])
def test_functions_are_converted_and_kept_by_call_or_by_node(keep, kept):
    half = open_function().apply(ConvertPrecision(keep=keep))
    assert len(in_fp32(half)) == kept
    assert really(half, {"x": np.ones(2, np.float32)}).tolist() == [6, 6]


def test_what_has_no_half_form_stays():
    text = """(float[4] x) => (float[4] y) <float step = {0.1}> {
        [pack] q = QuantizeLinear(x, step) [unpack] a = DequantizeLinear(q, step) [use] b = Relu(a)
        list = SequenceConstruct(b) [join] c = ConcatFromSequence<axis = 0>(list) [dice] r = RandomUniformLike(c)
        [plugin] d = mine.Op(r) [last] y = Neg(c) }"""
    half = open_text(text, imports=', "mine": 1').apply(ConvertPrecision())
    assert [name for name, dtype in result_types(half).items() if dtype == "float16"] == ["last"]


def test_bfloat16_says_which_opset_it_wants(classifier_graph):
    half = classifier_graph.apply(wb.edits.ConvertOpset(20), ConvertPrecision("bf16"))
    assert any("opset 22" in (finding.fix or "") for finding in half.findings)
    half = classifier_graph.apply(wb.edits.ConvertOpset(22), ConvertPrecision("bf16"))
    assert set(result_types(half).values()) == {"bfloat16"}
    result = wb.compare(classifier_graph, half)
    assert (result.verdict, result.outputs[0].max_error > 1e-4) == ("match", True)


def test_it_follows_an_edit_that_changed_types_in_the_same_step(chain):
    half = chain.apply(wb.edits.InsertNode("scaled", "Abs"), ConvertPrecision())
    assert set(result_types(half).values()) == {"float16"}
    assert really(half, {"x": -np.ones((1, 4), np.float32)}).tolist() == [[-1, -2, -3, -4]]


def test_bad_arguments_are_named(chain):
    with pytest.raises(wb.EditError, match="float16 or bfloat16"):
        ConvertPrecision("int8")
    with pytest.raises(wb.EditError, match="Did you mean 'scale'"):
        chain.apply(ConvertPrecision(keep=["scales"]))


@pytest.mark.parametrize("case", CASES)
def test_the_simulation_agrees_with_the_reference_evaluator(case):
    graph, inputs = case()
    half = graph.apply(ConvertPrecision())
    np.testing.assert_allclose(simulated(half, inputs), really(half, inputs), rtol=2e-3, strict=True)


def test_compare_sees_the_overflow_and_says_that_it_simulated():
    graph, inputs = halves.squares()
    result = wb.compare(graph, graph.apply(ConvertPrecision()), inputs=inputs, layers=True)
    assert (result.verdict, result.first_divergence.node) == ("mismatch", "square")
    assert result.candidate.startswith("simulated")


@given(keep=st.sets(st.sampled_from(["square", "mean", "guard", "root", "divide", "mix"])))
def test_exactly_the_kept_nodes_are_fp32_and_no_value_goes_there_and_back(keep):
    graph, inputs = halves.norm()
    half = graph.apply(ConvertPrecision(keep=sorted(keep)))
    assert set(in_fp32(half)) == keep
    for node in half.find("op:Cast"):
        assert "Cast" not in {half.node(reader).op_type for reader in half.tensor(node.outputs[0]).readers}
    really(half, inputs)


@needs_tensorrt
@pytest.mark.parametrize("make", [*(lambda case=case: case()[0] for case in CASES[:3]), open_function])
def test_tensorrt_builds_it(make):
    assert wb.build(make().apply(ConvertPrecision()), "half.engine").path.stat().st_size


@needs_tensorrt
def test_tensorrt_builds_branches():
    assert wb.build(open_text(BRANCHES).apply(ConvertPrecision(keep=["clip"])), "half.engine").path.stat().st_size


def test_bfloat16_leaves_a_filling_that_lacks_the_type_and_a_pads_value_is_clamped():
    graph = open_text("(float[N] x) => (float[N] y) { s = Shape(x) z = ConstantOfShape(s) y = Add(x, z) }")
    assert in_fp32(graph.apply(ConvertPrecision("bfloat16"))) == ["ConstantOfShape"]
    graph = open_text("(float[2] x) => (float[3] y) { [pad] y = Pad<pads = [0, 1], value = -1e9>(x) }", opset=9)
    assert graph.apply(ConvertPrecision()).node("pad").attributes["value"] == -65504
