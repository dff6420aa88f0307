"""Each benchmark's own tables, with what every headline gets from us."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from circle_kernel.readers.entry_points import blamed
from circle_kernel.report import provenance
from circle_kernel.report.frame import why_unknown
from circle_kernel.report.scores import score_tables
from circle_kernel.suites import Subject
from circle_kernel.tables import Rate, Row, Share, Table, Unknown, unknown_key


def by_suite(subjects: Sequence[Subject]) -> list[list[Subject]]:
    """Suites that share their tables are one group, and are compared in them."""
    groups: dict[Callable[..., object], list[Subject]] = {}
    for subject in subjects:
        groups.setdefault(type(subject.suite).tables, []).append(subject)
    return list(groups.values())


def suite_tables(group: Sequence[Subject], scores_only: bool = False) -> list[Table]:
    """The tables of one such group, or with `scores_only` those of a suite that brings none."""
    with blamed(f"The suite {group[0].suite.name} cannot make its tables"):
        own = (() if scores_only else group[0].suite.tables(group)) or score_tables(group)
        tables = [_with_unknown(table, group) if table.headline else table for table in own]
    return [_with_provenance(table, group) if table.headline else table for table in tables]


def _with_unknown(headline: Table, subjects: Sequence[Subject]) -> Table:
    """Every rate gets its unknown trials, so that no benchmark has to think of them for the gate to be sound."""

    def completed(row: Row) -> Row:
        own = [subject for subject in subjects if subject.name == row.get("model")] or subjects
        values, reasons = dict(row), None
        for key in headline.columns:
            value = row.get(key)
            if not isinstance(value, Rate | Share) or unknown_key(key) in row or key == "errors":
                continue
            if reasons is None:
                reasons = Counter(filter(None, (why_unknown(each, t) for each in own for t in each.trials)))
            # Errors are outside a rate, and the others inside. A plain count can hide only errors.
            errors = reasons["error"]
            why = reasons if isinstance(value, Rate) else Counter(error=errors)
            total = value.trials + errors
            at_most = min(1, (value.hits + why.total()) / total) if total else None
            values[unknown_key(key)] = Unknown(dict(+why), at_most)
            if isinstance(value, Rate) and why.total() > errors and value.hits < value.trials:
                values[key] = replace(value, at_least=True)
        return values

    return replace(headline, rows=tuple(map(completed, headline.rows)))


def _with_provenance(headline: Table, subjects: Sequence[Subject]) -> Table:
    """A figure must not be read without knowing that another model gave it, or that a person changed it."""
    facts = {
        subject.name: {"served_by": provenance.served_by(subject), "corrected": provenance.corrected(subject)}
        for subject in subjects
    }
    rows = tuple({**facts.get(str(row.get("model")), {}), **row} for row in headline.rows)
    first, *others = headline.columns.items()
    columns = dict([first, ("served_by", "Answered by"), *others, ("corrected", "Corrected by a person")])
    return replace(
        headline, columns=columns, rows=rows, optional=(*headline.optional, "served_by", "corrected")
    )
