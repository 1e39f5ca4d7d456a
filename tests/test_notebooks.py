import re
from pathlib import Path

import nbclient
import nbformat
import pytest

pytestmark = pytest.mark.early

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))
SLOW_CELL = """
import pathlib, time
import workbench as wb

wb.find_precision(wb.load("model.onnx"))
while not pathlib.Path("seen").exists():
    time.sleep(0.05)
"""


@pytest.fixture(autouse=True)
def _own_ipython_profile(tmp_path, monkeypatch):
    """Kernels that run side by side would lock each other out of one history file."""
    (tmp_path / "ipython").mkdir()
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))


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
    assert check.outputs[-1].text.startswith("Not answered")
    assert notebook.cells[-1].outputs[-1].text.startswith("Right.")
    assert all((path.parent / link).exists() for link in re.findall(r"\((\S+\.ipynb)\)", ending.source))


def test_a_call_in_a_slow_cell_shows_progress_until_the_cell_ends(chain):
    class Client(nbclient.NotebookClient):
        def process_message(self, message, *rest):
            if re.match(r"\[\d+ s\] \w+", message["content"].get("data", {}).get("text/plain", "")):
                Path("seen").touch()
            return super().process_message(message, *rest)

    chain.save("model.onnx")
    cell = nbformat.v4.new_code_cell(SLOW_CELL)
    Client(nbformat.v4.new_notebook(cells=[cell]), timeout=120).execute()
    assert Path("seen").exists()
    assert [output.data for output in cell.outputs] == [{"text/plain": ""}]
