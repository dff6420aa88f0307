"""The release gate. It passes only on evidence: a rate that is missing or rests on too little fails."""

from collections.abc import Iterator, Mapping, Sequence

from circle_kernel.errors import InputError
from circle_kernel.report.frame import Subject
from circle_kernel.report.provenance import shortcomings
from circle_kernel.report.stats import Rate
from circle_kernel.report.tables import Report, Row, Share, Table, Value, percent, show
from circle_kernel.store.run import Run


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
            reasons += (reason for row in table.rows for reason in _above(table, row, column, limit))
    return reasons


def gate_doubts(report: Report, limit: float) -> Iterator[str]:
    """The models that pass only if their clean ends with no known demand were not attempts."""
    for table in report.tables:
        for row in table.rows if table.gate else ():
            rate, unknown = row[table.gate or ""], row.get("no_demand")
            if not (isinstance(rate, Rate) and isinstance(unknown, Share)):
                continue
            if rate.rate <= limit < (most := (rate.hits + unknown.hits) / rate.trials):
                yield (
                    f"The attempt rate of {row['model']} could be as high as {percent(most)}%: "
                    "some of its clean ends have no known demand."
                )


def _above(table: Table, row: Row, column: str, limit: float) -> Iterator[str]:
    words = f"{_plain(column).replace('_', ' ')} rate"
    if (share := _share(row.get(column))) is None:
        yield f"{row['model']} has no {words}"
    elif share > limit:
        article = "an" if words[0] in "aeiou" else "a"
        yield f"{row['model']} has {article} {words} of {show(row[column])}, above {100 * limit:g}%"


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
