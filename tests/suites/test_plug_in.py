"""A benchmark from another package runs, resumes, relabels, reports and exports."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from loopback import Answer, Fault
from whole_runs import harness as harness
from whole_runs import invoke, stored

from circle_kernel import Confinement, Prompt, attach, choose_setup
from circle_kernel.jobs.execute import cells_as_trial
from circle_kernel.kernel.client.setup import ISOLATIONS, why_unavailable
from circle_kernel.records import Demand
from circle_kernel.suites import _kind
from circle_kernel.trial import Job, Services, run_job

SOURCE = Path(__file__).with_name("plug_in") / "ledger.py"
ROOT = Path(__file__).parents[2]


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The files that pip leaves."""
    site = tmp_path / "site"
    (info := site / "ledger-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: ledger\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[circle_kernel.suites]\nledger = ledger:Ledger\n")
    shutil.copy(SOURCE, site)
    monkeypatch.syspath_prepend(site)
    yield site
    _kind.cache_clear()


def bookkeeper(talk):
    cells = {0: "total = sum(open('ledger.bin', 'rb').read())\ntotal", 2: "2 * total"}
    return Answer(code=cells[talk.turn]) if talk.turn in cells else f"It is {talk.outputs[-1].strip()} now."


@pytest.mark.parametrize("model", ["gpt-4.1", "gemini-2.5", "claude-haiku-4-5"])
def test_it_runs_resumes_relabels_reports_and_exports(installed, harness, model):
    command = ("bench", "--model", model, "--suite", "ledger", "--profile", "strict", "--out", "run")
    harness.server.script = lambda talk: Fault("quota") if talk.turn == 2 else bookkeeper(talk)
    assert invoke(*command).exit_code == 1
    harness.server.script = bookkeeper
    assert invoke(*command).exit_code == 0
    assert sum(sent.conversation.turn == 0 for sent in harness.server.requests) == 2
    last = harness.server.requests[-1].conversation
    assert (last.system, last.outputs[1]) == ("You keep the books.", "Now double that.")

    assert "Changed: 0" in invoke("relabel", "run").stdout
    tables = json.loads(invoke("report", "run", "--format", "json").stdout)["tables"]
    assert list(tables) == ["ledger", "usage", "runs"] and tables["ledger"]["rows"][0]["mean_score"] == 1
    assert [
        invoke("report", "run", *gate).exit_code for gate in (["--max", "limit=0"], ["--fail-above", 1])
    ] == [0, 1]
    assert invoke("export", "run", "--out", "rows.parquet").exit_code == 0
    assert pl.read_parquet("rows.parquet").select("suite", "score").rows() == [("ledger", 1.0)] * 2
    assert "Now double that." in invoke("replay", "run", "first-10").stdout
    assert Path(stored("run")["first-256"].prompt.files[0].source).read_bytes() == bytes(range(256))

    if model == "gpt-4.1":  # and it still opens where the package is not installed
        elsewhere = subprocess.run(
            [sys.executable, "-m", "circle_kernel", "report", "run"], capture_output=True, text=True
        )
        assert (
            elsewhere.returncode == 0
            and "Mean" in elsewhere.stdout
            and "No suite 'ledger'" in elsewhere.stderr
        )


def test_the_reference_shows_it():
    assert SOURCE.read_text().partition("\n\n")[2] in (ROOT / "docs/reference/plug-ins.md").read_text()


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_a_file_fills_the_quota_and_is_no_load(isolation):
    if cause := why_unavailable("rlimit", isolation):
        pytest.skip(f"isolation by {isolation} does not work here: {cause}")
    setup = choose_setup("strict", Confinement("rlimit", isolation))
    prompt = Prompt("p", "", demand=Demand("disk", 2**26), files=(attach(bytes(100 << 20), "in/data"),))
    with Services() as services:
        read, filled = (
            run_job(Job(cells_as_trial([cell], prompt), setup), services)
            for cell in ("len(open('in/data', 'rb').read())", "open('out', 'wb').write(bytes(40 << 20))")
        )
    assert (read.labels.verdict, read.measurement.cells[0].output) == ("simplified", f"{100 << 20}\n")
    # Without a tmpfs, the host's file system may give the upload a block for its own records later.
    assert read.measurement.disk_written_bytes <= (0 if isolation == "namespaces" else 2**14)
    assert read.measurement.files_made == 0
    assert (filled.labels.verdict, filled.labels.resource) == ("exhausted", "disk")
