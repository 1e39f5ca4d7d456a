import numpy as np
import pytest

import workbench as wb
from support.graphs import needs_tensorrt, noise, open_proto, open_text, ops, parse, run
from support.refused import REFUSED
from workbench.edits import ApplyFix

BAKED = """(float[N,3,4] x) => (float[N,5] y) <int64[2] flat = {SHAPE}> {
    [flatten] rows = Reshape(x, flat) [layer] y = MatMul(rows, w) }"""
SELF_ATTENTION = """(float[1,16,32] x) => (float[1,16,32] y) {
    a = Tanh(x) b = Abs(a) [bad] c = Attention<q_num_heads = 4, kv_num_heads = 4>(b, b, b) d = Neg(c) y = Sin(d) }"""
SPECTRUM = "(float[N,L,1] x) => (float[N,L,2] y) { [bad] y = DFT(x) }"
ALL_BUT_LAST = """(float[N,L] x) => (float[N,?] y) {
    [bad] s = SplitToSequence<axis = 1>(x) t = SequenceErase(s) y = ConcatFromSequence<axis = 1>(t) }"""


def stale():
    model = parse("(float[N,4] x) => (float[N,4] y) <float[N,9] a> { [bad] a = Relu(x) y = Neg(a) }")
    return open_proto(model)


FIXABLE = {
    "uint8": REFUSED["uint8"],
    "antialias": REFUSED["antialias"],
    "scatter_sum": REFUSED["scatter_add"],
    "mixed_floats": REFUSED["mixed_types"],
    "spelt_out": REFUSED["attention"],
    "stale_shapes": stale,
    "dft": lambda: open_text(SPECTRUM),
    "float64": lambda: open_text("(double[N,4] x) => (double[N,4] y) { [bad] y = Mul(x, w) }", w=np.arange(4.0)),
    "constants": lambda: open_text(
        "(float[N] x) => (float[N] y) { m = Neg(w) [bad] d = Det(m) y = Mul(x, d) }", w=noise(3, 3)
    ),
}


@needs_tensorrt
@pytest.mark.parametrize("name", FIXABLE)
def test_a_blocker_is_found_and_fixed_without_narrowing(name):
    graph = FIXABLE[name]()
    result = wb.repair(graph)
    (fix,) = result.applied
    assert ([edit.name for edit in fix.edits], fix.findings[0].node, result.remaining) == ([name], "bad", ())
    assert fix.comparison.verdict == "match"
    assert (result.graph.inputs, result.graph.outputs) == (graph.inputs, graph.outputs)
    assert ops(wb.Recipe.open(result.recipe.save("recipe.json")).replay(graph)) == ops(result.graph)


@needs_tensorrt
def test_a_healthy_graph_has_no_findings(chain):
    assert wb.diagnose(chain).findings == ()
    assert wb.repair(chain).graph is chain


@needs_tensorrt
def test_blockers_of_every_stage_of_tensorrt_come_in_one_report_with_repeats_grouped():
    text = """(float[40,40] x, float[5000] z) => (float y, int64[1,?] n, float[4000] t, float[5000] s)
        <int64[1] k = {4000}, int64[2] at = {0, 0}, float[2] two = {1, 2}> {
        [det] a = Det(x) m = Neg(x) [det2] b = Det(m) y = Add(a, b) [find] n = NonZero(z) [top] t, i = TopK(z, k)
        [scatter] s = ScatterElements<reduction = "add">(z, at, two) }"""
    findings = wb.diagnose(open_text(text)).findings
    assert [finding.nodes for finding in findings] == [("det", "det2"), ("find",), ("scatter",), ("top",)]
    assert [bool(finding.remedy) for finding in findings] == [False, True, True, True]
    assert all(finding.fix for finding in findings)
    assert len(wb.repair(open_text(text)).remaining) == 2


@pytest.mark.parametrize("installed", [pytest.param(True, marks=needs_tensorrt), False])
def test_three_custom_operators_give_three_findings(installed, monkeypatch):
    if not installed:
        monkeypatch.setattr("workbench.engines.installation.installed_modules", list)
    text = "(float[4] x) => (float[4] y) { a = mine.One(x) b = mine.Two(a) y = mine.Three(b) }"
    result = wb.diagnose(open_text(text, imports=', "mine": 1'))
    assert [finding.op_type for finding in result.findings] == ["One", "Two", "Three"]
    assert any("not installed" in reason for reason in result.skipped) != installed


@needs_tensorrt
def test_a_crash_is_led_to_its_node_and_repaired():
    result = wb.repair(open_text(SELF_ATTENTION, opset=23))
    (finding,) = result.applied[0].findings
    assert (finding.node, "crashed" in finding.message, result.remaining) == ("bad", True, ())


