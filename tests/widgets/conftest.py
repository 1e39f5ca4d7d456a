import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from support.lab import CHROMIUM_FLAGS, Notebook, running_lab


@pytest.fixture(scope="package")
def browser():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No Chromium is on PATH, or named in $CHROMIUM.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="package")
def lab(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with running_lab(folder) as url:
        yield url, folder


@pytest.fixture
def notebook(browser, lab):
    notebook = Notebook(browser, *lab)
    yield notebook
    notebook.close()
    assert notebook.outside_requests == []
