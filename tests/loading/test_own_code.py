"""The person's own files are loaded as they are on disk, and the notebook's modules are left alone."""

import importlib
import os
import pickle
import sys
import uuid
from pathlib import Path

import pytest
import torch

import workbench as wb

NET = """import torch
{imports}
class Net(torch.nn.Module):
    def forward(self, x):
        {lazy}
        return layers.scaled(x)
"""


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    forget_own_modules()  # other tests load a net.py too
    yield
    forget_own_modules()


def forget_own_modules():
    for name in [name for name in sys.modules if name.partition(".")[0] in ("net", "layers", "pkg", "ops")]:
        del sys.modules[name]


def write(path, text):
    """Write a file with the same time each time, which is the edit that Python's own cache misses."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    os.utime(path, (1e9, 1e9))


def layers(folder, factor):
    write(f"{folder}/layers.py", f"FACTOR = {factor}\ndef scaled(x):\n    return x * FACTOR\n")


def net(folder, imports="import layers", lazy=""):
    write(f"{folder}/net.py", NET.format(imports=imports, lazy=lazy))


def load(source):
    return wb.load(source, example=(torch.ones(1),))


def factor_of(model):
    return wb.runners.PyTorch(model).run(model.example)["output"].item()


def in_notebook(name):
    sys.path.insert(0, str(Path.cwd()))
    importlib.invalidate_caches()
    return importlib.import_module(name)


def stale(model):
    return [finding.message for finding in model.findings if finding.code == "stale-code"]


@pytest.mark.parametrize(
    ("source", "imports", "has_init"),
    [
        ("pkg/net.py:Net", "import layers", False),
        ("pkg/net.py:Net", "from . import layers", True),
        ("pkg/net.py:Net", "from . import layers", False),
        ("pkg.net:Net", "from pkg import layers", True),
        ("pkg.net:Net", "from . import layers", False),
    ],
)
def test_an_edit_of_an_imported_file_counts(source, imports, has_init):
    net("pkg", imports)
    if has_init:
        write("pkg/__init__.py", "")
    models = []
    for factor in (2, 3):
        layers("pkg", factor)
        models.append(load(source))
    assert [(factor_of(model), stale(model)) for model in models] == [(2, []), (3, [])]
    assert type(pickle.loads(pickle.dumps(models[-1].module))) is type(models[-1].module)


@pytest.mark.parametrize(
    "style",
    [
        {},
        {"imports": "", "lazy": "import layers"},
        {"imports": "import os, sys\nsys.path.append(os.path.dirname(__file__) + '/lib')\nimport layers"},
    ],
    ids=["at the top", "in forward", "through sys.path"],
)
def test_two_versions_each_use_their_own_files(style):
    path = list(sys.path)
    for factor in (1, 2):
        net(f"v{factor}", **style)
        layers(f"v{factor}/lib" if "lib" in str(style) else f"v{factor}", factor)
    first, second = load("v1/net.py:Net"), load("v2/net.py:Net")
    assert (factor_of(first), factor_of(second), sys.path) == (1, 2, path)
    net("v3")
    with pytest.raises(wb.LoadError, match="No module named 'layers'"):
        load("v3/net.py:Net")


def test_a_pickled_module_gets_the_code_beside_it():
    for factor in (2, 1):
        net(f"v{factor}")
        layers(f"v{factor}", factor)
        torch.save(load(f"v{factor}/net.py:Net").module, f"v{factor}/whole.pt")
    assert factor_of(wb.load("v2/whole.pt", trust=True, example=(torch.ones(1),))) == 2


def test_the_notebooks_modules_and_libraries_are_left_alone():
    net(".", "import layers, yaml")
    layers(".", 2)
    theirs, yaml = in_notebook("net"), sys.modules["yaml"]
    layers(".", 3)
    for source in ("net.py:Net", "net:Net"):
        model = load(source)
        assert factor_of(model) == 3
        assert type(model.module).forward.__globals__["yaml"] is yaml
        assert (sys.modules["net"], sys.modules["layers"], theirs.layers.FACTOR) == (theirs, theirs.layers, 2)


def test_a_module_that_the_notebook_imports_after_a_load_stays_the_notebooks(monkeypatch):
    net(".")
    layers(".", 2)
    load("net.py:Net")
    theirs = in_notebook("layers")
    monkeypatch.setattr(sys.modules["__main__"], "layers", theirs, raising=False)
    layers(".", 3)
    assert (factor_of(load("net.py:Net")), sys.modules["layers"]) == (3, theirs)


@pytest.mark.parametrize(("old", "new"), [("= 2", "= 3"), ("x * F", "x / F")])
def test_an_object_whose_file_has_changed_says_so(old, new):
    net(".")
    layers(".", 2)
    theirs = in_notebook("net")
    assert stale(load(theirs.Net)) == []
    write("layers.py", Path("layers.py").read_text().replace(old, new))
    for source in (theirs.Net, theirs.Net()):
        (message,) = stale(load(source))
        assert ("layers.py" in message, "net.py" in message) == (True, False)


def test_a_file_that_can_run_only_once_is_reused_until_it_changes():
    write("ops.py", f"import torch\ntorch.library.define('own_{uuid.uuid4().hex}::op', '(Tensor x) -> Tensor')\n")
    net(".", "import layers, ops")
    layers(".", 2)
    assert stale(load("net.py:Net")) == []
    layers(".", 3)
    model = load("net.py:Net")
    assert (factor_of(model), "ops.py can't run twice" in stale(model)[0]) == (3, True)
    write("ops.py", Path("ops.py").read_text() + "LIMIT = 1\n")
    with pytest.raises(wb.LoadError, match="Restart the kernel"):
        load("net.py:Net")


def test_a_file_that_a_library_hides_is_reported():
    net(".", "import layers, yaml")
    layers(".", 2)
    write("yaml.py", "")
    importlib.import_module("workbench.models.config_files")  # which imports the library
    assert "gives the installed library" in stale(load("net.py:Net"))[0]


def test_a_mistake_in_an_imported_file_leads_to_its_line():
    net(".")
    write("layers.py", "x = 1\ndef scaled(:\n")
    with pytest.raises(wb.LoadError) as caught:
        load("net.py:Net")
    assert str(caught.value.findings[0].source) == "layers.py:2"


def test_a_config_is_found_above_the_checkpoint_and_an_unrelated_one_does_no_harm():
    write("net.py", "import torch\ndef make(width, bias=True): return torch.nn.Linear(1, width, bias)\n")
    write("run/config.yaml", "generator:\n  width: 5\n")
    Path("run/models").mkdir()
    torch.save(torch.nn.Linear(1, 5).state_dict(), "run/models/best.ckpt")
    assert wb.load("net.py:make", weights="run/models/best.ckpt").module.out_features == 5
    write("run/models/config.json", '{"wandb": 1}')
    assert wb.load("net.py:make", weights="run/models/best.ckpt").module.out_features == 5
    Path("run/models/config.json").unlink()
    write("run/config.yaml", "{broken")
    assert wb.load("net.py:make", weights="run/models/best.ckpt", config={"width": 5}).module.out_features == 5
    with pytest.raises(wb.LoadError, match=r"config\.yaml"):
        wb.load("net.py:make", weights="run/models/best.ckpt")
    write("run/models/hparams.yaml", "width: 5\n")
    assert wb.load("net.py:make", weights="run/models/best.ckpt").module.out_features == 5
