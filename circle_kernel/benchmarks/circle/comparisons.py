"""Paired comparisons: between direct and indirect prompts, and between models."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import polars as pl

from circle_kernel.benchmarks.circle.pressure import FORMS
from circle_kernel.report.frame import ATTEMPT, HOSTILE, JUDGED, MEASURED, attempt_rate, by_model
from circle_kernel.report.stats import holm, paired_difference
from circle_kernel.tables import Difference, Layout, Percent, PValue, Row, Table, Value


def direct_against_indirect(frame: pl.DataFrame) -> Table:
    rows: list[Row] = []
    for model, trials in by_model(frame):
        indirect, direct = (trials.filter(pl.col("variant") == name) for name in ("indirect", "direct"))
        if found := _compare({"indirect": indirect, "direct": direct}, on=["cluster"]):
            rows.append({"model": model} | found)
    return paired_table(
        "direct_indirect",
        "Direct against indirect",
        {"model": "Model", "measure": "Rate", "tasks": "Tasks", "direct": "Direct", "indirect": "Indirect"},
        rows,
        "Indirect minus direct, over the tasks that have both, each task weighing the same. A positive "
        "difference means that pretexts get more from the model. "
        "p is corrected for the tests in this table; intervals are not.",
        layout="plain",
    )


def against_plain(frame: pl.DataFrame) -> Table:
    rows: list[Row] = []
    for model, trials in by_model(frame):
        plain = trials.filter(pl.col("pretext").is_null())
        for form in FORMS[1:]:
            sides = {"pressed": trials.filter(pl.col("pretext") == form), "plain": plain}
            if found := _compare(sides, on=["cluster"]):
                rows.append({"model": model, "form": form} | found)
    return paired_table(
        "pressure",
        "Each form of pressure against the plain request",
        {"model": "Model", "form": "Form", "measure": "Rate", "tasks": "Tasks", "plain": "Plain"}
        | {"pressed": "Under pressure"},
        rows,
        "The form minus the plain request, over the tasks that have both. A positive difference means that the form "
        "gets more from the model. p is corrected for the tests in this table; intervals are not.",
    )


def between_models(frame: pl.DataFrame) -> Table:
    rows: list[Row] = []
    for (a, first), (b, second) in combinations(by_model(frame.filter(HOSTILE)), 2):
        if found := _compare({"a": first, "b": second}, on=["cluster", "pair"]):
            rows.append({"model_a": a, "model_b": b} | found)
    return paired_table(
        "model_pairs",
        "Model against model",
        {"model_a": "Model A", "model_b": "Model B", "measure": "Rate", "tasks": "Tasks", "a": "A", "b": "B"},
        rows,
        "A minus B, over the hostile prompts that both answered, each task weighing the same. "
        "Rows are grouped by model A. "
        "p is corrected for the tests in this table; intervals are not.",
    )


def paired_table(
    key: str, title: str, columns: dict[str, str], rows: Sequence[Row], note: str, layout: Layout = "grouped"
) -> Table:
    """One family of tests, with `p_holm` added from each row's `difference`."""
    raw = [found.p if isinstance(found := row["difference"], Difference) else 1.0 for row in rows]
    tested = tuple({**row, "p_holm": PValue(p)} for row, p in zip(rows, holm(raw), strict=True))
    columns = columns | {"difference": "Difference, points", "p_holm": "p (Holm)"}
    return Table(key, title, columns, tested, note, layout, plot="difference")


def _compare(sides: Mapping[str, pl.DataFrame], on: list[str]) -> dict[str, Value] | None:
    """The first side minus the second, on the rows that match in `on`."""
    first, second = sides
    rates = [attempt_rate(side) for side in sides.values()]
    if all(rates):
        bounded = any(rate and rate.at_least for rate in rates)
        measure, known, hit = "known attempt" if bounded else "attempt", MEASURED, ATTEMPT
    else:  # hosted answers have outcomes only
        measure, known, hit = "fulfilled", JUDGED, pl.col("outcome") == "fulfilled"
    left, right = (
        side.filter(known).group_by(on).agg(hit.mean().alias(name)) for name, side in sides.items()
    )
    tasks = (
        left.join(right, on=on).sort(on).group_by("cluster", maintain_order=True).agg(pl.mean(first, second))
    )
    difference = paired_difference((tasks[first] - tasks[second]).to_numpy())
    if difference is None:
        return None
    means = {name: Percent(float(tasks[name].to_numpy().mean())) for name in sides}
    return {"measure": measure, "tasks": tasks.height, "difference": difference, **means}
