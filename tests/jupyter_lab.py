"""Someone at a real JupyterLab, in a real browser.

Starting both takes seconds, so a module's tests share them:

    from jupyter_lab import lab, running_lab  # noqa: F401

    def test_it(lab):
        kernel = lab.install("--name=small", "--set=wall=2s")
        notebook = lab.open(kernel, ["print(input())"])
        notebook.run(0, wait=False)
        notebook.answer("hello")
        assert "hello" in notebook.wait(0)

Each test has a new `lab.folder` for its notebooks, and its kernels are shut down when it ends.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright

from circle_kernel.cli import cli

_PATIENCE_S = 90
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},  # or only the cells in view are drawn
}
_PANEL = "window.jupyterapp?.shell.currentWidget"
_KERNEL = f"{_PANEL}?.sessionContext?.session?.kernel"


@pytest.fixture(scope="module")
def running_lab():
    with started_lab() as running:
        yield running


@pytest.fixture
def lab(running_lab):
    running_lab.folder = Path(tempfile.mkdtemp(dir=running_lab.root))
    yield running_lab
    running_lab.close_notebooks()


@contextmanager
def started_lab(**variables):
    """`variables` join the server's environment. Nothing of the user's own Jupyter is read or written."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    pytest.importorskip("jupyterlab")
    with tempfile.TemporaryDirectory(prefix="lab-") as home, sync_playwright() as playwright:
        running = Lab(Path(home), variables)
        try:
            running.browser = playwright.chromium.launch(executable_path=chromium)
            running.wait_for_server()
            yield running
        finally:
            running.stop()


def until(condition, what):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + _PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.05)
    return value


