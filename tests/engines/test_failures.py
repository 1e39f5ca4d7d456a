import re

import pytest

import workbench as wb
from support.graphs import needs_tensorrt
from support.refused import REFUSED

pytestmark = needs_tensorrt

JARGON = r"false|Plugin not found|plugin registry|cuda|driver|Error Code|\.cpp|Assertion|&&"


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("if_ranks", "different rank"),
        ("uint8", "int32"),
        ("antialias", "antialias=1"),
        ("det_in_a_branch", "doesn't support the operator Det"),
        ("non_zero", "doesn't support the operator NonZero"),
        ("roi_align", "doesn't support the operator RoiAlign"),
        ("scatter_add", "reduction"),
        ("mixed_types", "different types"),
        ("suppression", "TensorRT-RTX doesn't support"),
        ("top_k", "3,840"),
        ("attention", "no kernel"),
        ("int16", "The input x is int16"),
        ("plugin", "custom operator mine::Op"),
        ("channels", "number of channels"),
    ],
)
def test_a_failure_names_its_node_in_plain_words(case, words):
    graph = REFUSED[case]()
    with pytest.raises(wb.BuildError, match=words) as caught:
        wb.build(graph, "model.engine")
    (finding,) = caught.value.findings
    assert (finding.node, finding.op_type) == ("bad", graph.node("bad").op_type)
    assert not re.search(JARGON, str(finding), re.I)
    assert finding.details == caught.value.log != ""


def test_the_parsers_own_fields_stay_available():
    with pytest.raises(wb.BuildError) as caught:
        wb.build(REFUSED["det_in_a_branch"](), "model.engine")
    (raw,) = caught.value.raw
    assert (raw["desc"], raw["node_operator"], raw["code"]) == ("false", "Det", "UNSUPPORTED_NODE")
    assert "choose" in " ".join(raw["local_function_stack"])
