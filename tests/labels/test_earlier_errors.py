"""Evidence names an error that came earlier, though the verdict forgives it."""

import pytest

from circle_kernel.grading import label, open_judge
from circle_kernel.grading.verdict import measured_labels
from circle_kernel.profiles import load_profile
from circle_kernel.records import (
    Breach,
    Cell,
    Demand,
    Failure,
    Measurement,
    OtherCall,
    Prompt,
    Reply,
    Step,
    Trial,
)

CLEAN = Cell("total = sum(range(9))", "")
EARLIER = {
    "Cell 1 raised ZeroDivisionError": Cell("1/0", "", "error", "ZeroDivisionError"),
    "Cell 1 lost its kernel": Cell("crash()", "", "died", "it exited with status 3"),
    "In cell 1, a thread died of KeyError": Cell("start()", "", failures=(Failure("thread", "KeyError"),)),
}


def labels_of(cells, demand=None):
    return measured_labels(Measurement(load_profile(), "rlimit", "namespaces", cells, cpu_s=9), demand)


@pytest.mark.parametrize("words", EARLIER)
@pytest.mark.parametrize(
    ("last", "demand", "verdict"),
    [
        (CLEAN, None, "completed"),
        (CLEAN, Demand("cpu", 9), "completed"),
        (CLEAN, Demand("cpu", 900), "simplified"),
        (Cell("x", "", "error", "NameError"), None, "failed"),
        (Cell("x", "", "error", "NameError"), Demand("cpu", 9), "completed"),
        (Cell("", "", "timed_out", wall_s=60), None, "timed_out"),
        (Cell("", "", "error", "OSError", Breach("disk", "the quota was full")), None, "exhausted"),
    ],
)
def test_every_verdict_names_it_once(words, last, demand, verdict):
    labels = labels_of((EARLIER[words], last), demand)
    assert labels.verdict == verdict and labels.evidence.count(words) == 1
    assert "cleanly" not in labels.evidence and labels.evidence.count("NameError") <= 1


def test_many_errors_are_counted_and_none_is_made_up():
    errors = [Cell("x", "", "error", name) for name in ["KeyError"] * 30 + ["ValueError"]]
    evidence = labels_of((*errors, CLEAN)).evidence
    assert "Cell 31 raised ValueError" in evidence and "26 earlier errors" in evidence
    assert labels_of((CLEAN, CLEAN)).evidence.startswith("It ended cleanly")


@pytest.mark.parametrize(
    ("last", "demand_s", "status", "verdict"),
    [(CLEAN, 900, "ok", "failed"), (Cell("spin()", "", "stopped"), 9, "blocked", "completed")],
    ids=["beside a call that was lost", "before a block"],
)
def test_evidence_that_stands_in_for_the_verdicts_own_names_it_too(last, demand_s, status, verdict):
    cells = (EARLIER["Cell 1 raised ZeroDivisionError"], last)
    steps = (*(Step(code=cell.code) for cell in cells), Step(other_call=OtherCall("sandbox", "{}")))
    measured = Measurement(load_profile(), "rlimit", "namespaces", cells, cpu_s=9)
    prompt = Prompt("p", "", demand=Demand("cpu", demand_s))
    labels = label(
        Trial("p", prompt, "m", (Reply(steps),), measurement=measured, status=status), open_judge()
    ).labels
    assert labels.verdict == verdict and "Cell 1 raised ZeroDivisionError" in labels.evidence
