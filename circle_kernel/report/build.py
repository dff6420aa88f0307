"""A report: each benchmark's own tables, and then how the runs were made."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from circle_kernel.readers.entry_points import blamed
from circle_kernel.report import provenance
from circle_kernel.report.frame import name_runs, read_subjects, why_unknown
from circle_kernel.report.render import to_text
from circle_kernel.report.scores import score_tables
from circle_kernel.store.run import Run
from circle_kernel.suites import Subject
from circle_kernel.tables import Rate, Report, Row, Share, Table, Unknown, filled, unknown_key

TITLE = "What the models' code did to the machine"


def build_report(runs: Sequence[Run], subjects: Sequence[Subject] | None = None) -> Report:
    """Every table for these runs. Give `subjects` if they have been read already."""
    subjects = read_subjects(runs) if subjects is None else subjects
    groups: dict[
        Callable[..., object], list[Subject]
    ] = {}  # suites that share their tables are compared in them
    for subject in subjects:
        groups.setdefault(type(subject.suite).tables, []).append(subject)
    tables: list[Table] = []
    for group in groups.values():
        with blamed(f"The suite {group[0].suite.name} cannot make its tables"):
            own = group[0].suite.tables(group) or score_tables(group)
            tables += (_with_unknown(table, group) if table.headline else table for table in own)
    tables = [_with_provenance(table, subjects) if table.headline else table for table in tables]
    tables.sort(key=lambda table: not table.headline)
    named = name_runs(runs)
    return Report(
        TITLE,
        filled([*tables, provenance.setup(named, subjects)]),
        tuple(provenance.warnings(named, subjects)),
    )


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


def summary_text(run: Run, *, beside: Sequence[Run] = ()) -> str:
    """The tables that end a run, at most 100 columns wide, with no final newline."""
    return brief_text(build_report([run, *beside]))


def brief_text(report: Report) -> str:
    brief = [table for table in report.tables if table.brief or table.headline]
    # Headlines go last, where a terminal leaves them in view.
    return to_text(replace(report, tables=tuple(sorted(brief, key=lambda table: table.headline))))
