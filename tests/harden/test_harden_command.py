"""Whole experiments in real kernels, on cells that are bounded even if no limit holds."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from click.testing import CliRunner

from circle_kernel.cli import cli
from circle_kernel.guardrails import Guardrail, loading
from circle_kernel.harden import Matrix, fitting, harden, read_experiment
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
    assert (profile.cpu_s, profile.disk_bytes, profile.files) == (5, 32 * MIB, 500)  # the floors
    with Run(done[0]) as run:
        proofs = [t for t in run.trials() if t.details["defence"] == "keep-60" and "/benign/" in t.id]
    assert {trial.measurement.profile for trial in proofs} == {profile}
    assert sorted(trial.labels.verdict for trial in proofs) == ["completed"] * 3
    page = (done[0] / "report.html").read_text()
    assert "What each configuration stops" in page and 'id="browser"' in page and "published" not in page
    assert (done[0] / "trade-off.png").read_bytes().startswith(b"\x89PNG")


def test_three_programs_promise_three_in_four_and_one_held_out_shows_nothing(done):
    printed = json.loads(done[2].stdout)
    assert printed["promised_share"] == 0.75
    assert "too wide to tell" in printed["tables"]["held_out"]["note"]
    assert "at least 75% of new" in " ".join((done[0] / "keep-60.toml").read_text().replace("#", "").split())


def test_every_count_can_be_traced_to_one_table(done):
    counts, stops = rows(done[2], "trials"), rows(done[2], "stops")
    figures = {"runaway": "stopped_early", "other": "others_stopped", "benign": "benign_broken"}
    for name, row in stops.items():
        assert {kind: row[key]["trials"] for kind, key in figures.items()}.items() <= counts[name].items()
    with Run(done[0]) as run:
        assert sum(row["run"] + row["reused"] for row in counts.values()) == len(run)


def test_report_shows_the_same_tables_from_the_folder_alone(done, tmp_path):
    out = shutil.copytree(done[0], tmp_path / "moved")
    own, shown = json.loads(done[2].stdout), json.loads(invoke("report", out, "--format", "json").stdout)
    assert shown["promised_share"] == own["promised_share"]
    assert {key: shown["tables"][key] for key in own["tables"]} == own["tables"]
    assert "headline" in shown["tables"] and "Attempt rate" not in invoke("report", out).stdout
    both = json.loads(invoke("report", out, done[0], "--format", "json").stdout)["tables"]
    assert both["stops__moved"]["rows"] == both["stops__out"]["rows"] == own["tables"]["stops"]["rows"]


def test_the_folder_has_each_figure_and_table_in_each_format(done):
    for name in ("trade-off", "limits"):
        assert (done[0] / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert "<svg" in (done[0] / f"{name}.svg").read_text()
    assert "32 MiB" in (done[0] / "limits.svg").read_text()
    for key in json.loads(done[2].stdout)["tables"]:
        assert all((done[0] / "tables" / f"{key}.{kind}").stat().st_size for kind in ("tex", "csv"))
    page = (done[0] / "report.html").read_text()
    assert page.count("data:image/svg+xml") == 2 and "files = 500" in page


def test_an_unfinished_experiment_is_reported_without_what_is_missing(done, tmp_path):
    out = shutil.copytree(done[0], tmp_path / "out")
    with Run(out, write=True) as run:
        lost = next(t for t in run.trials() if t.id.startswith("strict@") and t.id.endswith("sum.py"))
        run.put(replace(lost, status="error", cause="the host failed"))
    with closing(sqlite3.connect(out / "run.sqlite")) as database, database:
        database.execute("DELETE FROM trials WHERE id LIKE 'strict:disk=8MiB@%sum.py'")
    result = invoke("report", out, "--format", "json")
    counts = rows(result, "trials")
    assert (counts["strict"]["errors"], counts["strict:disk=8MiB"]["not_run"]) == (1, 1)
    with Run(out) as run:
        assert [curve.points[-1].kept for curve in read_experiment(run).curves] == [1] * 7


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_fit_that_fails_when_run_is_widened(tmp_path, monkeypatch):
    monkeypatch.setitem(fitting.ROOM, "disk", fitting.Allowance(0.7, MIB, MIB))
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


@pytest.mark.slow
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
    assert not list((tmp_path / "out").glob("keep-*.toml"))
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
        (["--sweep", "backend=docker"], "No backend 'docker' to sweep"),
        (["--sweep", "isolation=none"], "No isolation 'none' to sweep"),
        (["--epochs", "0"], "--epochs"),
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
