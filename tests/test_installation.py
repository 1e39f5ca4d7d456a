"""The package as people install it: away from the checkout, and not editable."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support.lab import fetch, running_lab

ROOT = Path(__file__).parents[1]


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
    call(*pip, "install", "--no-deps", requirement)
    (next(prefix.glob("lib/*/site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    for shared in ("share", "etc"):
        (prefix / shared).symlink_to(Path(sys.prefix, shared))
    return prefix / "bin"


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_it_works_when_installed(route, repository, tmp_path):
    if route == "wheel":
        call(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository)
    requirement = next(tmp_path.glob("dist/*.whl")) if route == "wheel" else f"git+{repository.as_uri()}"
    scripts = install(requirement, tmp_path / "environment")
    installed = {file.name for file in scripts.parent.glob("lib/*/site-packages/workbench*/**/*")}
    wanted = {
        file.name for folder in ("workbench", "widgets", "notebooks") for file in (repository / folder).rglob("*")
    }
    assert wanted <= installed
    shutil.rmtree(repository)

    where = "import workbench_widgets as w; w.Workbench(); print(w.__file__)"
    assert call(scripts / "python", "-c", where).startswith(str(scripts.parent))
    report = json.loads(call(scripts / "workbench", "convert", "demo:classifier", "-o", "out", "--json"))
    assert report["verdict"] == "match"
    assert "skipped" in report or Path("out/model.engine").exists()
    with running_lab(tmp_path, [scripts / "workbench"]) as url, fetch(url()) as page:
        assert "/lab/tree/01-tour.ipynb" in page.url
        assert (tmp_path / "notebooks" / "01-tour.ipynb").exists()
