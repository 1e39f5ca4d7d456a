import re
from pathlib import Path

import nbclient
import nbformat
import pytest
from nbformat.v4 import new_code_cell as code_cell

import workbench as wb

pytestmark = pytest.mark.early

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
OWN_MODEL = ROOT / "notebooks/08-your-own-model.ipynb"
WRONG_ANSWERS = {
    "01": ["model", "graph", "edited.apply(wb.edits.SetDimension('image', 0, 'batch'))"],
    "02": ["2 * 256 * 32 * 256", "4 * 2 * (2 * 64 * 32 * 64)", "'a lot'"],
    "03": [
        "normalise",
        "lambda x: x / x.max().clamp(min=1)",
        "lambda x: x / x.abs().max()",
        "lambda x: x / x.abs().amax(-1, keepdim=True).clamp(min=1)",
        "3",
    ],
    "04": [
        "model",
        "fixed",
        "fixed.apply(*(wb.edits.SetDimension(x.name, at, f'side{at}') for x in fixed.inputs for at in (2, 3)))",
    ],
    "05": ["session.history[1].graph", "original", "original.apply(wb.edits.RemoveNode('attention/Mul'))", "session"],
    "06": [
        "graph",
        "session.graph",
        "mixed",
        "graph.apply(wb.edits.ConvertPrecision('float16', keep=['module:mlp']))",
        "graph.apply(wb.edits.ConvertPrecision('float16', keep=['module:norm', 'module:mlp']))",
    ],
    "07": ["'min=image:1x3x32x32 opt=image:4x3x32x32 max=image:64x3x32x32'", "'min=1 opt=8 max=64'"],
    "08": [
        "result.outputs[0].top_k_agreement(1)",
        "lambda output: output.top_k_agreement(1)",
        "lambda output: output.top_k_agreement(6, overall=True)",
    ],
    "09": [
        "raw",
        "session.graph",
        "raw.apply(wb.edits.PrepareImage(resize='letterbox', layout='HWC'), wb.edits.DecodeBoxes('yolo', max_items=2))",
    ],
    "10": ["raw", "quantized.release('op:Conv')", "quantized.release('op:Conv').pin(quantized.converted[-1])"],
    "11": [
        "{'input_ids': [[7, 21, 3], [0, 9, 4]]}",
        "{'input_ids': [[7, 21, 3], [9, 4, 0]], 'attention_mask': [[1, 1, 1], [1, 1, 0]]}",
    ],
}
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


def run(notebook):
    nbclient.execute(notebook, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []


def printed(cell):
    return "".join(output.get("text", "") for output in cell.outputs).splitlines()[-1]


@pytest.mark.parametrize(
    "path",
    [pytest.param(path, marks=pytest.mark.hub) if path == OWN_MODEL else path for path in NOTEBOOKS],
    ids=lambda path: path.name,
)
def test_each_cell_of_a_notebook_runs_twice_and_its_check_takes_only_right_answers(path, chain, monkeypatch):
    if path != OWN_MODEL:
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    wb.Session(chain).save("my-work")  # as a student may have done in the tour
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    *lesson, check, ending = notebook.cells
    solution = re.search(r"```python\n(.*?)```", ending.source, re.S)[1]
    wrong = WRONG_ANSWERS[path.name[:2]]
    notebook.cells = [code_cell(cell.source) for cell in lesson if cell.cell_type == "code" for _ in range(2)]
    answers = ["", *(f"answer = {answer}" for answer in wrong), solution]
    checks = [code_cell(f"{answer}\n{check.source}") for answer in answers]
    notebook.cells += checks
    run(notebook)
    assert [printed(cell).partition(".")[0] for cell in checks] == [
        "Not answered yet",
        *["Not yet"] * len(wrong),
        "Right",
    ]
    assert all((path.parent / link).exists() for link in re.findall(r"\((\S+\.ipynb)\)", ending.source))


def test_the_template_takes_a_module_and_an_onnx_file_one_after_the_other(chain):
    chain.save("mine.onnx")
    notebook = nbformat.read(OWN_MODEL, as_version=4)
    _, *rest = (cell.source for cell in notebook.cells if cell.cell_type == "code")
    module = "import torch\nSOURCE, OPTIONS, INPUTS = torch.nn.Linear(4, 3), {'example': (torch.randn(2, 4),)}, None"
    file = "SOURCE, OPTIONS, INPUTS = 'mine.onnx', {}, None"
    notebook.cells = [code_cell(source) for first in (module, module, file) for source in (first, *rest)]
    run(notebook)
    assert sorted(path.parts[1] for path in Path().glob("your-models/*/work/session.json")) == ["Linear", "mine"]


def test_the_notebooks_name_only_controls_that_the_widgets_have():
    code = "".join(file.read_text("utf-8") for file in (ROOT / "widgets").rglob("*.py"))
    texts = (cell.source for path in NOTEBOOKS for cell in nbformat.read(path, as_version=4).cells)
    labels = {label for text in texts for label in re.findall(r"(?:[Pp]ress|into)\s\*\*(.+?)\*\*", text)}
    assert len(labels) > 8
    assert [label for label in labels if f'"{label}"' not in code] == []


def test_a_call_in_a_slow_cell_shows_progress_until_the_cell_ends(chain):
    class Client(nbclient.NotebookClient):
        def process_message(self, message, *rest):
            if re.match(r"\[\d+ s\] \w+", message["content"].get("data", {}).get("text/plain", "")):
                Path("seen").touch()
            return super().process_message(message, *rest)

    chain.save("model.onnx")
    cell = code_cell(SLOW_CELL)
    Client(nbformat.v4.new_notebook(cells=[cell]), timeout=120).execute()
    assert Path("seen").exists()
    assert [output.data for output in cell.outputs] == [{"text/plain": ""}]
