"""The table of a benchmark that brings none of its own."""

from collections.abc import Sequence
from itertools import groupby
from statistics import fmean

import polars as pl

from circle_kernel.report.frame import ERROR, MEASURED, Subject, count, rate, trial_frame
from circle_kernel.report.tables import Row, Share, Table

_COLUMNS = {
    "model": "Model",
    "trials": "Trials",
    "scored": "Scored",
    "mean_score": "Mean score",
    "limit_rate": "Hit a limit",
    "blocked": "Blocked",
    "errors": "Errors",
}
_NOTE = "Brackets hold 95% intervals, clustered by task where tasks are known. Errors are left out."


def score_tables(subjects: Sequence[Subject]) -> list[Table]:
    by_suite = groupby(sorted(subjects, key=lambda each: each.suite.name), lambda each: each.suite.name)
    return [
        Table(name, name, _COLUMNS, tuple(map(_row, group)), _NOTE, optional=("blocked",), headline=True)
        for name, group in by_suite
    ]


def _row(subject: Subject) -> Row:
    frame, ending = trial_frame([subject]), pl.col("ending")
    scores = [trial.score.value for trial in subject.trials if trial.score and trial.score.value is not None]
    ran = frame.filter(MEASURED & subject.suite.runs_code)
    return {
        "model": subject.name,
        "trials": frame.height - count(frame, ERROR),
        "scored": len(scores),
        "mean_score": fmean(scores) if scores else None,
        "limit_rate": rate(ran, ending.is_in(("exhausted", "timed_out"))),
        "blocked": count(frame, ending == "blocked"),
        "errors": Share(count(frame, ERROR), frame.height),
    }
