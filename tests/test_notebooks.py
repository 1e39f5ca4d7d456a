import re
from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))


@pytest.mark.parametrize(
    "path", [*NOTEBOOKS[:-1], pytest.param(NOTEBOOKS[-1], marks=pytest.mark.hub)], ids=lambda path: path.name
)
def test_a_notebook_is_stored_clean_runs_unsolved_and_takes_its_solution(path, monkeypatch):
    if path != NOTEBOOKS[-1]:
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    check, ending = notebook.cells[-2:]
    solution = re.search(r"```python\n(.*?)```", ending.source, re.S)[1]
    notebook.cells += [nbformat.v4.new_code_cell(source) for source in (solution, check.source)]
    nbclient.execute(notebook, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert check.outputs[0].text.startswith("Not answered")
    assert notebook.cells[-1].outputs[0].text.startswith("Right.")
    assert all((path.parent / link).exists() for link in re.findall(r"\((\S+\.ipynb)\)", ending.source))
