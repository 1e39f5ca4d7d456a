import numpy as np
import pytest

import workbench as wb
from support.graphs import BRANCHES, open_text, run
from workbench.edits import RewireInput


def test_the_node_reads_the_other_tensor(chain):
    edited = chain.apply(RewireInput("flip", 0, "x"))
    assert run(edited, x=np.float32([[1, -1, 2, -2]]))["y"].tolist() == [[-1, 1, -2, 2]]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (RewireInput("scale", 1, "positive"), "cycle"),
        (RewireInput("clip", 0, "positive"), "cycle"),
        (RewireInput("clip", 1, "x"), "no input 1"),
        (RewireInput("clip", 0, "scaeld"), "Did you mean 'scaled'"),
    ],
)
def test_an_impossible_wiring_is_refused(chain, edit, cause):
    with pytest.raises(wb.EditError, match=cause):
        chain.apply(edit)


def test_a_tensor_of_the_wrong_type_is_refused():
    graph = open_text("(float[2] x, int64[2] ids) => (float[2] y) { [sum] y = Add(x, x) }")
    with pytest.raises(wb.EditError, match="sum"):
        graph.apply(RewireInput("sum", 1, "ids"))


def test_a_branch_sees_outwards_and_nothing_sees_into_it():
    graph = open_text(BRANCHES)
    edited = graph.apply(RewireInput("negate", 0, "x"))
    assert run(edited, x=np.float32([5, 6]), flag=np.array(False))["y"].tolist() == [-5, -6]
    with pytest.raises(wb.EditError, match="big lies in another body"):
        graph.apply(RewireInput("negate", 0, "big"))


def test_choices_leave_out_cycles_and_other_types():
    graph = open_text(BRANCHES)
    assert {tensor.name for tensor in RewireInput.choices(graph, "squash", 0)} == {"gain"}
    assert {tensor.name for tensor in RewireInput.choices(graph, "inner", 0)} == {"x", "gain"}
