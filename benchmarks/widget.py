"""How soon the widget is on screen, and how soon a large graph is drawn and unfolds, in a real JupyterLab."""

from __future__ import annotations

import re
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from playwright.sync_api import sync_playwright

import workbench as wb

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import lab

BERT = "hf:google-bert/bert-base-uncased"
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def seconds_until(page: Any, selector: str, act: Any) -> float:
    """Act, and wait for an element. Playwright's own waits poll too slowly."""
    start = time.perf_counter()
    act()
    page.wait_for_function("selector => document.querySelector(selector)?.offsetHeight", arg=selector, polling=10)
    return time.perf_counter() - start


def start_up(notebook: lab.Notebook, code: str, selector: str) -> float:
    """Time a cell in a fresh kernel."""
    notebook.create(code)
    notebook.page.locator(".jp-CodeCell .cm-content").first.click()
    return seconds_until(notebook.page, selector, lambda: notebook.page.keyboard.press("Control+Enter"))


def opening(notebook: lab.Notebook, path: str) -> dict[str, list[float]]:
    """Time a model's file until it is drawn, in a fresh page and kernel. Then time some clicks and unfoldings."""
    page = notebook.page
    notebook.create(f"Workbench({path!r}, step='edit')")
    notebook.python("None", "from workbench_widgets import Workbench; import workbench; workbench.Session")
    page.locator(".jp-CodeCell .cm-content").first.click()
    drawn = seconds_until(page, ".wb-netron[data-drawn]", lambda: page.keyboard.press("Control+Enter"))
    times: dict[str, list[float]] = {"opening": [drawn], "click": [], "unfolding": []}
    for _ in range(3):
        page.wait_for_timeout(1000)
        block = max(notebook.netron().locator(".graph-node[data-block]").all(), key=_size)
        block.locator(".node-item-type").hover()
        name, revision = block.get_attribute("data-block"), page.locator(".wb-netron").get_attribute("data-drawn")
        page.mouse.down()
        times["click"].append(seconds_until(page, f'.wb-block[data-block="{name}"]', page.mouse.up))
        page.wait_for_timeout(500)
        page.mouse.down(click_count=2)
        redrawn = f'.wb-netron:not([data-drawn="{revision}"])'
        times["unfolding"].append(seconds_until(page, redrawn, lambda: page.mouse.up(click_count=2)))
    return times


def _size(block: Any) -> int:
    return int(re.findall(r"([\d,]+) nodes", block.text_content())[0].replace(",", ""))


def main() -> None:
    """Print the table."""
    with tempfile.TemporaryDirectory() as folder, lab.running_lab(Path(folder)) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=lab.CHROMIUM_FLAGS)
        notebook = lab.Notebook(browser, url, Path(folder))
        cells = {
            "A bare ipywidgets button on screen": ("import ipywidgets\nipywidgets.Button()", ".widget-button"),
            "`Workbench()` on screen": ("from workbench_widgets import Workbench\nWorkbench()", ".wb-step-load input"),
        }
        times = {name: [start_up(notebook, *cell) for _ in range(3)] for name, cell in cells.items()}
        bert = wb.export(wb.load(BERT), verify=False).save(Path(folder, "bert.onnx"))
        for model, path in (("BERT-base", str(bert)), ("Piper", hf_hub_download(*VOICE))):
            for _ in range(3):
                for case, seconds in opening(notebook, path).items():
                    times.setdefault(f"{model}: {case}", []).extend(seconds)
        notebook.close()
    print("| Case | Median seconds | Slowest |\n|---|---|---|")
    for name, seconds in times.items():
        print(f"| {name} | {statistics.median(seconds):.2f} | {max(seconds):.2f} |")


if __name__ == "__main__":
    main()
