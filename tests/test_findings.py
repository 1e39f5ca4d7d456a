import json
import pickle
import re
import subprocess
import sys
import typing
from pathlib import Path

import pytest
import torch

import workbench as wb
from support.cli import invoke
from workbench.finding_codes import Code
from workbench.source_lines import is_model_code

ROOT = Path(__file__).parents[1]
CODES = typing.get_args(Code)


def test_the_manual_explains_each_code_and_no_released_one_is_gone():
    assert re.findall(r"^\| `(.*?)` \|", (ROOT / "docs/finding-codes.md").read_text("utf-8"), re.M) == list(CODES)
    assert set((ROOT / "tests/samples/finding-codes.txt").read_text("utf-8").split()) <= set(CODES)


@pytest.mark.parametrize(
    ("call", "code"),
    [
        (lambda graph: wb.load("absent.onnx"), "missing-file"),
        (lambda graph: wb.load("demo:classifer"), "unknown-name"),
        (lambda graph: wb.load(graph, method="encode"), "inapplicable-option"),
        (lambda graph: wb.export(graph), "wrong-argument-type"),
        (lambda graph: wb.export(wb.load(torch.nn.ReLU())), "needs-example"),
        (lambda graph: graph.apply(wb.edits.RewireInput("scale", 1, "positive")), "graph-cycle"),
        (lambda graph: graph.apply(wb.edits.RemoveOutput("y")), "no-output-left"),
        (lambda graph: wb.build(graph, "a.engine", optimization_level=9), "bad-option"),
    ],
)
def test_an_error_has_the_code_of_its_cause_also_after_pickling(chain, call, code):
    with pytest.raises(wb.WorkbenchError) as caught:
        call(chain)
    assert caught.value.findings[0].code == code
    assert pickle.loads(pickle.dumps(caught.value)).findings == caught.value.findings


def test_advice_names_an_option_in_python_and_a_flag_in_a_terminal():
    torch.save(torch.nn.ReLU(), "trust=True.pt")
    with pytest.raises(wb.LoadError, match=r"loads only with trust=True\.$"):
        wb.load("trust=True.pt")
    Path("trust=True.pt").rename("net.pt")
    result = invoke(["inspect", "net.pt", "--json"])
    assert "loads only with --trust." in result.stderr
    assert json.loads(result.stdout)["findings"][0]["code"] == "needs-trust"


def test_a_name_that_looks_like_an_option_stays_as_it_is():
    assert "trust=True.onnx" in invoke(["inspect", "trust=True.onnx"]).stderr


def test_only_the_package_itself_is_not_the_models_code(tmp_path):
    package = Path(wb.__file__).parent
    assert not is_model_code(str(package / "a_new_folder/inside/file.py"))
    assert is_model_code(str(package / "models/demos/vae.py"))
    assert is_model_code(str(tmp_path / "workbench/models/net.py"))


def test_verbose_shows_the_log_on_stderr_and_an_ignored_error_in_it(chain):
    chain.save("a.onnx")
    script = (
        "from workbench import cli, logs\n"
        "from workbench.graphs import graph\n"
        "find = graph.Graph.find\n"
        "def noisy(*arguments):\n"
        "    with logs.ignoring(KeyError, outcome='Going on'):\n"
        "        {}['absent']\n"
        "    return find(*arguments)\n"
        "graph.Graph.find = noisy\n"
        "cli.main()"
    )
    command = [sys.executable, "-c", script, "inspect", "a.onnx", "--find", "clip", "--json"]
    quiet, verbose = (
        subprocess.run(command + more, capture_output=True, text=True, check=True) for more in ([], ["--verbose"])
    )
    assert (quiet.stderr, quiet.stdout) == ("", verbose.stdout)
    assert re.search(r"INFO Loading.*DEBUG Going on.*KeyError: 'absent'", verbose.stderr, re.S)
