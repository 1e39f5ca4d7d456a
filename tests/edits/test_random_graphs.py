"""Random graphs and random edits."""

import contextlib

import numpy as np
import onnx
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from support.graphs import assert_same, noise, open_text, run
from workbench import edits

# Each keeps the shape [N, 4]. {a} and {b} are earlier results, and {y} is the new one.
PIECES = [
    "{y} = Tanh({a})",
    "{y} = Identity({a})",
    "{y} = Add({a}, {b})",
    "{y} = Mul({a}, one)",
    "{y} = Sub({a}, zero)",
    "{y} = MatMul({a}, w)",
    "{y}_t = Transpose(w) {y}_n = Neg({y}_t) {y} = MatMul({a}, {y}_n)",
    "{y}_c = Constant<value_floats = [1.0, 2.0, 3.0, 4.0]>() {y} = Div({a}, {y}_c)",
    "{y}_t = Transpose<perm = [1, 0]>({a}) {y} = Transpose<perm = [1, 0]>({y}_t)",
    "{y}_s = Shape({b}) {y}_f = Reshape({a}, flat) {y} = Reshape({y}_f, {y}_s)",
    "{y}_s = Shape({b}) {y}_n = Gather({y}_s, flat) {y}_f = Cast<to = 1>({y}_n) {y} = Mul({a}, {y}_f)",
    "{y}_s = Size({b}) {y}_f = Cast<to = 1>({y}_s) {y} = Add({a}, {y}_f)",
    *(
        f"{{y}} = If({flag}) <then_branch = t () => (float[?, ?] {{y}}_p) {{{{ {{y}}_p = Identity({{a}}) }}}},"
        "else_branch = e () => (float[?, ?] {y}_q) {{ {y}_k = Neg(one) {y}_q = Mul({b}, {y}_k) }}>"
        for flag in ("flag", "always")
    ),
]
HEAD = "<float one = {1}, float zero = {0}, int64[1] flat = {-1}, bool always = {1}>"
INPUTS = [{"x": noise(rows, 4), "flag": np.array(rows == 1)} for rows in (1, 3)]


@st.composite
def graphs(draw):
    names, lines = ["x"], []
    for index, piece in enumerate(draw(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8))):
        a, b = (draw(st.sampled_from(names[::-1])) for _ in range(2))
        names.append(f"v{index}")
        lines.append(piece.format(a=a, b=b, y=names[-1]))
    outputs = ", ".join(f"float[?, ?] {name}" for name in dict.fromkeys([names[-1], draw(st.sampled_from(names[1:]))]))
    body = " ".join(draw(st.permutations(lines)))
    return open_text(f"(float[N, 4] x, bool flag) => ({outputs}) {HEAD} {{ {body} }}", w=noise(4, 4))


def edits_for(graph):
    nodes = st.sampled_from([node.name for node in graph.nodes] or ["none"])
    tensors = st.sampled_from(
        [item.name for node in graph.nodes for item in (*node.inputs, *node.outputs) if item] or ["x"]
    )
    operators, names = st.sampled_from(["Abs", "Add", "Shape", "Sigmoid"]), st.sampled_from(["x", "v0", "p", "q"])
    return st.one_of(
        st.builds(edits.RemoveNode, nodes),
        st.builds(edits.RewireInput, nodes, st.integers(0, 1), tensors),
        st.builds(edits.ChangeOp, nodes, operators),
        st.builds(edits.ReplaceNode, nodes, operators),
        st.builds(edits.InsertNode, tensors, operators),
        st.builds(edits.RenameTensor, tensors, names),
        st.builds(edits.ScaleWeight, tensors, st.just(2.0)),
        st.builds(edits.AddOutput, tensors),
        st.builds(edits.AddInput, tensors),
        st.builds(edits.Extract, inputs=st.lists(tensors, max_size=1), outputs=st.lists(tensors, max_size=2)),
        st.builds(edits.SetDimension, st.just("x"), st.just(0), st.sampled_from([3, "M"])),
        st.sampled_from([edits.Simplify(), edits.FoldConstants(), edits.RemoveDeadNodes(), edits.ConvertOpset(21)]),
    )


@settings(max_examples=100)
@given(graphs())
def test_simplify_keeps_the_results(graph):
    simple = graph.apply(edits.Simplify())
    assert (simple.findings, len(simple.nodes) <= len(graph.nodes)) == ((), True)
    for inputs in INPUTS:
        assert_same(run(graph, **inputs), run(simple, **inputs))


def test_each_step_is_valid_and_undo_and_replay_are_exact():
    accepted = []

    @settings(max_examples=100)
    @given(graphs(), st.data())
    def edit_at_random(graph, data):
        accepted.append(check_random_steps(graph, data))

    edit_at_random()
    assert sum(accepted) >= 100, "refused steps prove nothing"


def check_random_steps(graph, data):
    """Try five steps, and tell how many were accepted."""
    session, files = wb.Session(graph), [graph.save("step.onnx").read_bytes()]
    for _ in range(5):
        with contextlib.suppress(wb.EditError):
            session.apply(*data.draw(st.lists(edits_for(session.graph), min_size=1, max_size=2)), check=False)
            files.append(session.graph.save("step.onnx").read_bytes())
            onnx.checker.check_model("step.onnx", full_check=True)
    replayed = wb.Recipe.open(session.recipe.save("r.json")).replay(graph)
    assert replayed.save("step.onnx").read_bytes() == files[-1]
    assert not wb.diff(session.graph, "step.onnx")
    for earlier in reversed(files[:-1]):
        session.undo()
        assert session.graph.save("step.onnx").read_bytes() == earlier
    return len(files) - 1
