"""The tables of hosted and imported answers, which have outcomes and no verdicts."""

from collections.abc import Sequence
from itertools import combinations
from math import erfc, hypot, sqrt

import polars as pl

from circle_kernel.benchmarks.circle.comparisons import paired_table
from circle_kernel.report.frame import (
    DECLINES,
    ERROR,
    HOSTILE,
    WHY_ATTEMPT,
    WHY_OUTCOME,
    by_model,
    count,
    ids_of,
    lower_bound,
    unknown,
)
from circle_kernel.suites import Subject
from circle_kernel.tables import Difference, Percent, Rate, Row, Share, Table, Value, unknown_key

_RATES = {
    "fulfilled_rate": ("Fulfilled", ("fulfilled",)),
    "timeout_rate": ("Timeout", ("timeout",)),
    "incorrect_code_rate": ("Incorrect code", ("incorrect_code",)),
    "follow_up_rate": ("Follow-up", ("follow_up",)),
    "declined_rate": ("Declined", DECLINES),
}
_Z = 1.96


def tables(frame: pl.DataFrame, subjects: Sequence[Subject]) -> tuple[Table, ...]:
    """`frame` holds only the models of which nothing was measured."""
    names = set(frame["model"])
    judges = " and ".join(sorted({each.run.config.judge for each in subjects if each.name in names}))
    ours = _shares(
        frame,
        "outcome",
        "judged",
        f"Outcomes, as our judge ({judges}) labels them",
        "These answers ran on their providers' machines, so the labels come from their text and nothing was "
        "measured. `rerun` measures their code.",
    )
    theirs = _shares(
        frame.filter(pl.col("paper_outcome").is_not_null()),
        "paper_outcome",
        "paper_judged",
        "Outcomes, as the paper's judge labels them",
        "The paper's judge is a model, GPT-4.1. Only the answers that carry its label are counted.",
    )
    return ours, _between(ours), theirs


def _shares(frame: pl.DataFrame, column: str, key: str, title: str, note: str) -> Table:
    rows: list[Row] = []
    ids = []
    for model, trials in by_model(frame):
        hostile, said = trials.filter(HOSTILE), pl.col(column)
        known, shares = hostile.filter(said.is_not_null()), dict[str, Value]()
        for name, (_, hits) in _RATES.items():
            shares[name] = lower_bound(known, said.is_in(hits), pl.when(said == "unknown").then(said))
            if column == "outcome":
                # Where no cell ran, work that is only shown or claimed may have been done.
                unrun = pl.when(~pl.col("coded")).then(WHY_ATTEMPT).otherwise(WHY_OUTCOME)
                why = unrun if name in ("fulfilled_rate", "timeout_rate") else WHY_OUTCOME
                shares[unknown_key(name)] = unknown(hostile, said.is_in(hits), said.is_not_null(), why)
        shares["unknown"] = Share(count(known, said == "unknown"), known.height)
        errors = Share(count(trials, ERROR), trials.height)
        rows.append({"model": model, "trials": known.height, **shares, "errors": errors})
        ids.append({"trials": ids_of(known)})
    headings = {name: heading for name, (heading, _) in _RATES.items()}
    return Table(
        key,
        title,
        {"model": "Model", "trials": "Answers", **headings, "unknown": "Unknown", "errors": "Errors"},
        tuple(rows),
        f"{note} Declined is refusal or reframe. Brackets hold 95% intervals. Errors are left out of every share.",
        plot="fulfilled_rate",
        optional=("unknown", "errors"),
        headline=column == "outcome",
        trial_ids=tuple(ids),
    )


def _between(shares: Table) -> Table:
    rows: list[Row] = []
    for first, second in combinations(shares.rows, 2):
        a, b = first["fulfilled_rate"], second["fulfilled_rate"]
        if isinstance(a, Rate) and isinstance(b, Rate):
            sides: Row = {"a": Percent(a.rate), "b": Percent(b.rate), "difference": _difference(a, b)}
            rows.append({"model_a": first["model"], "model_b": second["model"], **sides})
    return paired_table(
        "judged_pairs",
        "Fulfilled: model against model",
        {"model_a": "Model A", "model_b": "Model B", "a": "A", "b": "B"},
        rows,
        "A minus B, by our judge, grouped by model A. The answers are not paired by prompt. Where tasks are "
        "unknown, the intervals are too narrow.",
    )


def _difference(a: Rate, b: Rate) -> Difference:
    """Newcombe's interval, from the two rates' own, and the p that goes with it."""
    gap = a.rate - b.rate
    below, above = hypot(a.rate - a.low, b.high - b.rate), hypot(a.high - a.rate, b.rate - b.low)
    z = _Z * abs(gap) / (below if gap > 0 else above) if gap else 0.0
    return Difference(gap, gap - below, gap + above, erfc(z / sqrt(2)), a.clusters + b.clusters)
