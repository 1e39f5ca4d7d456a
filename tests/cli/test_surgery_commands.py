from pathlib import Path

import workbench as wb
from support.cli import invoke, report_of
from support.graphs import open_text, ops


def command(*arguments):
    return report_of(" ".join(arguments))


def test_inspect_summarises_and_diffs(chain):
    chain.save("a.onnx")
    chain.apply(wb.edits.RemoveNode("clip")).save("b.onnx")
    report = command("inspect", "b.onnx", "--against", "a.onnx", "--find", "op:Neg")
    assert (report["operators"], report["parameters"], report["found"]) == ({"Mul": 1, "Neg": 1}, 4, ["flip"])
    assert (report["inputs"][0]["shape"], report["diff"]["removed"]) == (["N", 4], ["clip"])
    assert command("inspect", "demo:overflow")["flops"] == 2 * 4 * (16 * 32 + 32 * 32 + 2 * 32 * 64 + 32 * 8)


def test_a_name_cannot_steer_the_terminal(chain):
    chain.apply(wb.edits.RenameTensor("x", "\x1b[2Jx")).save("a.onnx")
    assert "\\x1b[2Jx" in invoke(["inspect", "a.onnx"], color=True).stdout


def test_replay_writes_only_what_matches_unless_told(chain):
    session = wb.Session(chain.save("a.onnx"))
    session.apply(wb.edits.RenameTensor("y", "z"))
    session.recipe.save("safe.json")
    session.apply(wb.edits.RemoveNode("clip"))
    session.recipe.save("bold.json")
    assert (command("replay", "bold.json", "a.onnx", "-o", "b.onnx")["status"], Path("b.onnx").exists()) == (1, False)
    assert command("replay", "safe.json", "a.onnx", "-o", "b.onnx")["status"] == 0
    assert command("replay", "bold.json", "a.onnx", "-o", "b.onnx", "--allow-mismatch")["verdict"] == "mismatch"
    assert ops(wb.load("b.onnx")) == ["Mul", "Neg"]
    open_text("(float[2] x) => (float[2] y) { y = Abs(x) }").save("other.onnx")
    assert "Step 2 (Remove clip)" in command("replay", "bold.json", "other.onnx", "-o", "c.onnx")["error"]
