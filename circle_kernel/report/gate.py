"""The release gate. It passes only on evidence: a rate that is missing or rests on too little fails."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from circle_kernel.errors import CircleKernelError, InputError
from circle_kernel.grading.unknown import explained
from circle_kernel.report.baseline import SIGNIFICANT, against_baseline
from circle_kernel.report.frame import name_runs
from circle_kernel.report.provenance import shortcomings, started
from circle_kernel.store.finding import open_runs
from circle_kernel.store.run import Run
from circle_kernel.suites import Subject
from circle_kernel.tables import (
    GateResult,
    Rate,
    Report,
    Row,
    Share,
    Table,
    Unknown,
    Value,
    percent,
    show,
    unknown_key,
)
from circle_kernel.text import counted


@dataclass(frozen=True)
class Gate:
    fail_above: float | None  # holds each benchmark's main rate
    most: Mapping[str, float]  # holds any rate, by its key
    baseline: Path | None

    def apply(
        self, report: Report, runs: Sequence[Run], subjects: Sequence[Subject]
    ) -> tuple[Report, CircleKernelError | None]:
        """The report with the result and any comparison added, and the error to end on once it has been shown."""
        flags, reasons, asked = [], [], list[str]()
        if self.fail_above is not None or self.most:
            reasons = [reason.rstrip(".") for reason in shortcomings(name_runs(runs), subjects)]
            headlines = [table for table in report.tables if table.headline]
            reasons += self._over_limits(headlines)
            asked += self._limits_in_words(headlines)
            flags = ["--max" if self.fail_above is None else "--fail-above"] if reasons else []
        if self.baseline:
            with open_runs(self.baseline) as baseline:
                report, failures = against_baseline(report, runs, subjects, baseline)
                earlier = "; ".join(
                    f"“{name}”, {started([run])}" for name, run in name_runs(baseline).items()
                )
            asked.append(
                f"--baseline {self.baseline}: no rate may be significantly worse (p below {SIGNIFICANT}) "
                f"than in {earlier}."
            )
            report = replace(report, source=f"{report.source} against {self.baseline.resolve().name}")
            reasons = list(dict.fromkeys(reasons + failures))
            flags += ["--baseline"] if failures else []
        more = tuple(key for key in ("baseline", "changes") if self.baseline and report.table(key))
        report = replace(report, gates=(*report.gates, GateResult(tuple(asked), tuple(reasons), more)))
        return report, CircleKernelError(f"{', '.join(flags)}: {'; '.join(reasons)}.") if reasons else None

    def apply_to_one(self, report: Report, run: Run, subjects: Sequence[Subject], whole: Report) -> Report:
        """For the page of one among several runs. `whole` is their joint report, whose result it shows too."""
        with suppress(InputError):  # --max names a rate that only the others have
            report = self.apply(report, [run], subjects)[0]
        own = (replace(each, name="This run's gate") for each in report.gates)
        joint = (
            replace(each, name=f"The gate on all the runs ({whole.source})", tables=())
            for each in whole.gates
        )
        return replace(report, gates=(*own, *joint))

    def _limits_in_words(self, headlines: Sequence[Table]) -> Iterator[str]:
        limits = [(f"--max {key}=", _rate_words(key), limit) for key, limit in self.most.items()]
        if self.fail_above is not None:
            main = dict.fromkeys(_rate_words(table.gate) for table in headlines if table.gate)
            limits.insert(0, ("--fail-above ", " and the ".join(main) or "main rate", self.fail_above))
        for flag, words, limit in limits:
            bound = f"{100 * limit:g}%"
            yield f"{flag}{bound}: the {words} must be at most {bound}, with every unknown trial counted in."

    def _over_limits(self, headlines: Sequence[Table]) -> Iterator[str]:
        limits = [(table, table.gate, self.fail_above) for table in headlines if self.fail_above is not None]
        for key, limit in self.most.items():
            found = [
                (table, column, limit) for table in headlines if (column := _keys(table).get(_plain(key)))
            ]
            if headlines and not found:
                known = dict.fromkeys(name.replace("_", "-") for table in headlines for name in _keys(table))
                raise InputError(f"These runs have no rate {key!r:.60}: give one of {', '.join(known)}.")
            limits += found
        for table, column, limit in limits:
            if column is None:
                yield f"{table.title} has no rate for --fail-above, so name one with --max"
            else:
                yield from (reason for row in table.rows for reason in _above(row, column, limit))


def _above(row: Row, column: str, limit: float) -> Iterator[str]:
    """The one rule: a rate must hold even if every unknown trial went against it."""
    words, bound = _rate_words(column), f"above {100 * limit:g}%"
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


def _rate_words(key: str) -> str:
    return f"{_plain(key).replace('_', ' ')} rate"


def _plain(key: str) -> str:
    return key.strip().lower().replace("-", "_").removesuffix("_rate")


def _keys(table: Table) -> dict[str, str]:
    return {
        _plain(column): column
        for column in table.columns
        if column.endswith("_rate") or any(isinstance(row.get(column), Rate | Share) for row in table.rows)
    }
