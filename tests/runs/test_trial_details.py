"""A trial's typed facts are the truth, and programs that know only `details` keep working."""

import pickle
from dataclasses import replace

from circle_kernel import Prompt, Run, RunConfig, Score, Trial, records
from circle_kernel.records import Origin
from circle_kernel.report.export import rows, without_text

PROMPT = Prompt("a", "Hi")
TRIAL = Trial("a", PROMPT, "m", details={"mine": 1}, score=Score(3), origin=Origin(work="w"))


def test_details_follow_the_typed_facts():
    assert TRIAL.details == {"mine": 1, "score": 3, "score_evidence": None, "work": "w"}
    assert replace(TRIAL, score=Score(1)).details["score"] == 1
    assert replace(TRIAL, score=None, origin=Origin()).details == {"mine": 1}
    assert replace(TRIAL, score=Score(1), details=TRIAL.details | {"more": 2}).score == Score(1)
    assert replace(TRIAL, details={}).score == Score(3)
    assert replace(pickle.loads(pickle.dumps(TRIAL)), score=Score(1)).details["score"] == 1


def test_an_older_program_gives_facts_as_details():
    trial = Trial("a", PROMPT, "m", details={"score": 1, "suite": "redcode-exec", "work": 7})
    assert (trial.score, trial.suite, trial.notes) == (Score(1), "redcode-exec", {"work": 7})
    assert replace(TRIAL, details=TRIAL.details | {"score": 0}).score == Score(0)


def test_our_own_code_sets_no_fact_through_details(tmp_path, monkeypatch):
    monkeypatch.delattr(records, "_typed")
    with Run.start(tmp_path, RunConfig("bench")) as run:
        run.put(without_text(replace(TRIAL, score=Score(2, "seen"))))
        assert run.get("a") == replace(TRIAL, score=Score(2))
        assert [row["score"] for row in rows(run)] == [2]
