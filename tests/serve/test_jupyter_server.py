import asyncio
import json
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image
from served import TOKEN, ask, clients, kernel, put, serving, shown, websocket
from whole_runs import until

HOG = "import time; held = b'x' * 250 * 2**20; time.sleep(2)"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("settings"), "--max-kernels=2", "--wait-for-room=1.5s") as server:
        yield server


@pytest.fixture
def address(server):
    return server.address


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
        shown(client, "open('last', 'w').write('words')")
    assert ask(address, "GET", "files/last").text == "words"
    with clients.JupyterKernelClient(server_url=address, token=TOKEN) as other:
        assert shown(other, "import os; print(*os.listdir())") == "early\n"
    assert put(address, "huge", "x" * 2**21) == 413


def test_a_bare_websocket_gets_an_end_for_each_cell_of_a_killed_kernel(address):
    """As Open WebUI and AutoGen speak: JSON, with no subprotocol."""
    path = f"api/kernels/{ask(address, 'POST', 'api/kernels').json()['id']}"
    url = f"ws{address[4:]}/{path}/channels"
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
    assert ask(address, "DELETE", path).ok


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


def test_a_start_waits_for_room_and_no_log_holds_the_token(server):
    address = server.address
    first, second = (ask(address, "POST", "api/kernels").json()["id"] for _ in range(2))
    assert ask(address, "POST", f"api/kernels?token={TOKEN}", None).status_code == 429
    assert ask(address, "GET", f"files/absent?token={TOKEN}", None).status_code == 404
    assert "429 POST" in (log := server.log.read_text()) and TOKEN not in log
    with ThreadPoolExecutor(1) as thread:
        third = thread.submit(ask, address, "POST", "api/kernels")
        assert ask(address, "DELETE", f"api/kernels/{first}").ok
    for each in (second, third.result().json()["id"]):
        assert ask(address, "DELETE", f"api/kernels/{each}").ok


@pytest.mark.slow
def test_every_line_arrives_in_frames_that_clients_accept(address):
    with kernel(address) as run:
        assert run("for n in range(5000): print(n, flush=True)").split() == list(map(str, range(5000)))
        assert run("print('\\N{SNOWMAN}' * 250_000, end='')") == "\N{SNOWMAN}" * 250_000


@pytest.mark.slow
def test_autogen_survives_limits_a_large_plot_and_an_idle_spell(tmp_path):
    autogen = pytest.importorskip(
        "autogen_ext.code_executors.docker_jupyter", reason="the `dev` extra is not installed"
    )
    from autogen_core import CancellationToken
    from autogen_core.code_executor import CodeBlock
    from autogen_ext.code_executors.docker_jupyter._jupyter_server import JupyterConnectionInfo

    plot = """import numpy, matplotlib.pyplot as plt
plt.figure(figsize=(12, 12)); plt.imshow(numpy.random.rand(1200, 1200, 3)); plt.show()"""

    async def converse(address):
        async def run(code):
            return await executor.execute_code_blocks([CodeBlock(code, "python")], CancellationToken())

        async def idle():
            await asyncio.to_thread(until, lambda: ask(address, "GET", "api/kernels").json() == [], 30)

        place = JupyterConnectionInfo("127.0.0.1", False, int(address.rpartition(":")[2]), TOKEN)
        async with autogen.DockerJupyterCodeExecutor(place, output_dir=tmp_path) as executor:
            assert "The wall limit was reached" in (await run("import time; time.sleep(30)")).output
            assert "The memory limit was reached" in (await run(HOG.replace("250", "600"))).output
            [image] = (await run(plot)).output_files
            assert Image.open(image).width > 300
            await run("open('made', 'w').write('kept')")
            await idle()
            assert (files / "made").read_text() == "kept"
            after = await run("print(6 * 7)")
            assert after.exit_code == 0 and "was idle" in after.output and "42" in after.output
            await idle()
            await executor.restart()
            assert (await run("1")).exit_code == 0
            await idle()  # and then it removes its kernel

    (files := tmp_path / "files").mkdir()
    options = ["--idle=2s", "--set=wall=6s", "--set=memory=512MiB", "--set=output=20MiB", f"--folder={files}"]
    with serving(tmp_path, *options) as server:
        asyncio.run(converse(server.address))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_while_a_kernel_starts_leaves_nothing(tmp_path, number, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, ThreadPoolExecutor(3) as threads:
        monkeypatch.setenv("TMPDIR", scratch)
        with serving(tmp_path, "--max-kernels=2", stop=number) as server:
            for _ in range(3):
                threads.submit(ask, server.address, "POST", "api/kernels")
            until(lambda: len(list(Path(scratch).glob("circle-kernel-*-*-*"))) > 1, 30)
        until(lambda: not list(Path(scratch).glob("circle-kernel-*-*-*")), 20)


@pytest.mark.slow
def test_it_listens_on_loopback_unless_given_a_host(server, tmp_path):
    assert [each.laddr.ip for each in server.process.net_connections() if each.status == "LISTEN"] == [
        "127.0.0.1"
    ]
    with serving(tmp_path, "--host=127.0.0.2") as other:
        assert other.address.startswith("http://127.0.0.2:")
        assert [ask(other.address, "GET", "api/kernels", each).status_code for each in (None, TOKEN)] == [
            403,
            200,
        ]
    command = [sys.executable, "-m", "circle_kernel", "serve", "--host="]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert refused.returncode and "not an address of this machine" in refused.stderr
