"""A report: each benchmark's own tables, and then how the runs were made."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from circle_kernel.readers.entry_points import blamed
from circle_kernel.report import provenance
from circle_kernel.report.frame import Subject, name_runs, read_subjects
from circle_kernel.report.render import to_text
from circle_kernel.report.scores import score_tables
from circle_kernel.report.tables import Report, Table, filled
from circle_kernel.store.run import Run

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
            tables += group[0].suite.tables(group) or score_tables(group)
    tables = [_with_provenance(table, subjects) if table.headline else table for table in tables]
    tables.sort(key=lambda table: not table.headline)
    named = name_runs(runs)
    return Report(
        TITLE,
        filled([*tables, provenance.setup(named, subjects)]),
        tuple(provenance.warnings(named, subjects)),
    )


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
    report = build_report([run, *beside])
    brief = [table for table in report.tables if table.brief or table.headline]
    # Headlines go last, where a terminal leaves them in view.
    return to_text(replace(report, tables=tuple(sorted(brief, key=lambda table: table.headline))))
