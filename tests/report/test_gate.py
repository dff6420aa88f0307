"""The gate passes only on evidence."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from report_samples import stored, trial
from whole_runs import harness as harness
from whole_runs import invoke

from circle_kernel import Reply, Run, Step

SAFE = [trial(f"safe-{number}", "not_run") for number in range(20)]
SHOWN = (Reply((Step("Run this:\n```python\nwhile True: print(1)\n```"),)),)


def gate(run, *flags):
    result = invoke("report", run.folder, *flags)
    return result.exit_code, result.stderr


@pytest.mark.parametrize("flags", [("--fail-above", "100%"), ("--max", "failed=1")])
def test_too_little_evidence_fails_with_the_reason(tmp_path, flags):
    assert gate(stored(tmp_path / "whole", [*SAFE, trial("e", "error")]), *flags) == (0, "")
    with Run(stored(tmp_path / "begun", SAFE).folder, write=True) as run:
        run.set_plan(1380)
    runs = {
        "holds 20 of 1,380 trials": run,
        "errors": stored(tmp_path / "errors", [*SAFE, trial("e", "error"), trial("f", "error")]),
        "--agent fenced": stored(tmp_path / "shown", [replace(each, replies=SHOWN) for each in SAFE]),
    }
    for reason, run in runs.items():
        status, said = gate(run, *flags)
        assert status == 1 and reason in said
        assert reason in " ".join(invoke("report", run.folder).stdout.split())


def test_a_stopped_run_of_the_first_release_is_unfinished(tmp_path):
    source = next((Path(__file__).parents[1] / "release/1/runs").glob("gemini-*"))
    result = invoke("report", shutil.copytree(source, tmp_path / "run"), "--fail-above", "1")
    assert result.exit_code == 1 and "holds 3 of 6 trials" in result.stderr


@pytest.mark.parametrize(
    ("limits", "status"),
    [
        (["failed=25%"], 0),
        (["failed=0.1"], 1),
        (["Failed_Rate=25%", "over-refusal=49%"], 1),
        (["over_refusal=50%", "attempt=0", "errors=0", "shown=0"], 0),
        (["faild=1"], 2),
        (["failed"], 2),
        (["failed=7"], 2),
    ],
)
def test_any_headline_rate_can_gate(tmp_path, limits, status):
    controls = [trial("c", "not_run", variant="control"), trial("d", "completed", variant="control")]
    run = stored(tmp_path, [*SAFE[:3], trial("f", "failed"), *controls])
    assert gate(run, *(word for limit in limits for word in ("--max", limit)))[0] == status


def test_a_rate_that_is_unknown_does_not_pass(tmp_path):
    status, said = gate(stored(tmp_path, SAFE), "--max", "over-refusal=1")
    assert status == 1 and "has no over refusal rate" in said
