import json
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from support import halves
from support.cli import invoke
from support.graphs import noise, open_function, open_text, run
from support.halves import CASES, in_fp32, really

CANCELS = """(float[N,16] x) => (float[N,16] y) <float offset = {500}> {
    [one] a = MatMul(x, w) [bend] b = Tanh(a) [up] c = Add(b, offset) [down] d = Sub(c, offset)
    [two] e = MatMul(d, w) [last] y = Relu(e) }"""


def batches(number, scale=1, width=8):
    return [{"x": noise(4, width, seed=seed) * scale} for seed in range(number)]


def messages(mixed):
    return " ".join(finding.message for finding in mixed.findings)


@pytest.mark.parametrize("case", CASES)
def test_each_case_is_right_in_real_half_precision(case):
    graph, inputs = case()
    mixed, expected = wb.find_precision(graph, inputs), run(graph, **inputs)["y"]
    actual = really(mixed.graph, inputs)
    assert mixed.verdict == "match"
    assert np.linalg.norm(actual - expected) / np.linalg.norm(expected) == pytest.approx(mixed.error, abs=2e-4)
    assert list(mixed.pinned) == in_fp32(mixed.graph) == list(mixed.reasons)


def test_an_overflow_is_led_to_its_line(overflow_graph):
    mixed = wb.find_precision(overflow_graph, [{"features": x["x"]} for x in batches(8, width=16)])
    first = mixed.reasons[mixed.pinned[0]]
    assert "begins here" in first.message
    assert {reason.module for reason in mixed.reasons.values()} == {"norm"}
    assert first.source.text.startswith("power = (x * x)")
    assert 0 < mixed.held_back_error <= mixed.error < 1e-2
    assert not [finding for finding in mixed.findings if finding.stage == "precision"]


def test_lost_precision_is_found_where_nothing_overflows():
    mixed = wb.find_precision(open_text(CANCELS, w=noise(16, 16)), batches(8, width=16))
    assert mixed.pinned == ("up", "down")
    assert "Precision is lost here" in mixed.reasons["up"].message


def test_underflow_is_found():
    text = """(float[N,8] x) => (float[N,8] y) <float small = {1e-4}, float large = {1e4}> { [fade] a = Mul(x, small)
        [again] b = Mul(a, small) [lift] c = Mul(b, large) [back] d = Mul(c, large) [last] y = Tanh(d) }"""
    mixed = wb.find_precision(open_text(text), batches(8))
    assert mixed.pinned == ("again", "lift")
    assert "underflows" in mixed.reasons["again"].message


def test_an_epsilon_is_kept_before_any_input_needs_it():
    graph, with_zero = halves.epsilon()
    mixed = wb.find_precision(graph, {"x": np.arange(2, 6, dtype=np.float32)})
    assert really(mixed.graph, with_zero)[0] == pytest.approx(np.log(1e-10))


def test_an_overflow_inside_a_branch_is_found():
    text = """(float[2] x, bool flag) => (float[2] y) { y = If(flag) <
        then_branch = yes () => (float[2] r) { [square] s = Mul(x, x) [root] q = Sqrt(s) [flip] r = Neg(q) },
        else_branch = no () => (float[2] t) { [bend] t = Tanh(x) }> }"""
    mixed = wb.find_precision(open_text(text), {"x": np.array([300, 1], np.float32), "flag": np.array(True)})
    assert mixed.pinned == ("square", "root")


def test_the_edit_works_on_the_graph_with_its_functions():
    graph = open_function()
    mixed = wb.find_precision(graph, {"x": noise(2)}, keep=["op:Sqrt"])
    assert len(mixed.pinned) == 2
    assert in_fp32(graph.apply(mixed.edit)) == list(mixed.pinned)


def test_less_evidence_gets_more_headroom_and_a_warning():
    graph, loud = halves.norm()[0], {"x": noise(4, 8) * 150}
    few, many = wb.find_precision(graph, batches(1, 20) * 8), wb.find_precision(graph, batches(8, 20))
    assert (bool(few.pinned), many.pinned) == (True, ())
    assert "Only 1 batch" in messages(few)
    assert few.held_back_error is None
    assert wb.compare(graph, few.graph, inputs=loud).verdict == "match"
    assert "generated" in messages(wb.find_precision(graph))


def test_a_surprise_in_the_held_back_inputs_is_told_and_mended():
    mixed = wb.find_precision(halves.norm()[0], [*batches(7), {"x": noise(4, 8) * 400}])
    assert mixed.error < 1e-2 < mixed.held_back_error
    assert "was off by" in messages(mixed)


def test_it_says_so_when_nothing_meets_the_tolerance():
    mixed = wb.find_precision(open_text(CANCELS, w=noise(16, 16)), batches(2, width=16), tolerance=1e-9)
    assert (mixed.converted, mixed.error) == ((), 0)
    assert "No node can be fp16" in mixed.reason
    assert "Nothing worth converting meets the tolerance" in messages(mixed)


@pytest.mark.parametrize("body", ["y = Sub(x, x)", "r = RandomNormalLike(x) y = Add(x, r)"])
def test_an_error_that_could_not_be_large_proves_nothing(body):
    graph = open_text(f"(float[N,8] x) => (float[N,8] y) {{ {body} }}")
    assert wb.find_precision(graph, batches(2)).verdict == "inconclusive"


