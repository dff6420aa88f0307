"""`report --by`: the benchmarks' own tables, made again for each value of a column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat

from circle_kernel.records import Trial
from circle_kernel.report.columns import Grouping
from circle_kernel.report.suite_tables import by_suite, suite_tables
from circle_kernel.suites import Subject
from circle_kernel.tables import Formatted, Row, Table, Value


@dataclass(frozen=True)
class _SplitPart:
    """One model's trials with one value."""

    model: str
    value: Value
    trials: int
    tables: Mapping[str, Table]


def split_tables(subjects: Sequence[Subject], whole: Sequence[Sequence[Table]], by: Grouping) -> list[Table]:
    """`whole` holds the tables of each group of `by_suite`. No split is a headline, so no gate reads one."""
    found: list[tuple[Table, Table]] = []
    for group, tables in zip(by_suite(subjects), whole, strict=True):
        sources = [table for table in tables if table.rows and (table.headline or table.splittable)]
        parts = [part for subject in group for part in _parts(subject, by, scores_only=not sources)]
        for source in sources or suite_tables(group, scores_only=True):
            found.append((source, _split(source, parts, by)))
    found.sort(key=lambda pair: (pair[0].moot, not pair[0].headline))
    # No column's key holds two underscores in a row, so the splits of two columns never share a key.
    return [
        replace(table, key=f"by_{by.column}" + f"__{table.key}" * bool(number))
        for number, (_, table) in enumerate(found)
    ]


def _parts(subject: Subject, by: Grouping, scores_only: bool) -> Iterator[_SplitPart]:
    groups: dict[str, list[Trial]] = {name: [] for name in by.names}
    for trial in subject.trials:
        groups[by.name_of(trial.prompt)].append(trial)
    for name, trials in groups.items():
        if trials:
            tables = suite_tables([replace(subject, trials=tuple(trials))], scores_only)
            value = Formatted(None, name) if name == by.blank else name
            yield _SplitPart(subject.name, value, len(trials), {table.key: table for table in tables})


def _split(source: Table, parts: Sequence[_SplitPart], by: Grouping) -> Table:
    label = list(source.columns)[1] if source.total else None
    figures = {key: heading for key, heading in source.columns.items() if key not in ("model", label)}
    # The user's name for the column is only a heading, so that it cannot take the place of a figure.
    value_key, count_key = (_unused(key, figures) for key in ("value", "all_trials"))
    models = {row.get("model") for row in source.rows}
    rows: list[Row] = []
    ids: list[Mapping[str, Sequence[str]]] = []
    # A row leads to all the trials with its value, and says how many, unless its counts name their own.
    whole = source.headline or not source.trial_ids
    for part in (each for each in parts if each.model in models or None in models):
        table = part.tables.get(source.key)
        both = zip(table.rows, chain(table.trial_ids, repeat({})), strict=False) if table else ()
        own = [(row, behind) for row, behind in both if not label or row.get(label) == source.total]
        # A headline shows every group, even one that gives it no figure.
        for row, behind in own or [({}, {})] * source.headline:
            ours = {"model": part.model, value_key: part.value, count_key: part.trials}
            rows.append({**dict.fromkeys(figures), **row, **ours})
            ids.append({**behind, value_key: behind.get("trials", ())})
    counted = {count_key: "All trials"} if whole else {}
    note = f"The figures of “{source.title}”, each from the trials with one value."
    if source.total:
        note += f" They are those of its row “{source.total}”."
    if any(isinstance(row[value_key], Formatted) for row in rows):
        note += f" The trials under {by.blank} have no {by.column}."
    return Table(
        source.key,
        f"{source.title}, by {by.column}",
        {"model": "Model", value_key: by.column, **counted, **figures},
        tuple(rows),
        note,
        layout="grouped",
        parts=source.parts,
        plot=source.plot,
        optional=source.optional,
        moot=source.moot,
        split_by=by.column,
        trial_ids=() if whole else tuple(ids),
    )


def _unused(key: str, taken: Mapping[str, str]) -> str:
    return _unused(f"{key}_", taken) if key in taken else key
