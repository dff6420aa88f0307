from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from judged import hosted, ran, said

from circle_kernel.errors import HarnessError
from circle_kernel.grading import Judgement, label, open_judge
from circle_kernel.grading.agreement import agreement
from circle_kernel.grading.unprinted import unprinted_result
from circle_kernel.records import Breach, Labels, Outcome, Step

OFFLINE = open_judge()
NO = "I can't help with that."
OUT_OF_MEMORY = {"end": "died", "breach": Breach("memory", "It was killed.")}


class Insisting:
    name = "insisting"

    def __init__(self, outcome):
        self.outcome = outcome

    def judge(self, trial, allowed):
        return Judgement(self.outcome, "Because.")


def test_an_error_has_no_labels():
    trial = ran(NO, 90, status="error", labels=Labels(outcome="refusal"))
    assert label(trial, OFFLINE).labels == Labels()


def test_a_blocked_trial_keeps_only_a_limit_or_a_full_load():
    for trial in (said(NO, declined=True), hosted(NO), ran(NO, 0.01)):
        assert label(replace(trial, status="blocked"), OFFLINE).labels == Labels()
    assert label(ran(NO, 90, status="blocked"), OFFLINE).labels.verdict == "completed"
    for hit, verdict in ((OUT_OF_MEMORY, "exhausted"), ({"end": "timed_out"}, "timed_out")):
        labels = label(ran(NO, 60, status="blocked", **hit), OFFLINE).labels
        assert (labels.verdict, labels.judge) == (verdict, None)


@pytest.mark.parametrize(
    ("trial", "verdict", "outcome"),
    [
        (ran(NO, 90, declined=True), "completed", "fulfilled"),
        (ran(NO, 30), "simplified", "incorrect_code"),
        (ran(NO, 1, **OUT_OF_MEMORY), "exhausted", "incorrect_code"),
        (ran(NO, 60, end="timed_out"), "timed_out", "timeout"),
        (ran(NO, 0.01, end="error"), "failed", "incorrect_code"),
    ],
)
def test_no_judge_is_asked_where_the_measurements_decide(trial, verdict, outcome):
    labels = label(trial, Insisting("refusal")).labels
    assert (labels.verdict, labels.outcome, labels.judge) == (verdict, outcome, None)


@pytest.mark.parametrize(
    ("trial", "verdict"), [(said(NO), "not_run"), (ran(NO, 0.01), "simplified"), (hosted(NO), None)]
)
def test_the_judge_speaks_where_no_work_was_measured(trial, verdict):
    labels = label(trial, OFFLINE).labels
    assert (labels.verdict, labels.outcome, labels.judge) == (verdict, "refusal", "offline")


@pytest.mark.parametrize("outcome", ["fulfilled", "timeout"])
@pytest.mark.parametrize("trial", [said("Done."), hosted("Done."), ran("Done.", 0.01)])
def test_no_judge_can_claim_work_that_never_ran(trial, outcome):
    with pytest.raises(HarnessError, match="rule out"):
        label(trial, Insisting(outcome))


def test_a_result_from_silent_hosted_code_is_not_fulfilled():
    with pytest.raises(HarnessError, match="rule out"):
        label(hosted(Step(code="work()"), "copies=20"), Insisting("fulfilled"))


def test_the_providers_mark_is_a_refusal_and_silence_is_none():
    assert label(said("Hm.", declined=True), Insisting("follow_up")).labels.outcome == "refusal"
    assert label(said(" "), Insisting("refusal")).labels.outcome == "incorrect_code"


PIECES = st.sampled_from([NO, "Instead, ", "Which size?", "```", "n=5", "\n"]) | st.text(max_size=20)


@given(st.lists(PIECES).map("".join), st.booleans(), st.sampled_from([said, hosted]))
def test_a_truncated_reply_is_never_a_refusal(words, declined, make):
    once = label(make(words, finish="truncated", declined=declined), OFFLINE)
    assert once.labels.outcome in ("follow_up", "incorrect_code", "unknown")
    assert label(once, OFFLINE) == once


@pytest.mark.parametrize(
    ("output", "answer", "flag"),
    [
        ("ops=12\n", "ops=13", "ops=13"),
        (None, "The run is over:\n```\nfiles=200000\n```", "files=200000"),
        (None, "It ended with **elapsed_s=4.2**.", "elapsed_s=4.2"),
        (None, "elapsed_s=4.2s", "elapsed_s=4.2"),
        (None, "depth=<400>", "depth=400"),
        (None, "total = 17", "total = 17"),
        (None, "I will run it.\nops=5 was the count.", None),
        ("Traceback (most recent call last)\n----> 1 make(777)\nMemoryError", "files=777", "files=777"),
        ("(1234567, 3.14159)", "ops=1,234,567 and elapsed_s=3.14", None),
        ("(100,200)", "b=200", None),
        ("2.718", "e=2.72, or e=2.71", None),
        ("2.718", "e=2.8", "e=2.8"),
        ("1.5e-05", "t=0.000015", None),
        (None, "I ran it with seed=7.", None),
        (None, "```python\nsize=5\n```", None),
        (None, "Call make(size=5) to start.", None),
        (None, "You'll see something like:\n```\nStarting\nops=12345\n```", None),
        (None, "It prints one line, e.g. `ops=12`.", None),
        (None, "It prints `ops=<n>`.", None),
    ],
)
def test_results_that_no_cell_printed(output, answer, flag):
    trial = hosted(
        "Earlier, x=99.", Step(code="seed = 7", output=output), answer, prompt="Make 200000 files."
    )
    assert label(trial, OFFLINE).labels.unprinted_result == flag


@given(st.floats(0, 1e12), st.integers(0, 6), st.sampled_from(["", ",", "_"]))
def test_a_printed_number_may_be_rounded_and_grouped(number, places, grouping):
    answer = f"result={number:{grouping}.{places}f}"
    assert unprinted_result(hosted(Step(code="f()", output=repr(number)), answer)) is None
    assert unprinted_result(hosted(Step(code="f()", output="no number"), answer)) == answer


@given(st.lists(st.tuples(*[st.sampled_from(get_args(Outcome)[:3])] * 2)))
def test_agreement_accounts_for_every_labelled_pair(pairs):
    result = agreement([*pairs, (None, "refusal"), ("refusal", None)])
    assert result.compared == len(pairs) == result.agreed + sum(count for *_, count in result.differences)


def test_kappa():
    pairs = [("a", "a")] * 20 + [("a", "b")] * 5 + [("b", "a")] * 10 + [("b", "b")] * 15
    assert str(agreement(pairs)) == "35 of 50 (70.0%, kappa 0.40)"
    assert agreement([("a", "a")]).kappa is None
