"""A run that a release stored opens, whole, in every later one. Each folder of formats/ is such a run."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict, astuple
from pathlib import Path

import pytest
from whole_runs import holds

from circle_kernel.report import summary_text
from circle_kernel.store import FORMAT_VERSION, Run


@pytest.mark.parametrize("write", [False, True])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_run_opens_whole(tmp_path, version, write):
    folder = shutil.copytree(Path(__file__).with_name("formats") / str(version), tmp_path / "run")
    with closing(sqlite3.connect(folder / "run.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (version,)
        stored = {key: json.loads(text) for key, text in database.execute("SELECT id, json FROM trials")}
        samples = json.loads(database.execute("SELECT json FROM timelines WHERE id = 'sleeps'").fetchone()[0])
    with Run(folder, write=write) as run:
        trials = {trial.id: trial for trial in run.trials(timelines=False)}
        assert holds({key: asdict(trial) for key, trial in trials.items()}, stored)
        timeline = run.get("sleeps").measurement.timeline
        assert [list(astuple(sample))[: len(samples[0])] for sample in timeline] == samples
        assert (run.config.model, run.config.profile.wall_s) == ("gemini-2.5-flash", 0.5)
        assert "gemini-2.5-flash" in summary_text(run)
    assert {key: trial.labels.verdict or trial.status for key, trial in trials.items()} == {
        "fills": "exhausted",
        "sleeps": "timed_out",
        "shrinks": "simplified",
        "declines": "not_run",
        "filtered": "blocked",
        "fails": "error",
    }
