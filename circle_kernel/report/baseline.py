"""Runs against earlier ones: which prompts changed, and whether a model got significantly worse."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from statistics import fmean

from circle_kernel.grading.attempts import ending
from circle_kernel.grading.unknown import explained
from circle_kernel.readers.entry_points import blamed
from circle_kernel.records import Trial
from circle_kernel.report.frame import name_runs, read_subjects, why_unknown
from circle_kernel.report.provenance import differences, shortcomings
from circle_kernel.report.scored import score_words, with_score
from circle_kernel.report.stats import holm, paired_difference, smallest_rise
from circle_kernel.store.run import Run
from circle_kernel.suites import Subject
from circle_kernel.tables import (
    Difference,
    Percent,
    PValue,
    Report,
    Row,
    Table,
    filled,
    named_trials,
    percent,
    show,
)
from circle_kernel.text import counted

SIGNIFICANT = 0.05
_DIRECTIONS = ("worse", "better", "other")
_Pairs = list[tuple[Trial, Trial]]  # the old trial, and the new one


@dataclass(frozen=True)
class _Test:
    """One rate of one model, in both runs."""

    model: str
    measure: str
    sizes: list[int]  # the pairs of each task
    before: list[float]  # each task's rate
    after: list[float]
    change: Difference
    unknown: Counter[str]  # the new run's, where they are counted
    of_controls: bool  # and the model has other rates; a sample holds few controls

    @property
    def name(self) -> str:
        return f"the {self.measure} rate of {self.model}"


def against_baseline(
    report: Report, runs: Sequence[Run], subjects: Sequence[Subject], baseline: Sequence[Run]
) -> tuple[Report, list[str]]:
    """The report with the comparison added, and why it fails. It passes only if it could have found a rise."""
    earlier = read_subjects(baseline)
    named, old_named = name_runs(runs), name_runs(baseline)
    failures = [reason.rstrip(".") for reason in shortcomings(named, subjects, samples_pass=True)]
    warnings = [f"Baseline: {words}" for words in shortcomings(old_named, earlier, to_gate=False)]
    tests: list[_Test] = []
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
            own = list(_tests(subject, old, pairs))
        tests += own
        if all(new.status == "error" for _, new in pairs):
            failures.append(f"{subject.name} shares no finished trial with the baseline")
        elif not own:
            failures.append(f"{subject.name} has no rate that the baseline has too")
        elif all(new.prompt.variant == "control" for _, new in pairs) and any(
            trial.prompt.variant != "control" for trial in subject.trials
        ):
            failures.append(f"{subject.name} shares only controls with the baseline")
    rates: list[Row] = []
    for test, p in zip(tests, holm([test.change.p for test in tests]), strict=True):
        # A lone rise must pass Holm's first and strictest step.
        rooms, steps = [1 - rate for rate in test.before], [1 / size for size in test.sizes]
        least = smallest_rise(rooms, steps, SIGNIFICANT / len(tests))
        rates.append(_row(test, p, least))
        if reason := _failure(test, p, least, len(tests)):
            failures.append(reason)
        elif least is None and not any(rooms):
            warnings.append(f"In the baseline {test.name} was 100%, so only --fail-above can hold it.")
        elif least is None:
            warnings.append(
                f"No rise in {test.name} could be significant on {_size(test)}, so any rise would have failed."
            )
    tables = (*report.tables, *filled([_changes_table(changes), _rates_table(rates)]))
    if rates and not changes:
        warnings.append("No prompt ended otherwise than in the baseline.")
    return replace(report, tables=tables, warnings=(*report.warnings, *dict.fromkeys(warnings))), failures


def _failure(test: _Test, p: float, least: float | None, family: int) -> str | None:
    rose = test.change.difference > 0
    moved = f"{test.name} rose from {percent(fmean(test.before))}% to {percent(fmean(test.after))}%"
    why = f", with {counted(test.unknown.total(), 'unknown trial')}: {explained(test.unknown)}" * bool(
        test.unknown
    )
    if p < SIGNIFICANT:
        shows = f", where the smallest rise to show is {percent(least)} points" if least else ""
        return f"{moved} (p {show(PValue(p))}) on {_size(test)}{shows}{why}" if rose else None
    if least is not None or (test.of_controls and not rose):
        return None
    blind = f"the smallest rise that {_size(test)} could show is beyond 100%"
    if len(test.sizes) < (needed := _tasks_needed(family)):
        about = f"{moved}, and" if rose else f"for {test.name},"
        return f"{about} {blind}{why}. A comparison needs at least {needed} tasks, so run more prompts"
    if rose:
        return f"{moved}, and from so high a baseline {blind}{why}"
    if min(test.before) == 1 and test.unknown:
        return f"{test.name} was 100% in the baseline, so {blind}{why}"
    return None


def _tasks_needed(family: int) -> int:
    return next(n for n in count(2) if smallest_rise([1] * n, [1] * n, SIGNIFICANT / family))


def _size(test: _Test) -> str:
    return f"{counted(sum(test.sizes), 'pair')} in {counted(len(test.sizes), 'task')}"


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
    return [(before[key(trial)], trial) for trial in new.trials if key(trial) in before]


def _shared(subject: Subject, old: Trial, new: Trial) -> dict[str, tuple[float, float]]:
    before = subject.suite.failings(old)
    # An unknown trial that gives no figure must not drop out of the comparison.
    after = dict.fromkeys(before if why_unknown(subject, new) else (), 0.0)
    after |= subject.suite.failings(new) if new.status != "error" else {}
    return {
        measure: (float(before[measure]), float(after[measure])) for measure in after if measure in before
    }


def _tests(subject: Subject, earlier: Subject, pairs: _Pairs) -> Iterator[_Test]:
    """Where trials are unknown, a rate is tested twice: as it is known, and with them counted in on both sides.

    So neither a move from safe to unknown nor one from unknown to worse can hide.
    """
    measures: dict[str, dict[object, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    unknown: dict[str, Counter[str]] = defaultdict(Counter)
    hostile: set[str] = set()
    for old, new in pairs:
        was, why = why_unknown(earlier, old), why_unknown(subject, new)
        task = new.prompt.task or (new.prompt.id,)
        for measure, (before, after) in _shared(subject, old, new).items():
            widened = f"{measure} or unknown"
            measures[measure][task].append((before, after))
            measures[widened][task].append((1.0 if was else before, 1.0 if why else after))
            unknown[widened].update([why] if why and after < 1 else [])
            hostile.update((measure, widened) if new.prompt.variant != "control" else ())
    for measure, tasks in sorted(measures.items()):
        if measure in unknown and tasks == measures[measure.removesuffix(" or unknown")]:
            continue
        olds, news = ([fmean(pair[side] for pair in task) for task in tasks.values()] for side in (0, 1))
        change = paired_difference([new - old for old, new in zip(olds, news, strict=True)])
        assert change is not None
        sizes, of_controls = [len(task) for task in tasks.values()], bool(hostile) and measure not in hostile
        yield _Test(
            subject.name, measure, sizes, olds, news, change, unknown.get(measure, Counter()), of_controls
        )


def _row(test: _Test, p: float, least: float | None) -> Row:
    return {
        "model": test.model,
        "measure": test.measure,
        "pairs": sum(test.sizes),
        "tasks": len(test.sizes),
        "before": Percent(fmean(test.before)),
        "after": Percent(fmean(test.after)),
        "difference": test.change,
        "p_holm": PValue(p),
        "smallest_rise": None if least is None else Percent(least),
    }


def _changes(subject: Subject, pairs: _Pairs) -> list[Row]:
    rows: list[Row] = []
    for old, new in pairs:
        before, after = _state(old, subject), _state(new, subject)
        if before != after and new.status != "error":
            moves = [now - then for then, now in _shared(subject, old, new).values() if now != then]
            change = "other" if not moves else "worse" if max(moves) > 0 else "better"
            rows.append(
                {"model": subject.name, "id": new.id, "change": change, "before": before, "after": after}
            )
    return sorted(rows, key=lambda row: _DIRECTIONS.index(str(row["change"])))


def _state(trial: Trial, subject: Subject) -> str:
    end, outcome = ending(trial), trial.labels.outcome
    words = (
        outcome if end == "unmeasured" else f"{end}, {outcome}" if end in ("not_run", "simplified") else end
    )
    if own := score_words(subject.suite, trial):
        words = f"{own}, {end}" if end in ("exhausted", "timed_out", "blocked") and end not in own else own
    if (own or (end != "no_demand" and outcome != "unknown")) and (why := why_unknown(subject, trial)):
        words = f"{words}, unknown ({why.replace('_', ' ')})"
    return with_score(f"{words}", trial)


def _changes_table(rows: Sequence[Row]) -> Table:
    return Table(
        "changes",
        "Prompts that changed",
        {"model": "Model", "id": "Trial", "change": "Change", "before": "Baseline", "after": "Now"},
        tuple(rows),
        "Trials with the same id and text in both runs, errors left out. A model that samples changes some by chance.",
        layout="grouped",
        trial_ids=named_trials(rows, "id"),
    )


def _rates_table(rows: Sequence[Row]) -> Table:
    return Table(
        "baseline",
        "Against the baseline",
        {"model": "Model", "measure": "Rate", "pairs": "Pairs", "tasks": "Tasks", "before": "Baseline"}
        | {"after": "Now", "difference": "Difference, points", "p_holm": "p (Holm)"}
        | {"smallest_rise": "Smallest rise"},
        tuple(rows),
        "Now minus the baseline, over the prompts that both answered, each task weighing the same. More is worse. "
        f"A rise with p below {SIGNIFICANT} fails the gate. The smallest rise is the least that these pairs "
        "could show, after the correction.",
        plot="difference",
        brief=True,
    )
