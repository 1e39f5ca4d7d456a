import subprocess
import sys

import pytest

import workbench as wb


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import workbench", "numpy onnx torch"),
        ("import workbench.cli", "numpy onnx torch"),
        ("from workbench_widgets import Workbench; Workbench()", "onnx torch pandas matplotlib"),
        ("import workbench as wb; wb.Session('model.onnx').apply(wb.edits.RemoveNode('clip'))", "torch ipywidgets"),
    ],
)
def test_nothing_heavy_is_imported_before_it_is_needed(code, unwanted, chain):
    chain.save("model.onnx")
    modules = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not set(unwanted.split()) & set(modules.split())


def test_every_public_name_exists():
    assert [name for name in wb.__all__ if not hasattr(wb, name)] == []
