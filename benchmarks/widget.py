"""How soon the widget is on screen, and how soon a click fills the inspector on a large graph, in a real JupyterLab."""

from __future__ import annotations

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from playwright.sync_api import expect, sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import lab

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


def clicks(notebook: lab.Notebook) -> list[float]:
    """Time clicks on the nodes that are in view."""
    page, voice = notebook.page, hf_hub_download(*VOICE)
    notebook.create(f"from workbench_widgets import Workbench\nWorkbench({voice!r}, step='edit')")
    notebook.run_first_code_cell()
    expect((nodes := notebook.netron().locator("[id^='node-name-'] > .node-item-type")).first).to_be_visible()
    times = []
    for node in nodes.all()[:9]:
        node.hover()
        name = node.evaluate("element => element.parentElement.id").removeprefix("node-name-")
        page.mouse.down()
        times.append(seconds_until(page, f'.wb-node[data-node="{name}"]', page.mouse.up))
        page.wait_for_timeout(500)
    return times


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
        times["A click fills the inspector"] = clicks(notebook)
        notebook.close()
    print("| Case | Seconds |\n|---|---|")
    for name, seconds in times.items():
        print(f"| {name} | {statistics.median(seconds):.2f} |")


if __name__ == "__main__":
    main()
