"""How findings read in a terminal and in --json."""

from pathlib import Path

import pytest

from support.cli import invoke, report_of
from support.graphs import needs_tensorrt
from support.refused import REFUSED
from workbench.cli.output import quoting_findings
from workbench.findings import Finding, mention


def test_a_line_that_repeats_a_finding_names_flags():
    finding = Finding("run", f"Give {mention('config')} a file, such as {mention('config', 'my net.yaml')}.")
    line = quoting_findings(f"Nothing ran. {finding.message} (size=3)", [finding])
    assert line == "Nothing ran. Give --config a file, such as --config 'my net.yaml'. (size=3)"


@needs_tensorrt
def test_advice_names_the_real_flag_and_json_keeps_the_code():
    REFUSED["plugin"]().save("custom.onnx")
    assert "with --plugin, or" in invoke("build custom.onnx -o out").stdout
    (finding,) = report_of("build custom.onnx -o out")["models"][0]["findings"]
    assert (finding["code"], "with plugins=," in finding["fix"]) == ("missing-plugin", True)


def test_an_error_names_the_flag():
    Path("build.toml").write_text('[defaults]\nplugins = ["x.so"]')
    assert "allow that with --trust." in invoke("build a.onnx -o out --config build.toml").stderr


@pytest.mark.parametrize(
    "command",
    [
        "convert absent.onnx -o out",
        "doctor absent.onnx",
        "build absent.onnx -o out",
        "compare absent.onnx absent.onnx",
        "inspect absent.onnx",
    ],
)
def test_each_commands_json_has_the_code_of_an_error(command):
    assert [finding["code"] for finding in report_of(command)["findings"]] == ["missing-file"]
