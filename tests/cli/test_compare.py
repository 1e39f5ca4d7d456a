from pathlib import Path

import numpy as np
import pytest

from support.cli import report_of
from support.graphs import noise, open_text


@pytest.fixture(autouse=True)
def _files():
    for name, op in (("good", "Tanh"), ("bad", "Sin"), ("nan", "Sqrt")):
        open_text(f"(float[8] x) => (float[8] y) {{ [bend] a = {op}(x) y = Neg(a) }}").save(f"{name}.onnx")
    np.savez("negative.npz", x=-1 - np.abs(noise(8)))


def compare(line):
    return report_of(f"compare {line}")


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("good.onnx good.onnx", 0),
        ("good.onnx bad.onnx", 1),
        ("good.onnx nan.onnx", 1),
        ("good.onnx bad.onnx --tolerance y=0 --atol 2", 0),
        ("nan.onnx nan.onnx --inputs negative.npz", 3),
        ("good.onnx absent.onnx", 2),
        ("good.onnx bad.onnx --tolerance z=1", 2),
        ("good.onnx good.onnx --provider MIGraphX", 2),
    ],
)
def test_the_exit_status(line, status):
    assert compare(line)["status"] == status


def test_layers_files_and_timings():
    report = compare("good.onnx bad.onnx --layers --report r.html --csv l.csv --reproducer bug --latency")
    assert (report["first_divergence"]["node"], len(report["layers"]), len(report["latency"])) == ("bend", 2, 2)
    assert all(Path(name).is_file() for name in ("r.html", "l.csv", "bug/part.onnx"))


def test_a_model_against_its_export(classifier_graph):
    classifier_graph.save("model.onnx")
    assert compare("demo:classifier model.onnx --example 1x3x32x32 --layers")["verdict"] == "match"
