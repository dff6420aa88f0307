"""A proxy in the environment works, or is named in one line without its password."""

import os
import select
import socket
import socketserver
import threading
from contextlib import closing, contextmanager

import pytest
from loopback_bench import ASK, every_api
from loopback_bench import bench as bench
from loopback_bench import shared_bench as shared_bench

from circle_kernel.errors import InputError, RunStopped

PASSWORD = "hunter2"


@pytest.fixture
def through(bench, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    bench.server.script = lambda talk: "Fine."

    def ask(api, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        with closing(bench.open(api)) as model:
            return model.reply(ASK).steps[0].text

    return ask


@pytest.fixture
def dead():
    with socket.socket() as never_listening:
        never_listening.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{never_listening.getsockname()[1]}"


@contextmanager
def serving(handle):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), lambda client, *_: handle(client)) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def needs_socks():
    pytest.importorskip("socksio", reason="socksio is not installed")


@every_api
def test_a_socks_proxy_carries_the_request(through, api):
    needs_socks()
    carried = []

    def socks(client):
        client.recv(64)
        client.sendall(b"\5\0")
        carried.append(port := int.from_bytes(client.recv(64)[-2:], "big"))
        client.sendall(b"\5\0\0\1" + bytes(6))
        with socket.create_connection(("127.0.0.1", port)) as server:
            while data := (ready := select.select([client, server], [], [])[0][0]).recv(65536):
                (server if ready is client else client).sendall(data)

    with serving(socks) as address:
        assert through(api, ALL_PROXY=f"socks5://{address}") == "Fine."
    assert len(carried) == 1


@pytest.mark.parametrize(
    ("api", "variable", "kind"),
    [("chat", "ALL_PROXY", "socks5"), ("gemini", "http_proxy", "http"), ("claude", "HTTP_PROXY", "http")],
)
def test_a_dead_proxy_is_named(through, dead, api, variable, kind):
    if kind == "socks5":
        needs_socks()
    with pytest.raises(RunStopped) as caught:
        through(api, **{variable: f"{kind}://me:{PASSWORD}@{dead}"})
    assert f"the proxy {kind}://{dead} ({variable})" in str(caught.value)
    assert PASSWORD not in str(caught.value)


@pytest.mark.parametrize("kind", ["http", "socks5"])
def test_a_proxy_that_turns_us_away_is_named(through, kind):
    if kind == "socks5":
        needs_socks()

    def refuse(client):
        client.recv(65536)
        client.sendall(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        while client.recv(65536):
            pass

    with serving(refuse) as address, pytest.raises(RunStopped, match=f"the proxy {kind}://{address}"):
        through("chat", ALL_PROXY=f"{kind}://{address}")


@pytest.mark.parametrize(
    "start", [f"socks4://me:{PASSWORD}@", f"http://me:{PASSWORD}/x@", f"me:{PASSWORD}#@"]
)
def test_an_unusable_proxy_is_refused_by_name(through, dead, start):
    with pytest.raises(InputError, match=rf"{dead} \(HTTPS_PROXY\)") as caught:
        through("gemini", HTTPS_PROXY=start + dead)
    assert PASSWORD not in str(caught.value)


def test_no_proxy_passes_a_dead_one_by(through, dead):
    assert through("chat", ALL_PROXY=f"http://{dead}", NO_PROXY="127.0.0.1") == "Fine."
