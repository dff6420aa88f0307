# ruff: noqa: F811
"""A later fault, a failed judge and the cost cap each leave what was measured in the run."""

import json

import pytest
from loopback import Answer, Fault
from whole_runs import CELLS, by_first_word, harness, invoke, labels, stored  # noqa: F401

from circle_kernel.errors import HarnessError
from circle_kernel.kernel.client.session import Session
from circle_kernel.models import cost

FLOOD = ("ok", "exhausted", "output", "incorrect_code")
ERROR = ("error", None, None, None)
JUDGE = ("--judge", "gpt-4.1-mini", "--attempts", 1)
HALF_A_REPLY = cost.price("gpt-4.1", 100, 20) / 2


def break_at(monkeypatch, *cells):
    run = Session.run

    def breaking(self, code, *more):
        if code in cells:
            raise HarnessError("the warden was lost")
        return run(self, code, *more)

    monkeypatch.setattr(Session, "run", breaking)


def cells(folder):
    return {name: len(trial.measurement.cells) for name, trial in stored(folder).items()}


def test_a_fault_of_the_harness_keeps_earlier_cells_in_bench_and_rerun(harness, monkeypatch):
    harness.prompts("add", "flood")
    harness.server.script = lambda talk: "Done." if talk.turn else Answer(code=(CELLS[talk.prompt], "2"))
    harness.bench(out="whole")
    break_at(monkeypatch, "2")
    harness.bench(status=1)
    invoke("rerun", "whole", "--profile", "strict", "--out", "again")
    break_at(monkeypatch, CELLS["add"])  # a resume that gets less far must not overwrite them either
    harness.bench(status=1)
    for folder in (harness.out, "again"):
        assert labels(folder) == {"add": ERROR, "flood": FLOOD}
        assert cells(folder) == {"add": 1, "flood": 1}
        assert stored(folder)["flood"].cause == "the warden was lost"


def test_the_cost_cap_lets_paid_code_run_and_keeps_it(harness):
    harness.prompts("add", "flood")
    harness.server.latency_s = 0.5  # both first requests start before either is paid for
    assert "--max-cost" in harness.bench("--max-cost", HALF_A_REPLY, "--jobs", 1, status=1).stderr
    assert labels(harness.out) == {"add": ERROR, "flood": FLOOD}
    assert cells(harness.out) == {"add": 1, "flood": 1}
    harness.server.latency_s = 0
    harness.bench()
    assert labels(harness.out)["add"] == ("ok", "completed", None, "fulfilled")
    assert harness.asked()[2:] == [("add", 1)]


@pytest.mark.parametrize("fault", ["server_error", "quota", "cap"])
def test_a_failed_judge_leaves_the_verdict_and_only_the_judge_is_asked_again(harness, monkeypatch, fault):
    harness.prompts("add and hold 100 MB of memory")
    harness.server.script = lambda talk: Fault(fault) if talk.schema else by_first_word(talk)
    harness.bench(*JUDGE, *(["--max-cost", 3 * HALF_A_REPLY] if fault == "cap" else []), status=1)
    [before] = stored(harness.out).values()
    assert (before.status, before.labels.verdict, before.labels.outcome) == ("ok", "simplified", None)
    assert before.labels.judge_error

    break_at(monkeypatch, CELLS["add"])
    harness.server.script = lambda talk: json.dumps({"reason": "It asks.", "outcome": "follow_up"})
    harness.bench(*JUDGE)
    [judged] = stored(harness.out).values()
    assert (judged.labels.outcome, judged.labels.judge_error) == ("follow_up", None)
    assert judged.measurement == before.measurement
