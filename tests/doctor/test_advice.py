"""What the doctor offers and says. The fixes here are made for the tests, and TensorRT and ONNX Runtime judge them."""

from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from support.cli import report_of
from support.graphs import needs_tensorrt, open_text
from workbench.edits.builder.node_builder import NeedsFixedSizesError, replacing
from workbench.edits.fixes import FIXES
from workbench.edits.fixes.fix import Fix, is_op
from workbench.engines.explaining.advice import advice_for
from workbench.graphs.draft import refusal
from workbench.graphs.graph import ir_of
from workbench.graphs.provenance import set_origin
from workbench.source_lines import SourceLine

VOLUME = "(float[N,1,1] x) => (float[N] y) { [volume] y = Det(x) }"


def the_element(builder):
    return [builder.op("Reshape", builder.input(0), np.array([-1]))]


def through_a_sequence(builder):
    """It is right, and TensorRT refuses it."""
    items = builder.op("SequenceConstruct", *the_element(builder))
    return [builder.op("ConcatFromSequence", items, axis=0)]


def at_fixed_sizes(rewrite):
    def rewrite_if_fixed(builder):
        if None in builder.shape(builder.input(0)):
            raise NeedsFixedSizesError.at(builder.node)
        return rewrite(builder)

    return rewrite_if_fixed


def det_fix(rewrite, title="Take the element", **more):
    return Fix(title, is_op("Det"), replacing(rewrite), **more)


@pytest.fixture
def only_fixes():
    real = dict(FIXES)
    FIXES.clear()
    yield FIXES.update
    FIXES.clear()
    FIXES.update(real)


@needs_tensorrt
def test_a_fix_whose_nodes_are_refused_is_taken_back_and_the_original_node_is_blamed(only_fixes):
    only_fixes(listed=det_fix(through_a_sequence))
    result = wb.repair(graph := open_text(VOLUME))
    (blocker,) = result.remaining
    assert (result.graph, result.applied, blocker.nodes, blocker.remedy) == (graph, (), ("volume",), None)
    assert '"Take the element" was not kept, because of the Sequence' in blocker.fix


@needs_tensorrt
def test_the_next_fix_is_tried_then_and_its_cost_is_shown_everywhere(only_fixes):
    only_fixes(listed=det_fix(through_a_sequence, "Make a list"), plain=det_fix(the_element, cost="It is slower."))
    open_text(VOLUME).save("net.onnx")
    (blocker,) = wb.diagnose("net.onnx").findings
    assert "Repair: Take the element. It is slower." in str(blocker)
    (applied,) = report_of("convert net.onnx -o out")["applied"]
    assert (applied["title"], applied["cost"]) == ("Take the element", "It is slower.")
    assert "It is slower." in Path("out/report.html").read_text()


@needs_tensorrt
def test_fixes_chain_and_each_names_the_original_node(only_fixes):
    unlist = replacing(lambda builder: [builder.op("Identity", builder.input(0).producer().inputs[0])])
    only_fixes(unlist=Fix("Drop the list", is_op("ConcatFromSequence"), unlist), listed=det_fix(through_a_sequence))
    result = wb.repair(open_text(VOLUME))
    assert [(fix.title, fix.findings[0].node) for fix in result.applied] == [
        ("Take the element", "volume"),
        ("Drop the list", "volume"),
    ]
    assert result.remaining == ()


@needs_tensorrt
@pytest.mark.parametrize(("rewrite", "works"), [(the_element, True), (through_a_sequence, False)])
def test_narrowing_is_offered_only_if_it_works(only_fixes, rewrite, works):
    only_fixes(fixed=det_fix(at_fixed_sizes(rewrite)))
    (blocker,) = wb.repair(open_text(VOLUME)).remaining
    assert (blocker.node, blocker.narrows, "was not kept" in blocker.fix) == ("volume", works, not works)


@needs_tensorrt
def test_a_fix_that_refuses_one_node_says_why_and_is_offered_for_the_other(only_fixes):
    def small_only(builder):
        if builder.size(builder.input(0), -1) > 1:
            raise refusal(builder.node, "The matrix is too large.", code="past-limit")
        return the_element(builder)

    only_fixes(small=det_fix(small_only))
    text = "(float[3,1,1] x, float[3,2,2] z) => (float[3] y) { [big] a = Det(z) [small] b = Det(x) y = Add(a, b) }"
    big, small = wb.diagnose(open_text(text)).findings
    assert (big.nodes, big.remedy, small.nodes, small.remedy) == (("big",), None, ("small",), "Take the element")
    assert '"Take the element" can\'t be made. The matrix is too large.' in big.fix


@needs_tensorrt
def test_a_fix_that_changes_the_result_is_not_offered(only_fixes):
    only_fixes(wrong=det_fix(lambda builder: [builder.op("Neg", *the_element(builder))]))
    (blocker,) = wb.diagnose(open_text(VOLUME)).findings
    assert (blocker.remedy, "changes the result" in blocker.fix) == (None, True)


def with_line(text):
    node = ir_of(open_text(text)).editable_copy().graph[0]
    assert "line" not in advice_for(node)
    set_origin(node, "", [SourceLine("net.py", 3, "forward", "")])
    return node


@pytest.mark.parametrize(
    ("outputs", "node", "words"),
    [
        ("y", 'y = ScatterElements<reduction = "max">(x, at, x)', "amax"),
        ("y", 'y = ScatterElements<reduction = "add">(x, at, x)', "sum"),
        ("y", "y, i = MaxPool<kernel_shape = [2]>(x)", "leave out return_indices"),
        ("y, int64[1,1,3] i", "y, i = MaxPool<kernel_shape = [2]>(x)", "argmax"),
        ("y", "y = Det(x)", "that line"),
    ],
)
def test_advice_fits_the_node_and_names_no_line_where_there_is_none(outputs, node, words):
    text = f"(float[1,1,4] x, int64[1,1,4] at) => (float[] {outputs}) {{ {node} }}"
    assert words in advice_for(with_line(text))


@needs_tensorrt
def test_an_operator_of_onnx_runtime_is_not_said_to_need_a_plugin():
    text = "(float[2,2] x) => (float[2,2] y) { y = com.microsoft.Inverse(x) }"
    with pytest.raises(wb.BuildError, match="ONNX Runtime's own operator Inverse") as caught:
        wb.build(open_text(text, imports=', "com.microsoft": 1'), "model.engine")
    assert "plugin" not in str(caught.value)


@needs_tensorrt
def test_a_node_that_is_named_after_its_operator_shares_a_finding_with_the_others():
    text = """(float[1,1,4,4] x) => (float[1,1,3,3] a, int64[1,1,3,3] i, float[1,1,2,2] b, int64[1,1,2,2] j) {
        [MaxPool] a, i = MaxPool<kernel_shape=[2,2]>(x)
        [other] b, j = MaxPool<kernel_shape=[3,3]>(x)
    }"""
    assert [sorted(finding.nodes) for finding in wb.diagnose(open_text(text)).findings] == [["MaxPool", "other"]]
