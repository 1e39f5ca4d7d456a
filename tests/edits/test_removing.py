import numpy as np
import pytest

import workbench as wb
from support.graphs import BRANCHES, open_text, ops, run
from workbench.edits import RemoveNode

X = np.float32([[1, -1, 1, -1]])


def test_readers_get_the_input_and_the_old_graph_stays(chain):
    edited = chain.apply(RemoveNode("clip"))
    assert run(edited, x=X)["y"].tolist() == [[-1, 2, -3, 4]]
    assert run(chain, x=X)["y"].tolist() == [[-1, 0, -3, 0]]


def test_the_data_input_is_kept_rather_than_the_weight(chain):
    edited = chain.apply(RemoveNode("scale"))
    assert run(edited, x=X)["y"].tolist() == [[-1, 0, -1, 0]]
    assert b"gain" not in edited.preview()


def test_the_interface_survives_removing_everything(chain):
    edited = chain.apply(RemoveNode("flip"), RemoveNode("clip"), RemoveNode("scale"))
    assert (edited.inputs, edited.outputs) == (chain.inputs, chain.outputs)
    assert run(edited, x=X)["y"].tolist() == X.tolist()


def test_shapes_downstream_are_inferred_afresh():
    graph = open_text("(float[2, 3] x) => (float[3, 2] y) { [turn] t = Transpose(x) y = Relu(t) }")
    assert graph.apply(RemoveNode("turn")).outputs[0].shape == (2, 3)
    assert graph.outputs[0].shape == (3, 2)


def test_it_works_in_and_before_branches():
    graph, x, flag = open_text(BRANCHES), np.float32([-1, 1]), np.array(True)
    assert run(graph.apply(RemoveNode("clip"), RemoveNode("squash")), x=x, flag=flag)["y"].tolist() == [-2, 3]
    assert ops(graph.apply(RemoveNode("negate"))).count("Identity") == 1


def test_a_removal_that_breaks_a_later_node_names_it_and_its_line(classifier_graph):
    with pytest.raises(wb.EditError, match="head/Gemm") as caught:
        classifier_graph.apply(RemoveNode("ReduceMean"))
    assert "self.head(pooled)" in caught.value.findings[0].source.text


def test_a_node_with_two_results_in_use_is_refused():
    graph = open_text("(float[4] x) => (float[2] y) { [cut] a, b = Split <num_outputs = 2> (x) y = Add(a, b) }")
    with pytest.raises(wb.EditError, match="2 results of cut"):
        graph.apply(RemoveNode("cut"))


def test_an_unknown_name_suggests_the_near_one(chain):
    with pytest.raises(wb.EditError, match="Did you mean 'scale'"):
        chain.apply(RemoveNode("scael"))