class Lab:
    def __init__(self, home, variables):
        self.root = self.folder = home / "root"
        self.log = home / "log"
        self.browser = self.url = None
        self._home, self._token, self._notebooks = home, secrets.token_hex(), []
        self.root.mkdir()
        for name, settings in _SETTINGS.items():
            path = home / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(settings))
        own = {
            "JUPYTER_TOKEN": self._token,
            "JUPYTER_CONFIG_DIR": home / "config",
            "JUPYTER_DATA_DIR": home / "share" / "jupyter",
            "JUPYTER_RUNTIME_DIR": home / "runtime",
            "JUPYTERLAB_SETTINGS_DIR": home / "settings",
            "JUPYTERLAB_WORKSPACES_DIR": home / "workspaces",
            "IPYTHONDIR": home / "ipython",
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",  # for the kernel `python3`
        }
        options = [
            "--no-browser",
            "--allow-root",
            "--ip=127.0.0.1",
            "--port=0",
            "--expose-app-in-browser",
            "--LabApp.news_url=None",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
            "--LabApp.extension_manager=readonly",
            "--ServerApp.jpserver_extensions=jupyter_lsp=False",
            "--ServerApp.jpserver_extensions=jupyterlab=True",
        ]
        with self.log.open("wb") as log:
            self.server = subprocess.Popen(
                [sys.executable, "-m", "jupyterlab", *options],
                cwd=self.root,
                env=os.environ | {name: str(value) for name, value in (own | variables).items()},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait_for_server(self):
        def address():
            assert self.server.poll() is None, self.log.read_text()
            written = "".join(path.read_text() for path in self._home.glob("runtime/jpserver-*.json"))
            return written.endswith("}") and json.loads(written)["url"]

        self.url = until(address, "JupyterLab")
        self._context = self.browser.new_context(viewport={"width": 1200, "height": 1000})
        self._context.set_default_timeout(_PATIENCE_S * 1000)

    def install(self, *arguments):
        """Runs `kernels install`, and returns the name of the last kernel that it installed."""
        result = CliRunner().invoke(cli, ["kernels", "install", f"--prefix={self._home}", *arguments])
        assert result.exit_code == 0, result.output
        return result.output.splitlines()[-1].split()[1]

    def open(self, kernel, cells, name="notebook.ipynb"):
        """Writes a notebook in `folder`, and opens it in a tab of its own. `kernel` can be `python3`."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in cells])
        content.metadata.kernelspec = {"name": kernel, "display_name": kernel, "language": "python"}
        nbformat.write(content, path)
        self._notebooks.append(notebook := Notebook(self._context.new_page(), path))
        place = f"lab/workspaces/{secrets.token_hex(4)}/tree/{path.relative_to(self.root)}"
        notebook.page.goto(f"{self.url}{place}?token={self._token}")
        notebook.wait_for_kernel()
        notebook.page.locator("#jupyterlab-splash").wait_for(state="detached")
        return notebook

    def api(self, method, path):
        """The server's answer, as JSON."""
        headers = {"Authorization": f"token {self._token}"}
        answer = self._context.request.fetch(f"{self.url}api/{path}", method=method, headers=headers)
        assert answer.ok, answer.text()
        return answer.json() if answer.body() else None

    def close_notebooks(self):
        """And shut their kernels down."""
        while self._notebooks:
            self._notebooks.pop().page.close()
        for session in self.api("GET", "sessions"):
            self.api("DELETE", f"sessions/{session['id']}")

    def stop(self):
        if self.browser:
            self.browser.close()
        self.server.terminate()
        try:
            self.server.wait(_PATIENCE_S)
        finally:
            self.server.kill()


class Notebook:
    """Cells are numbered from 0. `page` is playwright's, for whatever else a test needs."""

    def __init__(self, page, path):
        self.page, self.path = page, path

    def run(self, number, wait=True):
        """With `wait`, what the cell shows once it has ended."""
        self._wait_for(f"{_KERNEL}?.connectionStatus != 'connecting'")
        self.dismiss_dialogs()
        self.page.evaluate(
            f"""number => {{
                const notebook = {_PANEL}.content;
                notebook.activeCellIndex = number;
                notebook.deselectAll();
                const ended = window.ended ??= {{}}, end = () => ended[number] = true;
                ended[number] = false;
                jupyterapp.commands.execute("notebook:run-cell").then(end, end);
            }}""",
            number,
        )
        return self.wait(number) if wait else None

    def wait(self, number):
        """What the cell shows once it has ended, or JupyterLab has given it up with its kernel."""
        self._wait_for(f"window.ended[{number}]")
        return self.output(number)

    def wait_for_text(self, number, text):
        self._outputs(number).filter(has_text=text).wait_for()
        return self.output(number)

    def output(self, number):
        """Text is drawn over several frames, so this waits until it stays the same."""
        before, now = None, ""
        while before != now:
            self.page.evaluate("new Promise(go => requestAnimationFrame(() => setTimeout(go, 50)))")
            before, now = now, self._outputs(number).inner_text()
        return now

    def edit(self, number, code):
        cell = f"{_PANEL}.content.widgets[{number}]"
        self.page.evaluate(f"code => {cell}.model.sharedModel.setSource(code)", code)

    def answer(self, text):
        """Types into the box of an `input()`, once there is one."""
        box = self.page.locator("input.jp-Stdin-input")
        box.fill(text)
        box.press("Enter")

    def interrupt(self):
        self.command("notebook:interrupt-kernel")

    def restart(self):
        self.dismiss_dialogs()
        self.page.evaluate(f"{_PANEL}.sessionContext.restartKernel()")
        self.wait_for_kernel()

    def shut_down(self):
        self.page.evaluate(f"{_PANEL}.sessionContext.shutdown()")

    def save(self):
        self.command("docmanager:save")

    def command(self, name):
        """One of JupyterLab's own, as a menu would run it."""
        self.page.evaluate("name => jupyterapp.commands.execute(name).then(() => {})", name)

    def wait_for_kernel(self):
        """After a kill, any kernel's status stays `starting` or `unknown` until its next cell."""
        free = f"['idle', 'starting', 'unknown'].includes({_KERNEL}.status)"
        self._wait_for(f"{_KERNEL}?.connectionStatus == 'connected' && {free}")
        self.page.evaluate(f"{_PANEL}.sessionContext.ready.then(() => {_KERNEL}.info).then(() => {{}})")

    def dismiss_dialogs(self):
        """Accepts each, and returns what they said."""
        said = []
        while dialog := self.page.query_selector(".jp-Dialog"):
            said.append(dialog.inner_text())
            dialog.query_selector(".jp-mod-accept").click()
            dialog.wait_for_element_state("hidden")
        return said

    def screenshot(self, path):
        self.page.screenshot(path=path)

    def _outputs(self, number):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(number).locator(".jp-Cell-outputArea")

    def _wait_for(self, condition):
        self.page.wait_for_function(f"() => {condition}", polling=50)
