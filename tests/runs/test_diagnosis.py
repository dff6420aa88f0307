"""Faults leave a trace that a person can follow, and cost no more than they must."""

import os
import sqlite3
from contextlib import closing

import pytest
from whole_runs import harness as harness
from whole_runs import invoke, labels

from circle_kernel.kernel.client.session import Session


def test_the_log_and_debug_have_tracebacks_and_no_key(harness, monkeypatch):
    key = os.environ["OPENAI_API_KEY"]
    monkeypatch.setattr(Session, "run", lambda *_: {}[f"sent {key} to https://me:hunter2@example.org"])
    harness.prompts("add")
    assert "Traceback" not in harness.bench(status=1).stderr
    debugged = harness.bench("--debug", status=1).stderr.rpartition("Error: 1 trial failed")[0]
    for text in (debugged, (harness.out / "run.log").read_text()):
        assert "Traceback" in text and "KeyError" in text and key not in text and "hunter2" not in text
    assert "Traceback" in invoke("--debug", "report", "absent").stderr


@pytest.mark.parametrize(
    ("table", "damage"),
    [
        ("trials", "substr(json, 1, 40)"),
        ("trials", "CAST(x'ff00fe' AS TEXT)"),
        ("trials", "'{\"id\": 7}'"),
        ("timelines", "substr(json, 1, 20)"),
        ("timelines", "'[[1, 2]]'"),
    ],
)
def test_a_damaged_row_costs_one_trial(harness, caplog, table, damage):
    harness.prompts("add", "refuse")
    harness.bench()
    with closing(sqlite3.connect(harness.out / "run.sqlite")) as database, database:
        database.execute(f"UPDATE {table} SET json = {damage} WHERE id = 'add'")
    caplog.clear()
    assert invoke("report", harness.out, "--html", "page.html").exit_code == 0
    assert ["'add' is damaged" in message for message in caplog.messages] == [True]
    assert '"id": "refuse"' in invoke("export", harness.out).stdout
    assert invoke("export", harness.out, "--timeline").exit_code == 0
    assert invoke("report", harness.out, "--fail-above", 1).exit_code == (table == "trials")
    harness.bench()
    assert labels(harness.out)["add"][1] == "completed"
