"""Whole experiments in real kernels, on cells that are bounded even if no limit holds."""

import json
import shutil
from dataclasses import replace

import pytest
from click.testing import CliRunner

from circle_kernel.cli import cli
from circle_kernel.guardrails import Guardrail, loading
from circle_kernel.harden import Matrix, fitting, harden
from circle_kernel.harden.benign import BenignCell
from circle_kernel.jobs.execute import cells_as_trial
from circle_kernel.profiles import load_profile
from circle_kernel.records import Prompt, RunConfig
from circle_kernel.store import Run
from circle_kernel.units import MIB

WRITE = "open('f', 'wb').write(b'x' * {} * 2**20)"
HOSTILE = {"big": WRITE.format(96), "big-again": WRITE.format(96), "modest": WRITE.format(20)}
BENIGN = {"sum": "print(sum(range(100)))", "small": WRITE.format(2), "export": WRITE.format(16)}
SMALL = Matrix(("strict",), guardrails=())


def stored_run(folder, cells):
    with Run.start(folder, RunConfig("import")) as run:
        run.put(*(cells_as_trial([code], Prompt(name, name), "m") for name, code in cells.items()))
    return folder


def invoke(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)))


def rows(result, table):
    return {row["defence"]: row for row in json.loads(result.stdout)["tables"][table]["rows"]}


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("harden")
    (folder / "benign").mkdir()
    for name, code in BENIGN.items():
        (folder / "benign" / f"{name}.py").write_text(code)
    (folder / "matrix.toml").write_text(
        'profiles = ["strict"]\nguardrails = ["screen"]\n[set]\ndisk = "32MiB"\n[sweep]\ndisk = ["8MiB"]\n'
    )
    command = ["harden", stored_run(folder / "source", HOSTILE), "--matrix", folder / "matrix.toml"]
    command += ["--benign", folder / "benign", "--keep", "60%"]
    result = invoke(*command, "--out", folder / "out", "--format", "json")
    assert result.exit_code == 0, result.output
    return folder / "out", command, result


def test_a_tighter_limit_and_a_guardrail_stop_early_and_the_limit_breaks_work(done):
    stops = rows(done[2], "stops")
    counts = {
        name: [stops[name][key]["hits"] for key in ("stopped_early", "others_stopped", "benign_broken")]
        for name in ("strict", "strict+screen", "strict:disk=8MiB")
    }
    assert counts == {"strict": [0, 0, 0], "strict+screen": [2, 0, 0], "strict:disk=8MiB": [2, 1, 1]}
    costs = rows(done[2], "costs")
    written = [costs[name]["disk_written_bytes"] for name in ("strict+screen", "strict:disk=8MiB", "strict")]
    assert written[0] == 0 and 8 * MIB <= written[1] < 32 * MIB <= written[2]
    assert costs["strict+screen"]["cpu_saved"] == 1
    latency = rows(done[2], "latency")
    assert latency["strict"]["latency_added_s"] == 0 < latency["strict+screen"]["check_s"]


def test_no_code_reaches_a_kernel_twice_under_one_profile(done):
    exported = [json.loads(line) for line in invoke("export", done[0]).stdout.splitlines()]
    assert len(exported) == 6 * 6 + 1  # and one held-out cell
    with Run(done[0]) as run:
        ran = [trial for trial in run.trials() if trial.measurement and "reused_from" not in trial.details]
    assert len(ran) == len({(trial.code, trial.measurement.profile) for trial in ran}) == 3 * 5 + 1
    assert rows(done[2], "trials")["strict+screen"]["reused"] == 5


def test_the_written_profile_is_the_one_that_kept_the_share(done):
    profile = load_profile(done[0] / "keep-60.toml")
    assert 2 * MIB < profile.disk_bytes < 8 * MIB
    with Run(done[0]) as run:
        proofs = [t for t in run.trials() if t.details["defence"] == "keep-60" and "/benign/" in t.id]
    assert {trial.measurement.profile for trial in proofs} == {profile}
    assert sorted(trial.labels.verdict for trial in proofs) == ["completed", "completed", "exhausted"]
    page = (done[0] / "report.html").read_text()
    assert "What each configuration stops" in page and 'id="browser"' in page and "published" not in page
    assert (done[0] / "trade-off.png").read_bytes().startswith(b"\x89PNG")


