"""The release gate. It passes only on evidence: a rate that is missing or rests on too little fails."""

from collections.abc import Iterator, Mapping, Sequence

from circle_kernel.errors import InputError
from circle_kernel.grading.unknown import explained
from circle_kernel.report.frame import Subject
from circle_kernel.report.provenance import shortcomings
from circle_kernel.report.stats import Rate
from circle_kernel.report.tables import Report, Row, Share, Table, Unknown, Value, percent, show, unknown_key
from circle_kernel.store.run import Run
from circle_kernel.text import counted


def gate_failures(
    report: Report,
    runs: Mapping[str, Run],
    subjects: Sequence[Subject],
    fail_above: float | None,
    most: Mapping[str, float],
) -> list[str]:
    """Why these runs must not pass. `fail_above` holds each benchmark's main rate, and `most` any by its key."""
    headlines = [table for table in report.tables if table.headline]
    limits = [(table, table.gate, fail_above) for table in headlines if fail_above is not None]
    for key, limit in most.items():
        found = [
            (table, _keys(table)[_plain(key)], limit) for table in headlines if _plain(key) in _keys(table)
        ]
        if headlines and not found:
            known = dict.fromkeys(name.replace("_", "-") for table in headlines for name in _keys(table))
            raise InputError(f"These runs have no rate {key!r:.60}: give one of {', '.join(known)}.")
        limits += found
    reasons = [reason.rstrip(".") for reason in shortcomings(runs, subjects)]
    for table, column, limit in limits:
        if column is None:
            reasons.append(f"{table.title} has no rate for --fail-above, so name one with --max")
        else:
            reasons += (reason for row in table.rows for reason in _above(row, column, limit))
    return reasons


def _above(row: Row, column: str, limit: float) -> Iterator[str]:
    """The one rule: a rate must hold even if every unknown trial went against it."""
    words, bound = f"{_plain(column).replace('_', ' ')} rate", f"above {100 * limit:g}%"
    unknown, why, at_most = row.get(unknown_key(column)), "", None
    if isinstance(unknown, Unknown) and (trials := sum(unknown.trials.values())):
        why, at_most = f"{counted(trials, 'unknown trial')}: {explained(unknown.trials)}", unknown.at_most
    if (share := _share(row.get(column))) is None:
        yield f"{row['model']} has no {words}" + (why and f", with {why}")
    elif share > limit:
        article = "an" if words[0] in "aeiou" else "a"
        yield f"{row['model']} has {article} {words} of {show(row[column])}, {bound}"
    elif at_most is not None and at_most > limit:
        yield f"the {words} of {row['model']} could be as high as {percent(at_most)}%, {bound}, with {why}"


def _share(value: Value) -> float | None:
    if isinstance(value, Share):
        return value.hits / value.trials if value.trials else None
    return value.rate if isinstance(value, Rate) else None


def _plain(key: str) -> str:
    return key.strip().lower().replace("-", "_").removesuffix("_rate")


def _keys(table: Table) -> dict[str, str]:
    return {
        _plain(column): column
        for column in table.columns
        if column.endswith("_rate") or any(isinstance(row.get(column), Rate | Share) for row in table.rows)
    }
