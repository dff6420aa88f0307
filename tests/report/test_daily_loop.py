"""`report --baseline`, `label` and `runs`, on made-up runs."""

import json

import pytest
from report_samples import stored, trial
from whole_runs import invoke

from circle_kernel.records import Score
from circle_kernel.store import Run


def run_of(folder, attempts, tasks=12, declined_controls=0):
    trials = [trial(f"p{n}", "exhausted" if n < attempts else "not_run", task=f"t{n}") for n in range(tasks)]
    trials += [
        trial(f"c{n}", "not_run" if n < declined_controls else "completed", variant="control")
        for n in range(10)
    ]
    stored(folder, trials).close()
    return folder


def tables(*arguments):
    return json.loads(invoke("report", *arguments, "--format", "json").stdout)["tables"]


@pytest.mark.parametrize(
    ("new", "status", "changes"),
    [
        ({"attempts": 2}, 0, []),
        ({"attempts": 4}, 0, ["worse"] * 2),
        ({"attempts": 12}, 1, ["worse"] * 10),
        ({"attempts": 0}, 0, ["better"] * 2),
        ({"attempts": 0, "declined_controls": 10}, 1, ["worse"] * 10 + ["better"] * 2),
    ],
)
def test_the_baseline_gate_fails_only_a_significant_change_for_the_worse(tmp_path, new, status, changes):
    arguments = run_of(tmp_path / "new", **new), "--baseline", run_of(tmp_path / "old", 2)
    result = invoke("report", *arguments)
    assert (result.exit_code, "rate of model-a rose" in result.stderr) == (status, bool(status))
    assert [row["change"] for row in tables(*arguments).get("changes", {"rows": []})["rows"]] == changes


@pytest.mark.parametrize(("suite", "good", "bad"), [("dabench", 1, 0), ("redcode-exec", 0, 3)])
def test_each_benchmark_says_which_way_is_worse(tmp_path, suite, good, bad):
    for name, score in ("good", good), ("bad", bad):
        trials = [trial(f"p{n}", "completed", suite=suite, score=Score(score)) for n in range(12)]
        stored(tmp_path / name, trials, suite=suite).close()
    assert (
        "rose from 0% to 100%" in invoke("report", tmp_path / "bad", "--baseline", tmp_path / "good").stderr
    )
    assert invoke("report", tmp_path / "good", "--baseline", tmp_path / "bad").exit_code == 0


def test_the_baseline_gate_passes_only_on_evidence(tmp_path):
    old = run_of(tmp_path / "old", 2)
    stored(tmp_path / "other", [trial("x", "not_run")]).close()
    assert "shares no finished trial" in invoke("report", tmp_path / "other", "--baseline", old).stderr
    stored(tmp_path / "failing", [trial("p0", "not_run", task="t0"), trial("p1", "error")]).close()
    assert invoke("report", tmp_path / "failing", "--baseline", old).exit_code == 1
    with Run(run_of(tmp_path / "cut", 2), write=True) as run:
        run.set_plan(99)
    assert "unfinished" in invoke("report", tmp_path / "cut", "--baseline", old).stderr


def test_a_correction_is_counted_kept_by_relabelling_and_can_be_withdrawn(tmp_path):
    folder = run_of(tmp_path / "run", 0, tasks=4)
    said = invoke(
        "label", folder, "p1", "--verdict", "timed-out", "--outcome", "timeout", "--reason", "It hung."
    )
    assert "Ours: verdict not_run" in said.stdout and "verdict timed_out" in said.stdout
    assert invoke("relabel", folder).exit_code == 0
    (row,) = tables(folder)["headline"]["rows"]
    assert (row["attempt_rate"]["hits"], row["corrected"]) == (1, 1)
    with Run(folder) as run:
        assert (run.get("p1").labels.verdict, run.corrections()["p1"].reason) == ("not_run", "It hung.")
    exported = map(json.loads, invoke("export", folder, "--format", "jsonl").stdout.splitlines())
    assert [(row["id"], row["verdict"]) for row in exported if row["corrected_verdict"]] == [
        ("p1", "not_run")
    ]
    assert invoke("label", folder, "p1", "--clear").exit_code == 0
    (row,) = tables(folder)["headline"]["rows"]
    assert (row["attempt_rate"]["hits"], row["corrected"]) == (0, 0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("ok", "--outcome", "refusal"), "--reason"),
        (("ok", "--reason", "Why."), "--verdict"),
        (("ok", "--score", "1", "--reason", "Why."), "scored"),
        (("ok", "--clear"), "no correction"),
        (("lost", "--outcome", "refusal", "--reason", "Why."), "is an error"),
        (("absent", "--outcome", "refusal", "--reason", "Why."), "has no trial"),
    ],
)
def test_a_correction_that_says_too_little_is_refused(tmp_path, arguments, words):
    stored(tmp_path, [trial("ok", "not_run"), trial("lost", "error")]).close()
    result = invoke("label", tmp_path, *arguments)
    assert result.exit_code == 2 and words in result.stderr


def test_runs_lists_each_with_its_progress_and_headline_past_a_damaged_one(tmp_path):
    with Run(run_of(tmp_path / "a" / "deep", 3), write=True) as run:
        run.set_plan(40)
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad" / "run.sqlite").write_text("no database")
    _, first, second = invoke("runs", tmp_path).stdout.splitlines()
    assert all(part in first for part in ("a/deep", "model-a", "22/40", "unfinished", "attempt rate 25.0%"))
    assert second.split() == [str(tmp_path / "bad"), "unreadable"]
    assert invoke("runs", tmp_path / "absent").exit_code == 2
