"""The package as people install it: away from the checkout, and not editable."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import workbench as wb
from support.lab import fetch, running_lab

pytestmark = pytest.mark.early

ROOT = Path(__file__).parents[1]
INSTALLED_AS = {"workbench": "workbench", "widgets": "workbench_widgets", "notebooks": "workbench/notebooks"}


def call(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def repository(tmp_path):
    """A copy of the project as git would hand it out, uncommitted changes included."""
    copy = tmp_path / "repository"
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    call("git", "init", "-q", cwd=copy)
    call("git", "add", ".", cwd=copy)
    call("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Copy", cwd=copy)
    return copy


def install(requirement, prefix):
    """Make an environment with the package alone in it, which borrows the dependencies of this one."""
    venv.create(prefix, symlinks=True)
    pip = (sys.executable, "-m", "pip", "--python", prefix / "bin" / "python")
    call(*pip, "install", "--no-deps", "--no-compile", requirement)
    (next(prefix.glob("lib/*/site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    for shared in ("share", "etc"):
        (prefix / shared).symlink_to(Path(sys.prefix, shared))
    return prefix / "bin"


def assert_whole(scripts, repository):
    """Hold each installed file to its source, then remove the sources and import what was installed."""
    packages = next(scripts.parent.glob("lib/*/site-packages"))
    for folder, place in INSTALLED_AS.items():
        for file in filter(Path.is_file, (repository / folder).rglob("*")):
            assert (packages / place / file.relative_to(repository / folder)).read_bytes() == file.read_bytes()
    shutil.rmtree(repository)
    where = "import workbench as wb, workbench_widgets as w; w.Workbench(); print(wb.__file__, w.__file__, sep='\\n')"
    assert [Path(file).parents[1] for file in call(scripts / "python", "-c", where).splitlines()] == [packages] * 2


def test_a_wheel_converts_a_model_and_opens_the_notebooks(repository, tmp_path):
    call(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository)
    scripts = install(next(tmp_path.glob("dist/*.whl")), tmp_path / "environment")
    assert_whole(scripts, repository)
    report = json.loads(call(scripts / "workbench", "convert", "demo:classifier", "-o", "out", "--json"))
    assert report["verdict"] == "match"
    assert Path("out/model.engine").exists() == (wb.why_no_tensorrt() is None)
    with running_lab(tmp_path, [scripts / "workbench"]) as url, fetch(url()) as page:
        assert "/lab/tree/01-tour.ipynb" in page.url
        assert (tmp_path / "notebooks" / "01-tour.ipynb").exists()


def test_git_gives_the_same_files_and_command(repository, chain, tmp_path):
    scripts = install(f"git+{repository.as_uri()}", tmp_path / "environment")
    assert_whole(scripts, repository)
    report = json.loads(call(scripts / "workbench", "inspect", chain.save("model.onnx"), "--json"))
    assert report["operators"] == {"Mul": 1, "Relu": 1, "Neg": 1}