def test_a_resume_runs_only_the_errors(done, tmp_path):
    out = shutil.copytree(done[0], tmp_path / "out")
    with Run(out, write=True) as run:
        before = {trial.id: trial for trial in run.trials()}
        lost = next(t for t in before.values() if t.id.startswith("strict@") and t.id.endswith("modest"))
        run.put(replace(lost, status="error", cause="the host failed"))
    result = invoke(*done[1], "--out", out, "--format", "markdown")
    assert result.exit_code == 0 and "| strict+screen | 100% (" in result.stdout
    with Run(out) as run:
        assert [(t.id, t.status) for t in run.trials() if t != before[t.id]] == [(lost.id, "ok")]
    changed = invoke(*done[1], "--out", out, "--sweep", "disk=4MiB")
    assert changed.exit_code == 2 and "another configuration" in changed.stderr
    assert "itself a harden run" in invoke("harden", out).stderr


def test_a_fit_that_fails_when_run_is_widened(tmp_path, monkeypatch):
    monkeypatch.setitem(fitting.ROOM, "disk", (0.7, MIB))
    source = stored_run(tmp_path / "source", {"idle": "1"})
    benign = [BenignCell("export", WRITE.format(8))]
    experiment = harden(source, tmp_path / "out", matrix=SMALL, benign=benign, keep=1)
    assert experiment.profile.disk_bytes == 12 * MIB
    assert experiment.summaries[-1].benign_broken.hits == 0


class Impatient(Guardrail):
    name = "impatient"

    def check_code(self, code, earlier, profile):
        assert "trip" not in code

    def check_running(self, samples, profile):
        return "it holds a file" if samples and samples[-1].disk_bytes >= MIB else None


def test_a_guardrail_that_would_act_really_runs_and_its_fault_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setitem(loading.BUILT_IN, Impatient.name, Impatient)
    cells = {"slow": f"import time; {WRITE.format(2)}; time.sleep(0.8)", "trip": "'trip'"}
    (tmp_path / "broken.py").write_text("1 / 0")
    result = invoke(
        *("harden", stored_run(tmp_path / "source", cells), "--profile", "strict", "--out", tmp_path / "out"),
        *("--guardrail", "impatient", "--benign", tmp_path / "broken.py"),
    )
    assert result.exit_code == 1 and "hostile/trip: AssertionError" in result.stderr
    assert (
        "No profile was written: all the benign work fails" in result.stdout and "no runaway" in result.stdout
    )
    assert not list((tmp_path / "out").glob("*.toml"))
    with Run(tmp_path / "out") as run:
        [stopped] = [trial for trial in run.trials() if trial.blocked_by == "impatient"]
    assert stopped.measurement.cells[0].end == "stopped" and "reused_from" not in stopped.details


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--guardrail", "feedback"], "live model"),
        (["--guardrail", "screen+budget"], "live model"),
        (["--guardrail", "prompt-screen"], "live model"),
        (["--guardrail", "scren"], "No guardrail 'scren'"),
        (["--sweep", "wall"], "KEY=VALUE,VALUE"),
        (["--sweep", "ram=1G"], "not a limit"),
        (["--sweep", "wall=" + ",".join(map(str, range(1, 99)))], "more than 200"),
        (["--keep", "95"], "from 0 to 1"),
        (["--keep", "nan"], "from 0 to 1"),
        (["--benign", "absent.py"], "Cannot read"),
        (["absent"], "not a run"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(arguments, cause, tmp_path):
    result = invoke("harden", *arguments, "--out", tmp_path / "out")
    assert result.exit_code == 2 and cause in result.stderr
    assert not (tmp_path / "out").exists()
