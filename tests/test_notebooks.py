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
    assert check.outputs[-1].text.startswith("Not answered")
    assert notebook.cells[-1].outputs[-1].text.startswith("Right.")
    assert all((path.parent / link).exists() for link in re.findall(r"\((\S+\.ipynb)\)", ending.source))


def test_a_slow_call_in_a_cell_shows_progress_until_the_cell_ends():
    shown = []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, *rest):
            shown.extend(message["content"].get("data", {}).values())
            return super().process_message(message, *rest)

    cell = nbformat.v4.new_code_cell("import workbench as wb\ngraph = wb.export(wb.load('demo:classifier'))")
    Client(nbformat.v4.new_notebook(cells=[cell]), timeout=600).execute()
    assert any(re.match(r"\[\d+ s\] \w+", text) for text in shown)
    assert [output.data for output in cell.outputs] == [{"text/plain": ""}]