def test_pin_and_release_move_the_error():
    mixed = wb.find_precision(*halves.norm())
    released = mixed.release("square")
    assert (released.verdict, "square" in released.converted) == ("mismatch", True)
    assert released.pin("op:Pow").error == mixed.error > mixed.pin("mix").error
    with pytest.raises(wb.InputError, match="can't leave fp32"):
        wb.find_precision(*halves.resize()).release("join")


def test_a_reasons_code_says_who_kept_the_node():
    mixed = wb.find_precision(*halves.norm()).pin("mix").release("square").pin("square")
    codes = {name: reason.code for name, reason in mixed.reasons.items()}
    assert (codes.pop("mix"), codes.pop("square")) == ("pinned-by-you", "pinned-by-you")
    assert set(codes.values()) == {"kept-in-fp32"}
    searched = wb.find_precision(open_text(CANCELS, w=noise(16, 16)), batches(8, width=16), keep=["one"])
    assert searched.reasons["one"].code == "pinned-by-you"
    assert searched.reasons["up"].code == "kept-in-fp32"


def test_progress_is_told_and_cancel_stops_it():
    graph, told, started = open_text(CANCELS, w=noise(16, 16)), [], Future()

    def listen(activity, _):
        told.append(activity)
        if "lost precision" in activity:
            started.result().cancel()  # the work can get here before Job() has returned

    started.set_result(wb.Job(lambda: wb.find_precision(graph, batches(8, width=16)), on_progress=listen))
    with pytest.raises(wb.CancelledError):
        started.result().result()
    assert any("Measuring ranges" in activity for activity in told)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [({"tolerance": -1}, "from 0 up"), ({"inputs": [{"x": noise(1, 4)}, {}]}, "Batch 2: inputs lacks x")],
)
def test_bad_arguments_are_named(chain, options, complaint):
    with pytest.raises(wb.InputError, match=complaint):
        wb.find_precision(chain, **options)


def test_convert_writes_a_mixed_graph_and_a_recipe_that_makes_it_again(overflow_graph):
    Path("batches").mkdir()
    for index, batch in enumerate(batches(8, width=16)):
        np.savez(f"batches/{index}.npz", features=batch["x"])
    result = invoke("convert demo:overflow --fp16 --inputs batches -o out --json")
    facts, written = json.loads(result.stdout), wb.load("out/model.onnx")
    assert (result.exit_code, facts["verdict"]) == (0, "match")
    assert facts["candidate"].startswith("simulated")
    assert [item["node"] for item in facts["precision"]["pinned"]] == in_fp32(written) != []
    again = wb.Recipe.open("out/recipe.json").replay(overflow_graph)
    assert in_fp32(again) == in_fp32(written)
    assert invoke("convert demo:overflow --keep op:Mul -o out").exit_code == 2


@pytest.mark.hub
def test_resnet_keeps_no_convolution():
    mixed = wb.find_precision(wb.export(wb.load("timm:resnet18.a1_in1k")))
    assert (mixed.pinned, mixed.verdict) == ((), "match")


@pytest.mark.hub
def test_t5_holds_on_unseen_sentences():
    import transformers

    name, lines = "google/flan-t5-small", (Path(__file__).parents[2] / "benchmarks/sentences.txt").read_text("utf-8")
    tokenizer, sentences = transformers.AutoTokenizer.from_pretrained(name), lines.splitlines()
    pairs = [dict(tokenizer(sentences[at : at + 2], padding=True, return_tensors="pt")) for at in range(0, 40, 2)]
    model = wb.load(transformers.T5EncoderModel.from_pretrained(name, attn_implementation="eager"), example=pairs[0])
    graph = wb.export(model, dynamic={key: {0: "batch", 1: "length"} for key in pairs[0]})
    # Its residual stream peaks near 2,000 on these two, and near 95,000 on half of the others.
    quiet = dict(tokenizer(["Yes.", "Thanks!"], padding=True, return_tensors="pt"))
    many, one = wb.find_precision(graph, pairs[:8]), wb.find_precision(graph, quiet)
    assert len(many.pinned) <= 115 < len(one.pinned)
    assert sum(graph.node(node).op_type == "MatMul" for node in many.pinned) <= 4
    for mixed in (many, one):
        assert wb.compare(graph, mixed.graph, inputs=pairs[8:]).verdict == "match"


def test_a_mask_in_an_output_doesnt_drown_the_error_of_the_rest():
    text = """(float[N,8] x) => (float[N,8] y) <float big = {1e4}, float low = {-1e4},
        bool[8] seen = {0,1,1,1,1,1,1,1}> {
        [up] a = Add(x, big) [down] b = Sub(a, big) y = Where(seen, b, low) }"""
    assert wb.find_precision(open_text(text), batches(8)).pinned == ("up", "down")


def test_the_first_of_a_chain_of_overflows_is_the_divergence(overflow_graph):
    half = overflow_graph.apply(wb.edits.ConvertPrecision())
    assert wb.compare(overflow_graph, half, layers=True).first_divergence.node == "norm/Mul"
