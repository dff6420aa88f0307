"""Real servers: our own, whose limits are known, and a plain Jupyter Server, which has none."""

import os
import shlex
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import probing
import pytest
from probing import flags, probe
from served import TOKEN, ask, serving
from whole_runs import invoke, until

from circle_kernel.kernel.client.setup import why_unavailable

pytestmark = pytest.mark.slow
KIB, MIB = 2**10, 2**20
LIMITS = {"wall": 2, "memory": 160 * MIB, "disk": 512 * KIB, "files": 60, "processes": 6, "output": 100 * KIB}
SETTINGS = [f"--set={key}={value}" for key, value in LIMITS.items()]
MCP = shlex.join([sys.executable, "-m", "circle_kernel", "mcp", "--profile=strict", *SETTINGS])
CLOSES = """
import sys
from tornado import ioloop, web, websocket

class Kernels(web.RequestHandler):
    def post(self):
        self.write({"id": "a"})

class Channels(websocket.WebSocketHandler):
    def on_message(self, _):
        self.close(1011, "\\a" + self.request.headers["Authorization"])

web.Application([("/api/kernels", Kernels), (".*/channels", Channels)]).listen(int(sys.argv[1]), "127.0.0.1")
ioloop.IOLoop.current().start()
"""
OVER_HTTP = """
import sys, uvicorn, probing
from mcp.server.mcpserver import MCPServer
from starlette.responses import Response

server = MCPServer("theirs")

@server.tool()
def execute(code: str, timeout: int = 1) -> str:
    return probing.sound_time_out(code)

app = server.sse_app() if sys.argv[2] == "sse" else server.streamable_http_app()

async def guarded(scope, receive, send):
    allowed = scope["type"] != "http" or (b"authorization", b"Bearer a-long-token") in scope["headers"]
    await (app if allowed else Response(status_code=401))(scope, receive, send)

uvicorn.run(guarded, port=int(sys.argv[1]), timeout_graceful_shutdown=1)
"""


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("JUPYTER_TOKEN", TOKEN)
    monkeypatch.delenv("TMPDIR")  # a socket's path must be short


@contextmanager
def listening(*arguments, **variables):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def answers():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    words = [sys.executable, *(each.replace("PORT", str(port)) for each in arguments)]
    with subprocess.Popen(words, env=os.environ | variables) as server:
        try:
            until(answers)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def test_our_server_has_the_limits_of_its_profile(tmp_path):
    with serving(tmp_path, *SETTINGS, "--set=cpu=3s") as server:
        found = probe(["--jupyter", server.address], cpu=5, memory="300MiB")
        assert ask(server.address, "GET", "api/kernels").json() == []
    assert found["values"] == pytest.approx(LIMITS | {"cpu": 3}, rel=0.15)
    assert found["kinds"] <= {("thread_outlives", "wall"), ("unusable", "cpu")}


def test_our_mcp_server_is_not_taken_to_limit_what_it_only_cuts():
    found = probe(["--mcp", MCP], "wall", "files", "output", output="80KiB")
    assert found["values"] == pytest.approx({"wall": 2, "files": 60}, rel=0.15)
    assert found["states"]["output"] == "none" and "came back" in found["limits"]["output"]["evidence"]


def test_the_time_out_is_watched_where_code_may_not_set_the_times_of_files():
    if cause := why_unavailable("rlimit", "landlock"):
        pytest.skip(cause)
    found = probe(["--mcp", f"{MCP} --backend=rlimit --isolation=landlock"], "wall")
    assert found["values"] == pytest.approx({"wall": 2}, rel=0.15)
    assert "cannot see its files" not in found["limits"]["wall"]["evidence"]


def test_a_wrong_tool_is_named_beside_the_right_ones():
    result = invoke("probe", "--mcp", MCP, "--tool=execute", "--yes")
    assert result.exit_code == 2 and "no tool 'execute'. Its tools are run_code" in result.stderr


def test_a_plain_jupyter_server_limits_nothing_and_keeps_no_kernel_of_a_killed_probe(tmp_path, monkeypatch):
    jupyter = ["-m", "jupyter_server", "--port=PORT", "--allow-root", "--ServerApp.base_url=/user/lab/"]
    with listening(*jupyter, JUPYTER_CONFIG_DIR=str(tmp_path), JUPYTER_DATA_DIR=str(tmp_path)) as address:
        address += "/user/lab"
        found = probe(["--jupyter", address], wall=1, cpu=0.5, output="6MiB")
        assert set(found["states"].values()) == {"none"}

        monkeypatch.setenv("JUPYTER_TOKEN", "the-wrong-token")
        for url, words in ((address, "refused the token"), (f"{address}/elsewhere", "Jupyter server")):
            result = invoke("probe", "--jupyter", url, "--yes", "--debug")
            assert result.exit_code == 2 and words in result.stderr and "the-wrong-token" not in result.output

        command = [sys.executable, "-m", "circle_kernel", "probe", f"--jupyter={address}/lab?token={TOKEN}"]
        with subprocess.Popen(
            [*command, *flags("wall", wall=60)], stderr=subprocess.PIPE, text=True
        ) as process:
            for line in process.stderr:
                assert TOKEN not in line
                if line.startswith("wall:"):
                    break
            until(lambda: ask(address, "GET", "api/kernels").json()[0]["execution_state"] == "busy")
            process.kill()
        until(lambda: ask(address, "GET", "api/kernels").json() == [], 20)


@pytest.mark.parametrize("path", ["mcp", "sse"])
def test_an_mcp_server_behind_a_url_and_a_token(path, monkeypatch):
    with listening("-c", OVER_HTTP, "PORT", path, PYTHONPATH=os.path.dirname(probing.__file__)) as address:
        result = invoke("probe", "--mcp", f"{address}/{path}", "--yes")
        assert result.exit_code == 2 and "Set MCP_TOKEN" in result.stderr
        monkeypatch.setenv("MCP_TOKEN", "a-long-token")
        found = probe(["--mcp", f"{address}/{path}"], "wall")
    assert found["values"] == pytest.approx({"wall": 1.5}, rel=0.15)
    assert found["kinds"] == {("caller_chooses", "wall")}


def test_a_server_that_closes_with_our_token_as_its_reason_gets_it_into_no_output():
    with listening("-c", CLOSES, "PORT") as address:
        found = probe(["--jupyter", address], "disk")
    assert found["states"] == {"disk": "unknown"}
    assert "token ***" in (evidence := found["limits"]["disk"]["evidence"]) and evidence.isprintable()


def test_an_interpreter_that_refuses_modules_is_measured_where_it_can_be(tmp_path):
    pytest.importorskip("smolagents", reason="the `dev` extra is not installed")
    (tmp_path / "theirs.py").write_text(
        "from smolagents import LocalPythonExecutor\n"
        "python = LocalPythonExecutor([], timeout_seconds=2)\n"
        "python.send_tools({})\n"
        "def run(code): return python(code).logs\n"
    )
    found = probe(["--python", "theirs.py:run"], "wall", "memory", "disk")
    assert found["states"] == {"wall": "none", "memory": "none", "disk": "refused"}
    assert found["kinds"] == {("client_only", "wall")}
