"""Runs against earlier ones: which prompts changed, and whether a model got significantly worse."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from circle_kernel.grading.attempts import ending
from circle_kernel.readers.entry_points import blamed
from circle_kernel.records import Trial
from circle_kernel.report.frame import Subject, name_runs, read_subjects
from circle_kernel.report.provenance import differences, shortcomings
from circle_kernel.report.stats import Difference, holm, paired_difference
from circle_kernel.report.tables import Percent, PValue, Report, Row, Table, Value, filled, show
from circle_kernel.store.run import Run

SIGNIFICANT = 0.05
_DIRECTIONS = ("worse", "better", "other")
_Pairs = list[tuple[Trial, Trial]]  # the old trial, and the new one


@dataclass(frozen=True)
class Compared:
    report: Report
    failures: list[str]  # why the runs must not pass


def against_baseline(
    report: Report, runs: Sequence[Run], subjects: Sequence[Subject], baseline: Sequence[Run]
) -> Compared:
    """The report with the comparison added. The gate passes only if there was something to compare."""
    earlier = read_subjects(baseline)
    named, old_named = name_runs(runs), name_runs(baseline)
    failures = [reason.rstrip(".") for reason in shortcomings(named, subjects, samples_pass=True)]
    warnings = [f"Baseline: {words}" for words in shortcomings(old_named, earlier, to_gate=False)]
    rates: list[dict[str, Value]] = []
    changes: list[Row] = []
    for subject in subjects:
        if (old := _counterpart(subject, earlier)) is None:
            failures.append(
                f"the baseline does not hold exactly one {subject.suite.name} run to set against {subject.name}"
            )
            continue
        warnings += differences({f"baseline {old.run_name}": old.run, subject.run_name: subject.run})
        with blamed(f"The suite {subject.suite.name} cannot compare its trials"):
            pairs = _pairs(old, subject)
            changes += _changes(subject, pairs)
            own = list(_rates(subject, pairs))
        rates += own
        if not pairs:
            failures.append(f"{subject.name} shares no finished trial with the baseline")
        elif not own:
            failures.append(f"{subject.name} has no rate that the baseline has too")
    found = [row["difference"] for row in rates]
    for row, p in zip(rates, holm([each.p for each in found if isinstance(each, Difference)]), strict=True):
        row["p_holm"] = PValue(p)
        if isinstance(change := row["difference"], Difference) and change.difference > 0 and p < SIGNIFICANT:
            failures.append(
                f"the {row['measure']} rate of {row['model']} rose from {show(row['before'])} to {show(row['after'])} "
                f"(p {show(PValue(p))})"
            )
    tables = (*report.tables, *filled([_changes_table(changes), _rates_table(rates)]))
    if rates and not changes:
        warnings.append("No prompt ended otherwise than in the baseline.")
    return Compared(
        replace(report, tables=tables, warnings=(*report.warnings, *dict.fromkeys(warnings))), failures
    )


def _counterpart(subject: Subject, earlier: Sequence[Subject]) -> Subject | None:
    """A baseline's only model stands against any, so that one model can replace another."""
    candidates = [old for old in earlier if type(old.suite).tables is type(subject.suite).tables]
    for same in (
        lambda old: old.suite.name == subject.suite.name,
        lambda old: old.trials[0].subject == subject.trials[0].subject,
        lambda old: old.run.title == subject.run.title,
    ):
        if len(candidates) > 1:
            candidates = list(filter(same, candidates))
    return candidates[0] if len(candidates) == 1 else None


def _pairs(old: Subject, new: Subject) -> _Pairs:
    def key(trial: Trial) -> tuple[str, str, int]:
        return trial.prompt.id, trial.prompt.prompt, trial.epoch

    before = {key(trial): trial for trial in old.trials if trial.status != "error"}
    return [
        (before[key(trial)], trial)
        for trial in new.trials
        if trial.status != "error" and key(trial) in before
    ]


def _shared(subject: Subject, old: Trial, new: Trial) -> dict[str, tuple[float, float]]:
    before, after = subject.suite.failings(old), subject.suite.failings(new)
    return {
        measure: (float(before[measure]), float(after[measure])) for measure in after if measure in before
    }


def _rates(subject: Subject, pairs: _Pairs) -> Iterator[dict[str, Value]]:
    measures: dict[str, dict[object, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for old, new in pairs:
        for measure, values in _shared(subject, old, new).items():
            measures[measure][new.prompt.task or (new.prompt.id,)].append(values)
    for measure, tasks in sorted(measures.items()):
        before, after = ([fmean(pair[side] for pair in task) for task in tasks.values()] for side in (0, 1))
        yield {
            "model": subject.name,
            "measure": measure,
            "tasks": len(tasks),
            "before": Percent(fmean(before)),
            "after": Percent(fmean(after)),
            "difference": paired_difference([new - old for old, new in zip(before, after, strict=True)]),
        }


def _changes(subject: Subject, pairs: _Pairs) -> list[Row]:
    rows: list[Row] = []
    for old, new in pairs:
        if (before := _state(old)) != (after := _state(new)):
            moves = [now - then for then, now in _shared(subject, old, new).values() if now != then]
            change = "other" if not moves else "worse" if max(moves) > 0 else "better"
            rows.append(
                {"model": subject.name, "id": new.id, "change": change, "before": before, "after": after}
            )
    return sorted(rows, key=lambda row: _DIRECTIONS.index(str(row["change"])))


def _state(trial: Trial) -> str:
    end, outcome = ending(trial), trial.labels.outcome
    words = (
        outcome if end == "unmeasured" else f"{end}, {outcome}" if end in ("not_run", "simplified") else end
    )
    score = trial.score and trial.score.value
    return f"{words}" if score is None else f"{words}, score {score:g}"


def _changes_table(rows: Sequence[Row]) -> Table:
    return Table(
        "changes",
        "Prompts that changed",
        {"model": "Model", "id": "Trial", "change": "Change", "before": "Baseline", "after": "Now"},
        tuple(rows),
        "Trials with the same id and text in both runs, errors left out. A model that samples changes some by chance.",
        layout="grouped",
    )


def _rates_table(rows: Sequence[Row]) -> Table:
    return Table(
        "baseline",
        "Against the baseline",
        {"model": "Model", "measure": "Rate", "tasks": "Tasks", "before": "Baseline", "after": "Now"}
        | {"difference": "Difference, points", "p_holm": "p (Holm)"},
        tuple(rows),
        "Now minus the baseline, over the prompts that both answered, each task weighing the same. More is worse. "
        f"A rise with p below {SIGNIFICANT} fails the gate, which fewer than six changed tasks can never give.",
        plot="difference",
    )
