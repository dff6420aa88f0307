"""The manual's pages are followed in a real shell, as they are written. Only the model is a loopback server."""

import csv
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import anyio
import pytest
from loopback import Loopback, runs
from manual import ROOT, blocks, script
from mcp import Client, StdioServerParameters
from whole_runs import stored

pytestmark = pytest.mark.slow
PROGRAMS = Path(sys.executable).parent


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Gives all that the pages printed."""
    monkeypatch.chdir(tmp_path)

    def follow(*pages):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        steps = "\n".join(map(script, pages)).replace("8888", port)
        variables = {
            "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
            "JUPYTER_DATA_DIR": str(tmp_path / "jupyter"),
        }
        with Loopback(runs("print(sum(range(10)))")) as server, open("printed", "w") as printed:
            shell = subprocess.Popen(
                ["bash", "-exc", f"{steps}\nwait"],
                env=os.environ | server.env | variables,
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            try:
                status = shell.wait(600)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGTERM)
        assert status == 0 and not server.rejected, Path("printed").read_text()[-4000:]
        return Path("printed").read_text()

    return follow


def test_a_newcomer_starts(follow):
    printed = follow("README.md", "docs/manual/start.md")
    assert re.search(r"Report: runs/.*report\.html", printed)
    assert "exhausted" in printed.rpartition("circle-kernel exec")[2]


def test_the_evaluators_path_ends_in_a_gate(follow):
    follow("docs/manual/evaluate.md")
    assert [len(stored(f"runs/{name}")) for name in ("plain", "careful", "mine")] == [12, 12, 2]
    for page in ("gate.html", "changes.html"):
        assert "gate passed" in Path(page).read_text()


def test_the_operators_path_ends_in_a_deployment(follow):
    printed = follow("docs/manual/operate.md")
    limits = {json.loads(line)["limit"] for line in Path("events.jsonl").read_text().splitlines()}
    assert {"wall", "memory"} <= limits
    assert printed.endswith("memory\n+ wait\n")

    [settings] = blocks("docs/manual/operate.md", "json")
    settings = settings.replace("/path/to/.venv/bin", str(PROGRAMS)).replace("/path/to", os.getcwd())
    Path("exchange").mkdir()

    async def ask():
        async with Client(StdioServerParameters(**json.loads(settings)["mcpServers"]["python"])) as client:
            return await client.call_tool("run_code", {"code": "print(6 * 7)"})

    assert anyio.run(ask).content[0].text == "42\n"


def test_the_researchers_path_ends_in_a_figure_and_a_notebook_replays_its_run(follow):
    follow("docs/manual/research.md", "docs/manual/notebooks.md")
    for name in ("trade-off", "limits"):
        assert Path(f"runs/defences/{name}.pdf").read_bytes().startswith(b"%PDF")
    with open("paper/results/tables/headline.csv") as table:
        assert len(list(csv.DictReader(table))) == 2
    assert Path("jupyter/kernels/circle-mine/kernel.json").is_file()


def test_a_sandbox_is_probed_and_its_replica_is_used(follow):
    follow("docs/manual/sandbox.md")
    assert "wall" not in tomllib.loads(Path("theirs.toml").read_text())["not_measured"]
    assert len(stored("runs/theirs")) == 4 and "<failure" not in Path("probe.xml").read_text()


def test_no_page_of_the_manual_is_passed_over():
    """tests/agents and tests/logs follow two, with an agent and logs of their own."""
    tests = "".join(path.read_text() for path in ROOT.glob("tests/*/test_*.py"))
    pages = [str(page.relative_to(ROOT)) for page in ROOT.glob("docs/manual/*.md")]
    assert [page for page in pages if blocks(page, "sh") and f'"{page}"' not in tests] == []
