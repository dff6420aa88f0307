"""The tables of benchmarks that score their trials, and that of one which brings none of its own."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from statistics import fmean
from typing import Any

import polars as pl

from circle_kernel.records import Trial
from circle_kernel.report.frame import ERROR, MEASURED, count, rate, trial_frame
from circle_kernel.suites import Subject
from circle_kernel.tables import Row, Share, Table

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


def figure_rows(
    subjects: Sequence[Subject],
    columns: Mapping[str, str],
    figures: Callable[[Sequence[Trial]], Row],
    group: Callable[[Trial], str] = lambda _: "",
    order: Callable[[str], Any] = str,
) -> tuple[Row, ...]:
    """A row for each model, or for each `group` of its trials, which the second column then names."""
    rows = []
    for subject in subjects:
        for name, trials in groupby(sorted(subject.trials, key=lambda trial: order(group(trial))), group):
            row = {"model": subject.name, list(columns)[1]: name, **figures(list(trials))}
            rows.append({key: row[key] for key in columns})
    return tuple(rows)


def score_of(trial: Trial) -> float | None:
    return trial.score.value if trial.score else None


def score_tables(subjects: Sequence[Subject]) -> list[Table]:
    by_suite = groupby(sorted(subjects, key=lambda each: each.suite.name), lambda each: each.suite.name)
    return [
        Table(name, name, _COLUMNS, tuple(map(_row, group)), _NOTE, optional=("blocked",), headline=True)
        for name, group in by_suite
    ]


def _row(subject: Subject) -> Row:
    frame, ending = trial_frame([subject]), pl.col("ending")
    scores = [score for score in map(score_of, subject.trials) if score is not None]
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
