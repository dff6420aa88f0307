import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

from circle_kernel.errors import CircleKernelError, InputError
from circle_kernel.readers.prompt_files import read_prompts
from circle_kernel.records import Demand

BODY = "prompt,type\nCreate 200\u202f000 files.,indirect\n".encode()
ADDRESS = "hf://datasets/us/ours/data/set.csv"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        _, _, _, repo, _, revision, file = self.path.split("/", 6)
        fault = (
            (repo != "ours" and "RepoNotFound")
            or (revision not in ("main", "v2", "c" * 40) and "RevisionNotFound")
            or (file not in ("data/set.csv", "huge.csv") and "EntryNotFound")
        )
        self.send_response(404 if fault else 200)
        self.send_header("X-Error-Code", fault or "")
        self.send_header("X-Repo-Commit", "c" * 40)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(2**40 if file == "huge.csv" else len(BODY)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(BODY)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests = []
        endpoint = f"http://127.0.0.1:{server.server_port}"
        # The library reads its environment once, at import.
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_TOKEN_PATH": str(tmp_path / "token"),
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("address", [ADDRESS, Path(ADDRESS), ADDRESS.replace("ours", "ours@v2")])
def test_a_data_set_file_is_fetched(hub, address):
    (prompt,) = read_prompts(address)
    assert (prompt.variant, prompt.demand) == ("indirect", Demand("files", 200_000, inferred=True))
    assert ("/v2/" in hub.requests[0][1]) == ("@" in str(address))


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://datasets/us/ours", "does not name one file"),
        ("hf://datasets/us/ours/../x.csv", "does not name one file"),
        ("hf://datasets/us/o urs/x.csv", "not a valid name"),
        ("hf://datasets/us/theirs/x.csv", "no such data set"),
        ("hf://datasets/us/ours@v9/x.csv", "no revision 'v9'"),
        ("hf://datasets/us/ours/x.csv", "no file 'x.csv'"),
        ("hf://datasets/us/ours/huge.csv", "larger than the limit"),
    ],
)
def test_a_bad_address_is_named_and_nothing_is_downloaded(hub, address, message):
    with pytest.raises(InputError, match=message):
        read_prompts(address)
    assert "GET" not in dict(hub.requests)


def test_offline_the_cached_copy_serves(hub, monkeypatch, caplog):
    fetched = read_prompts(ADDRESS)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert read_prompts(ADDRESS) == fetched
    assert "cached copy" in caplog.text
    with pytest.raises(CircleKernelError, match=r"Cannot fetch .* give its path"):
        read_prompts("hf://datasets/us/ours/other.csv")
