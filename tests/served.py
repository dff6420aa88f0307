"""A real `circle-kernel serve`, and the ways in which its clients speak to it."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from uuid import uuid4

import psutil
import pytest
from whole_runs import until

requests = pytest.importorskip("requests", reason="the `dev` extra is not installed")
clients = pytest.importorskip("jupyter_kernel_client", reason="the `dev` extra is not installed")
websocket = pytest.importorskip("websocket", reason="the `dev` extra is not installed")
sockets = pytest.importorskip("websockets.sync.client", reason="the `dev` extra is not installed")
pytest.importorskip("jupyter_server", reason="the `serve` extra is not installed")

TOKEN = "a-token-for-tests"


@contextmanager
def serving(folder, *options, stop=signal.SIGTERM):
    """The user's own Jupyter settings ask for no token."""
    (folder / "jupyter_server_config.py").write_text("c.IdentityProvider.token = ''")
    limits = ["--profile=strict", "--set=memory=160MiB", "--set=disk=1MiB"]
    command = [sys.executable, "-m", "circle_kernel", "serve", "--port=0", *limits, *options]
    variables = os.environ | {"JUPYTER_TOKEN": TOKEN, "JUPYTER_CONFIG_DIR": str(folder)}
    with (
        open(log := folder / "log", "w") as errors,
        psutil.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=errors, text=True) as server,
    ):
        try:
            yield SimpleNamespace(address=server.stdout.readline().strip(), log=log, process=server)
            processes = server.children(recursive=True)
        finally:
            server.send_signal(stop)
            print(log.read_text())
        try:
            assert server.wait(30) == (0 if stop == signal.SIGTERM else -stop)
        except psutil.TimeoutExpired:
            server.kill()
            raise
    until(lambda: not any(each.is_running() and each.status() != "zombie" for each in processes), 20)


def ask(address, method, path, token=TOKEN, /, **body):
    with requests.Session() as session:
        session.trust_env = False
        headers = {"Authorization": f"token {token}"} if token else {}
        return session.request(
            method, f"{address}/{path}", headers=headers, json=body or None, allow_redirects=False
        )


def put(address, name, text, **more):
    body = {"type": "file", "format": "text", "content": text} | more
    return ask(address, "PUT", f"api/contents/{name}", **body).status_code


def shown(client, code):
    return "".join(
        each.get("text") or each.get("evalue", "") for each in client.execute(code, timeout=60)["outputs"]
    )


@contextmanager
def kernel_messages(address):
    """As Open WebUI and AutoGen speak: JSON, with no subprotocol, and no frame of over 1 MiB."""

    def run(code, **more):
        header = {"msg_id": uuid4().hex, "msg_type": "execute_request", "version": "5.3"}
        parts = {"parent_header": {}, "metadata": {}, "content": {"code": code, "silent": False, **more}}
        line.send(json.dumps({"header": header, "channel": "shell"} | parts))
        messages = []
        while not messages or messages[-1]["content"].get("execution_state") != "idle":
            message = json.loads(line.recv(60))
            if message["parent_header"].get("msg_id") == header["msg_id"]:
                messages.append(message)
        return messages

    path = f"api/kernels/{ask(address, 'POST', 'api/kernels').json()['id']}"
    try:
        with sockets.connect(f"ws{address[4:]}/{path}/channels?token={TOKEN}", proxy=None) as line:
            yield run
    finally:
        assert ask(address, "DELETE", path).ok


@contextmanager
def kernel(address):
    """It gives a cell's text. An error fails the test."""

    def run(code):
        contents = [message["content"] for message in messages(f"import os, shutil\n{code}")]
        assert not [each for each in contents if "ename" in each]
        return "".join(each.get("text", "") for each in contents)

    with kernel_messages(address) as messages:
        yield run