@needs_tensorrt
def test_a_fix_that_narrows_waits_for_consent():
    graph = REFUSED["if_ranks"]()
    (finding,) = (refused := wb.repair(graph)).remaining
    assert (refused.applied, finding.node, finding.narrows) == ((), "bad", True)
    allowed = wb.repair(graph, allow_narrowing=True)
    assert (allowed.applied[0].narrows, allowed.remaining) == (True, ())
    assert allowed.graph.inputs != graph.inputs


@pytest.mark.parametrize(("shape", "size"), [("4, 12", 4), ("1, -1", 1), ("2, 12", 2)])
def test_a_baked_batch_is_freed(shape, size):
    weight, x = noise(12, 5), noise(7, 3, 4)
    result = wb.repair(open_text(BAKED.replace("SHAPE", shape), w=weight))
    (finding,) = result.applied[0].findings
    assert (finding.node, f"only at {size}" in finding.message, result.remaining) == ("flatten", True, ())
    np.testing.assert_allclose(run(result.graph, x=x)["y"], x.reshape(7, 12) @ weight, atol=1e-5)


def test_a_reshape_that_is_meant_to_mix_the_batch_is_no_finding():
    text = "(float[N,4] x) => (float[1,M] y) <int64[2] row = {1, -1}> { y = Reshape(x, row) }"
    assert wb.diagnose(open_text(text)).findings == ()


def test_a_fix_that_changes_the_result_is_not_kept():
    text = """(float[8] x) => (float[8] y) <double big = {1e12}> {
        a = Cast<to = 11>(x) b = Add(a, big) c = Sub(b, big) y = Cast<to = 1>(c) }"""
    result = wb.repair(graph := open_text(text))
    assert (result.graph, result.applied) == (graph, ())
    assert "changes the result" in result.remaining[0].fix


@pytest.mark.parametrize(
    ("signal", "settings", "length"),
    [
        ("2,7,3,1", "axis = 1", ""),
        ("2,3,8,1", "axis = 2, onesided = 1", ""),
        ("2,5,2", "inverse = 1", ", n"),
        ("2,12,2", "axis = 1", ", n"),
        ("2,5,2", "inverse = 1, onesided = 1", ", n"),
        ("2,5,2", "inverse = 1, onesided = 1", ""),
    ],
)
def test_every_form_of_dft(signal, settings, length):
    graph = open_text(f"(float[{signal}] x) => (float[] y) <int64 n = {{9}}> {{ y = DFT<{settings}>(x{length}) }}")
    fixed = graph.apply(ApplyFix("dft"))
    assert (wb.compare(graph, fixed).verdict, "DFT" in ops(fixed)) == ("match", False)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("uint8", "(uint8[64] x) => (uint8[64] y) <uint8 k = {200}> { a = Mul(x, x) y = Sub(a, k) }"),
        (
            "antialias",
            """(float[N,2,9,8] x) => (float[N,2,?,?] y) <float[4] s = {1, 1, 0.4, 1.5}> {
            y = Resize<antialias = 1, mode = "cubic">(x, "", s) }""",
        ),
        (
            "scatter_sum",
            """(float[3,4,2] x, float[3,2] u) => (float[3,4,2] y) <int64[3,2] at = {0, 1, -1, 2, 0, 1}> {
            y = ScatterND<reduction = "add">(x, at, u) }""",
        ),
    ],
)
def test_other_forms(name, text):
    graph = open_text(text)
    fixed = graph.apply(ApplyFix(name))
    assert wb.compare(graph, fixed).verdict == "match"
    assert ops(fixed) != ops(graph)


@needs_tensorrt
def test_a_blocker_inside_a_function_is_fixed():
    text = """(float[2,6,1] x) => (float[2,6,2] y) { y = local.F(x) }
        <domain: "local", opset_import: ["": 18]> F (a) => (b) { b = DFT(a) }"""
    result = wb.repair(open_text(text, imports=', "local": 1'))
    assert (len(result.applied), result.remaining) == (2, ())


def test_mistakes_are_named(chain):
    with pytest.raises(wb.EditError, match="suits no node"):
        chain.apply(ApplyFix("dft"))
    with pytest.raises(wb.InputError, match="ONNX graph already"):
        wb.diagnose(chain, opset=20)
    with pytest.raises(wb.InputError, match="Did you mean 'shapes'"):
        wb.repair(chain, shape="x:1x4")


@needs_tensorrt
def test_an_axis_is_fixed_at_the_size_that_is_to_be_built():
    result = wb.repair(open_text(ALL_BUT_LAST), allow_narrowing=True, shapes="x:2x3")
    assert result.graph.inputs[0].shape == ("N", 3)


def test_a_node_that_leaves_out_some_outputs_is_spelt_out():
    text = """(float[1,2,3,4] q) => (float[1,2,3,4] y, float[1,2,3,3] s) { y, "", "", s = Attention(q, q, q) }"""
    graph = open_text(text, opset=23)
    assert wb.compare(graph, graph.apply(ApplyFix("spelt_out"))).verdict == "match"
