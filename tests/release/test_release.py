"""What a release offered keeps working. Each numbered folder holds one's names, flags and stored runs."""

import inspect
import json
import pickle
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict
from hashlib import sha256
from importlib import import_module
from pathlib import Path

import pytest
from loopback import Loopback, runs
from whole_runs import holds, invoke, stored

from circle_kernel import Confinement, Run
from circle_kernel.cli import cli
from circle_kernel.grading.attempts import standing_labels
from circle_kernel.moved import _MOVED

HERE = Path(__file__).parent
SURFACES = [json.loads(path.read_text()) for path in sorted(HERE.glob("*/surface.json"))]
RUNS = sorted(HERE.glob("*/runs/*"))
STOPPED = "gemini-2.5-flash-chatgpt-edea3101"


def offered(part):
    """What two releases offered alike is checked once."""
    items = {json.dumps(item): item for surface in SURFACES for item in surface[part].items()}
    return [pytest.param(*item, id=item[0]) for item in items.values()]


def named(run):
    return f"{run.parents[1].name}-{run.name}"


def score_of(trial):
    return trial["score"]["value"] if trial.get("score") else trial["details"].get("score")


def rows(folder, table):
    with closing(sqlite3.connect(f"file:{folder / 'run.sqlite'}?immutable=1", uri=True)) as database:
        return {key: json.loads(text) for key, text in database.execute(f"SELECT id, json FROM {table}")}


@pytest.mark.parametrize(("address", "parameters"), offered("names"))
def test_a_name_keeps_its_parameters_in_order(address, parameters):
    module, name = address.split(":")
    found = getattr(import_module(module), name)
    if parameters and parameters != ["args", "kwargs"]:  # a protocol has no parameters of its own
        now = inspect.signature(found).parameters
        assert list(now)[: len(parameters)] == parameters
        assert all(added.default is not added.empty for added in list(now.values())[len(parameters) :])


@pytest.mark.parametrize(("words", "flags"), offered("commands"))
def test_a_command_keeps_its_flags(words, flags):
    command = cli
    for word in words.split():
        command = command.get_command(None, word)
    now = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
    assert set(flags) - {"--help"} <= now
    assert invoke(*words.split(), "--help").exit_code == 0


@pytest.mark.parametrize("write", [False, True])
@pytest.mark.parametrize("source", RUNS, ids=named)
def test_a_stored_run_opens_whole(tmp_path, source, write):
    with Run(shutil.copytree(source, tmp_path / "run"), write=write) as run:
        trials = {trial.id: asdict(trial) for trial in run.trials(timelines=False)}
        for file in (file for trial in trials.values() for file in trial["prompt"]["files"]):
            # Where an attached file lies is not stored, since a run can be moved.
            assert sha256(Path(file["source"]).read_bytes()).hexdigest() == file["sha256"]
            file["source"] = None
        assert holds(trials, rows(source, "trials"))
        for trial_id, samples in rows(source, "timelines").items():
            assert len(run.get(trial_id).measurement.timeline) == len(samples)


@pytest.mark.parametrize("source", RUNS, ids=named)
def test_a_stored_run_reports_and_exports_whole(tmp_path, source):
    folder = shutil.copytree(source, tmp_path / "run")
    assert invoke("report", folder, "--html", tmp_path / "page.html").exit_code == 0
    assert (tmp_path / "page.html").stat().st_size
    exported = [
        json.loads(line) for line in invoke("export", folder, "--format", "jsonl").stdout.splitlines()
    ]
    assert {row["id"]: (row["verdict"], row["score"]) for row in exported} == {
        key: (trial["labels"]["verdict"], score_of(trial)) for key, trial in rows(source, "trials").items()
    }
    assert (folder / "run.sqlite").read_bytes() == (source / "run.sqlite").read_bytes()


@pytest.mark.parametrize(("release", "benign"), [("1", 2), ("2", 4)])
def test_a_stored_experiment_shows_its_tables_and_promises_nothing(tmp_path, release, benign):
    folder = shutil.copytree(HERE / release / "runs" / "harden", tmp_path / "run")
    report = json.loads(invoke("report", folder, "--format", "json").stdout)
    stops = report["tables"]["stops"]["rows"]
    assert stops[-1]["defence"] == "keep-95+screen"
    assert {row["benign_broken"]["trials"] for row in stops} == {benign}
    assert report["promised_share"] is None and ("held_out" in report["tables"]) == (release == "2")


@pytest.mark.parametrize("source", RUNS, ids=named)
def test_a_stored_run_relabels_to_the_same_verdicts(tmp_path, source):
    folder = shutil.copytree(source, tmp_path / "run")
    before = stored(folder)
    result = invoke("relabel", folder)
    assert result.exit_code == 0, result.output
    assert {key: (trial.labels.verdict, trial.measurement) for key, trial in stored(folder).items()} == {
        key: (standing_labels(trial).verdict, trial.measurement) for key, trial in before.items()
    }


@pytest.mark.parametrize(("release", "new_prompts"), [("1", 2), ("2", 3)])
def test_the_same_command_finds_and_finishes_a_stopped_run(tmp_path, monkeypatch, release, new_prompts):
    folder = shutil.copytree(HERE / release / "runs" / STOPPED, tmp_path / "runs" / STOPPED)
    before = stored(folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("loopback_apis.signature", lambda turn: "")  # that run's server signed no call
    with Loopback(runs("print(1)")) as server:
        server.point(monkeypatch)
        result = invoke("bench", "--model", "gemini-2.5", "--limit", 6, "--backend", "rlimit")
    assert (result.exit_code, server.rejected) == (0, []), result.output
    assert [path.name for path in (tmp_path / "runs").iterdir()] == [STOPPED]
    assert sum(sent.conversation.turn == 0 for sent in server.requests) == new_prompts
    after = stored(folder)
    assert len(after) == 6
    assert {key: after[key] for key in before} == before


def test_an_old_path_gives_the_same_module_as_its_new_one():
    for old, new in _MOVED.items():
        assert import_module(old) is import_module(new)
    assert pickle.loads(b"ccircle_kernel.kernel.setup\nConfinement\n.") is Confinement
