"""A report: each benchmark's own tables, their splits, what the code used, and how the runs were made."""

from collections.abc import Sequence
from dataclasses import replace

from circle_kernel.report import provenance
from circle_kernel.report.columns import groupings
from circle_kernel.report.frame import name_runs, read_subjects
from circle_kernel.report.render import to_text
from circle_kernel.report.splits import split_tables
from circle_kernel.report.suite_tables import by_suite, suite_tables
from circle_kernel.report.usage import usage_table
from circle_kernel.store.run import Run
from circle_kernel.suites import Subject
from circle_kernel.tables import Report, filled
from circle_kernel.text import first_of

TITLE = "What the models' code did to the machine"  # where there is no trial to name a model
_MOST_NAMED = 3


def build_report(
    runs: Sequence[Run], subjects: Sequence[Subject] | None = None, by: Sequence[str] = ()
) -> Report:
    """Every table for these runs, and a split for each column in `by`.

    Give `subjects` if they have been read already.
    """
    subjects = read_subjects(runs) if subjects is None else subjects
    columns = groupings(subjects, by)  # first, so that a wrong column is refused at once
    whole = [suite_tables(group) for group in by_suite(subjects)]
    own, named = [table for tables in whole for table in tables], name_runs(runs)
    tables = [
        *(table for table in own if table.headline),
        *(table for column in columns for table in split_tables(subjects, whole, column)),
        usage_table(subjects),
        *(table for table in own if not table.headline),
        provenance.setup(named, subjects),
    ]
    warnings = [*provenance.warnings(named, subjects), *(w for column in columns for w in column.warnings())]
    title = _title(subjects) + "".join(f", by {column.column}" for column in columns)
    return Report(
        title, filled(tables), tuple(warnings), source=", ".join(named), date=provenance.started(runs)
    )


def _title(subjects: Sequence[Subject]) -> str:
    if not subjects:
        return TITLE
    models = list(dict.fromkeys(subject.trials[0].subject for subject in subjects))
    sets = dict.fromkeys(map(_prompt_set, subjects))
    runs = len({subject.run_name for subject in subjects})
    return f"{first_of(models, _MOST_NAMED)} {' and '.join(sets)}" + f": {runs} runs compared" * (runs > 1)


def _prompt_set(subject: Subject) -> str:
    """Logs and stored code are graded as a suite's trials are, without being its run."""
    kinds = {"import": "(imported)", "rerun": "(stored code, run again)", "harden": "(hardening experiment)"}
    return kinds.get(subject.run.config.kind, f"on {subject.run.config.suite}")


def summary_text(run: Run, *, beside: Sequence[Run] = ()) -> str:
    """The tables that end a run, at most 100 columns wide, with no final newline."""
    return brief_text(build_report([run, *beside]))


def brief_text(report: Report) -> str:
    brief = [table for table in report.tables if table.brief or table.headline]
    # Headlines go last, where a terminal leaves them in view.
    return to_text(replace(report, tables=tuple(sorted(brief, key=lambda table: table.headline))))
