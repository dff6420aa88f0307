import json
import os
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from whole_runs import until

requests = pytest.importorskip("requests", reason="the `dev` extra is not installed")
clients = pytest.importorskip("jupyter_kernel_client", reason="the `dev` extra is not installed")
websocket = pytest.importorskip("websocket", reason="the `dev` extra is not installed")
pytest.importorskip("jupyter_server", reason="the `serve` extra is not installed")

TOKEN = "a-token-for-tests"
HOG = "import time; held = b'x' * 250 * 2**20; time.sleep(2)"


@contextmanager
def serving(folder, *options):
    """The user's own Jupyter settings ask for no token."""
    (folder / "jupyter_server_config.py").write_text("c.IdentityProvider.token = ''")
    limits = ["--profile=strict", "--set=memory=160MiB", "--set=disk=1MiB"]
    command = [sys.executable, "-m", "circle_kernel", "serve", "--port=0", *limits, *options]
    variables = os.environ | {"JUPYTER_TOKEN": TOKEN, "JUPYTER_CONFIG_DIR": str(folder)}
    with psutil.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
            processes = server.children(recursive=True)
        finally:
            server.terminate()
        assert server.wait(30) == 0
    until(lambda: not any(each.is_running() and each.status() != "zombie" for each in processes), 20)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("settings"), "--max-kernels=2", "--max-outputs=600KiB") as address:
        yield address


def ask(address, method, path, token=TOKEN, **body):
    with requests.Session() as session:
        session.trust_env = False
        headers = {"Authorization": f"token {token}"} if token else {}
        return session.request(
            method, f"{address}/{path}", headers=headers, json=body or None, allow_redirects=False
        )


def put(address, name, text):
    return ask(address, "PUT", f"api/contents/{name}", type="file", format="text", content=text).status_code


def shown(client, code):
    return "".join(
        each.get("text") or each.get("evalue", "") for each in client.execute(code, timeout=60)["outputs"]
    )


@pytest.mark.slow
def test_a_client_keeps_state_moves_files_and_carries_on_after_many_kills(address):
    assert put(address, "early", "6") == 201
    with clients.JupyterKernelClient(server_url=address, token=TOKEN) as client:
        assert put(address, "late", "7") == 201
        shown(client, "import os; a, b = (int(open(name).read()) for name in ('early', 'late'))")
        assert (
            shown(client, "print(a * b, file=open('out', 'w')); print(os.getenv('JUPYTER_TOKEN'))")
            == "None\n"
        )
        assert "160 MiB" in shown(client, HOG)
        for _ in range(6):  # Jupyter gives up after five
            assert client.execute("import os; os._exit(1)", timeout=60)["status"] == "error"
        assert ask(address, "GET", "api/contents/out").json()["content"] == "42\n"
        assert ask(address, "DELETE", "api/contents/late").ok
        assert (
            shown(client, "import os; os.symlink('/etc/passwd', 'link'); print(*sorted(os.listdir()))")
            == "early link out\n"
        )
        assert ask(address, "GET", "files/link").status_code == 404
        shown(client, "open('large', 'w').write('x' * 700_000); open('last', 'w').close()")
        assert "delete some" in ask(address, "GET", "api/contents/large").text
        shown(client, "open('last', 'w').write('words')")
    assert ask(address, "GET", "files/last").text == "words"
    with clients.JupyterKernelClient(server_url=address, token=TOKEN) as other:
        assert shown(other, "import os; print(*os.listdir())") == "early\n"
    assert put(address, "huge", "x" * 2**21) == 413


def test_a_bare_websocket_gets_an_end_for_each_cell_of_a_killed_kernel(address):
    """As Open WebUI and AutoGen speak: JSON, with no subprotocol."""
    kernel = f"api/kernels/{ask(address, 'POST', 'api/kernels').json()['id']}"
    url = f"ws{address[4:]}/{kernel}/channels"
    with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
        websocket.create_connection(url, timeout=60)
    line = websocket.create_connection(f"{url}?token={TOKEN}", timeout=60)

    def run(*cells):
        for code in cells:
            header = {
                "msg_id": code,
                "msg_type": "execute_request",
                "session": "s",
                "username": "",
                "version": "5.3",
            }
            content = {"code": code, "silent": False}
            line.send(
                json.dumps(
                    {
                        "header": header,
                        "parent_header": {},
                        "metadata": {},
                        "content": content,
                        "channel": "shell",
                    }
                )
            )
        ends, idle = {}, set()
        while len(ends) + len(idle) < 2 * len(cells):
            message = json.loads(line.recv())
            if (code := message["parent_header"].get("msg_id")) in cells:
                if message["msg_type"] == "execute_reply":
                    ends[code] = message["content"]["status"]
                elif message["content"].get("execution_state") == "idle":
                    idle.add(code)
        return [ends[code] for code in cells]

    assert run(HOG, "open('queued', 'w')") == ["error", "error"]
    assert run("import os; assert not os.path.exists('queued')") == ["ok"]
    line.close()
    assert ask(address, "DELETE", kernel).ok


def test_there_is_one_kind_of_kernel_a_capped_number_and_nothing_without_the_token(address):
    for token in (None, "wrong"):
        for method, path in (("POST", "api/kernels"), ("POST", "api/sessions"), ("GET", "api/contents")):
            assert ask(address, method, path, token).status_code == 403
    assert ask(address, "GET", "api/kernels").json() == []
    [spec] = ask(address, "GET", "api/kernelspecs").json()["kernelspecs"].values()
    assert spec["spec"]["metadata"]["kernel_provisioner"]["provisioner_name"] == "circle-kernel"
    assert ask(address, "POST", "api/terminals").status_code == 404
    assert ask(address, "POST", "api/kernels", name="circle-claude").status_code == 404
    started = [ask(address, "POST", "api/kernels", name="python3") for _ in range(3)]
    assert [each.status_code for each in started] == [201, 201, 429]
    for each in started[:2]:
        assert ask(address, "DELETE", f"api/kernels/{each.json()['id']}").ok


@pytest.mark.slow
def test_an_idle_kernel_is_removed_and_its_files_are_kept(tmp_path):
    (files := tmp_path / "files").mkdir()
    with serving(tmp_path, "--idle=2s", f"--folder={files}") as address:
        client = clients.JupyterKernelClient(server_url=address, token=TOKEN)
        client.start()
        shown(client, "open('made', 'w').write('kept')")
        until(lambda: ask(address, "GET", "api/kernels").json() == [], 30)
        client.stop(shutdown_kernel=False)
    assert (files / "made").read_text() == "kept"
