"""A real JupyterLab on a loopback port, and a notebook in it that Chromium drives."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from urllib.parse import urlsplit

import nbformat
from playwright.sync_api import expect

# Hubs serve JupyterLab under a prefix like this one.
BASE_URL = "/user/test/"
PATIENCE_MS = 120_000
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=PATIENCE_MS)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def running_lab(folder, launcher=(sys.executable, "-m", "workbench"), environment=()):
    """Run `workbench lab` with settings of its own. Yields a function from a path to its URL."""
    port, token, home = free_port(), secrets.token_hex(8), folder / "home"
    places = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    env = os.environ | {name: str(home / name) for name in places} | dict(environment)
    command = [
        *launcher,
        "lab",
        f"--folder={folder / 'notebooks'}",
        "--no-browser",
        "--ip=127.0.0.1",
        f"--port={port}",
        f"--IdentityProvider.token={token}",
        f"--ServerApp.base_url={BASE_URL}",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]

    def url(path=""):
        return f"http://127.0.0.1:{port}{BASE_URL}{path}{'&' if '?' in path else '?'}token={token}"

    log = folder / "lab.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output) as server,
    ):
        try:
            _wait_for_server(url("api/status"), server, log)
            yield url
        finally:
            server.terminate()


def fetch(url):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30)


def _wait_for_server(url, server, log):
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), fetch(url):
            return
        time.sleep(0.2)
    raise AssertionError(f"JupyterLab did not start:\n{log.read_text()}")


class Notebook:
    """One notebook in a browser page of its own. Requests that leave loopback are refused and recorded."""

    def __init__(self, browser, url, folder, size=(1400, 1500)):
        self.context = browser.new_context(viewport={"width": size[0], "height": size[1]})
        self.context.set_default_timeout(PATIENCE_MS)
        self.page = self.context.new_page()
        self.folder, self._url = folder / "notebooks", url
        self.requests, self.outside_requests, self.received = [], [], []
        self.context.route(lambda url: not _is_local(url), self._refuse)
        self.context.on("request", lambda request: self.requests.append(request.url))
        self.page.on("websocket", self._watch)

    def _refuse(self, route):
        self.outside_requests.append(route.request.url)
        route.abort()

    def _watch(self, websocket):
        self.requests.append(websocket.url)
        websocket.on("framereceived", lambda frame: self.received.append(frame))

    def create(self, *cells):
        name = f"test-{secrets.token_hex(4)}.ipynb"
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(notebook, self.folder / name)
        self.open(name)

    def open(self, name):
        self.page.goto(self._url(f"lab/tree/{name}?reset"))
        self._wait_for_kernel()
        if self.page.evaluate("!jupyterapp.shell.leftCollapsed"):
            self.command("application:toggle-left-area")

    def restart_kernel(self):
        self.page.evaluate("async () => { await jupyterapp.shell.currentWidget.sessionContext.restartKernel(); }")
        self._wait_for_kernel()

    def _wait_for_kernel(self):
        self.page.wait_for_function(
            """() => {
                const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
                return kernel?.status === "idle" && kernel.connectionStatus === "connected";
            }"""
        )

    def command(self, name, **arguments):
        self.page.evaluate(f"async () => {{ await jupyterapp.commands.execute('{name}', {json.dumps(arguments)}); }}")

    def run_first_code_cell(self):
        self.page.locator(".jp-CodeCell .cm-content").first.click()
        self.page.keyboard.press("Control+Enter")
        expect(self.page.locator(".wb-root").first).to_be_visible()

    def python(self, expression, setup=""):
        """Evaluate an expression in the kernel, and return its repr."""
        reply = self.page.evaluate(
            """async ([code, expression]) => {
                const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
                return (await kernel.requestExecute({ code, user_expressions: { expression } }).done).content;
            }""",
            [setup, expression],
        )
        result = reply["user_expressions"]["expression"] if reply["status"] == "ok" else reply
        assert result["status"] == "ok", result
        return result["data"]["text/plain"]

    def step(self, name):
        """Go to a step, and return its panel."""
        self.page.locator(".wb-root .lm-TabBar-tab", has_text=name).first.click()
        panel = self.page.locator(f".wb-step-{name.lower()}")
        expect(panel).to_be_visible()
        return panel

    def netron(self):
        return self.page.frame_locator(".wb-netron iframe:visible")

    def netron_node(self, name):
        return self.netron().locator(f"[id={json.dumps('node-name-' + name)}] > .node-item-type")

    def close(self):
        with contextlib.suppress(Exception):
            self.page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
        self.context.close()


def _is_local(url):
    return urlsplit(url).scheme in ("blob", "data", "about") or urlsplit(url).hostname == "127.0.0.1"


def press(panel, label):
    panel.get_by_role("button", name=label, exact=True).click()


def expect_verdict(panel, verdict):
    expect(panel.locator("[data-verdict]")).to_have_attribute("data-verdict", verdict)


def expect_drawn(panel, nodes):
    expect(panel.locator(".wb-netron")).to_have_attribute("data-nodes", str(nodes))
