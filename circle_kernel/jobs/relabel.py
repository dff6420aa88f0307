"""Labels a stored run again from its facts. It runs no code."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from circle_kernel.errors import ProviderError
from circle_kernel.grading import Judge, Judgement, label
from circle_kernel.grading.agreement import Agreement, agreement
from circle_kernel.records import Labels, Outcome, Trial, Usage
from circle_kernel.store.run import Run
from circle_kernel.trial.keeping import to_judge_again


@dataclass(frozen=True)
class Relabelled:
    judge: str
    trials: int
    changed: int  # their verdict, outcome or score
    kept: dict[str, str]  # by id, why the judge failed; these have their old labels and are not compared
    verdicts: Agreement  # old against new
    outcomes: Agreement
    judged_outcomes: Agreement  # only where the judge chose: the rest agree by construction
    with_paper: Agreement
    judge_usage: Usage | None  # of this judge's labels in the run, earlier ones included


@dataclass(frozen=True)
class _Change:
    id: str
    old: Labels
    new: Labels
    paper_outcome: Outcome | None
    failure: str | None = None
    rescored: bool = False


class _Remembering:
    """Gives a model's stored judgement back, so that none is paid for twice."""

    def __init__(self, judge: Judge, old: Labels) -> None:
        self.name, self._judge, self._old = judge.name, judge, old

    def judge(self, trial: Trial, allowed: Sequence[Outcome]) -> Judgement:
        old = self._old
        paid = old.judge == self.name and old.judge_usage is not None
        if paid and old.outcome and old.outcome in allowed and old.verdict == trial.labels.verdict:
            grade = old.grade if old.grade is not None else trial.details.get("score")  # as format 1 kept it
            return Judgement(old.outcome, old.judge_reason or "", old.judge_usage, grade)
        return self._judge.judge(trial, allowed)


def relabel(
    folder: str | Path,
    judge: Judge,
    *,
    requests: int = 8,
    again: bool = False,
    cancel: threading.Event | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Relabelled:
    """Store each trial's new labels as they come.

    With `again`, a model is asked even what it has answered before. `cancel` is the event that the judge
    was opened with: it is set on Ctrl-C, so that no request goes on waiting.
    """
    with Run(folder, write=True) as run:
        changes, total = [], len(run)
        with ThreadPoolExecutor(requests) as pool:
            try:
                for change in _as_they_end(pool, partial(_redo, run, judge, again), run.trials(), requests):
                    changes.append(change)
                    progress(len(changes), total)
            except KeyboardInterrupt:
                if cancel:
                    cancel.set()
                raise
        kept = {change.id: change.failure for change in changes if change.failure}
        if not kept:
            run.set_config(replace(run.config, judge=judge.name))
    done = [change for change in changes if not change.failure]
    judged = [change for change in done if change.new.judge == judge.name]
    return Relabelled(
        judge=judge.name,
        trials=total,
        changed=sum(
            (c.old.verdict, c.old.outcome) != (c.new.verdict, c.new.outcome) or c.rescored for c in done
        ),
        kept=dict(sorted(kept.items())),
        verdicts=agreement((change.old.verdict, change.new.verdict) for change in done),
        outcomes=agreement((change.old.outcome, change.new.outcome) for change in done),
        judged_outcomes=agreement((change.old.outcome, change.new.outcome) for change in judged),
        with_paper=agreement((change.paper_outcome, change.new.outcome) for change in done),
        judge_usage=_total([change.new.judge_usage for change in judged if change.new.judge_usage]),
    )


def _redo(run: Run, judge: Judge, again: bool, trial: Trial) -> _Change:
    """The worker stores its own result, so that a stopped run loses no answer that was on its way."""
    old = trial.labels
    try:
        new = label(to_judge_again(trial), judge if again else _Remembering(judge, old))
    except ProviderError as error:
        return _Change(trial.id, old, old, trial.paper_outcome, str(error))
    if new.labels != old or new.score != trial.score:
        run.put(new)
    rescored = (new.score and new.score.value) != (trial.score and trial.score.value)
    return _Change(trial.id, old, new.labels, trial.paper_outcome, rescored=rescored)


def _as_they_end(
    pool: ThreadPoolExecutor, work: Callable[[Trial], _Change], trials: Iterator[Trial], at_once: int
) -> Iterator[_Change]:
    """Unlike `pool.map`, this does not read the whole run into memory."""
    pending: set[Future[_Change]] = set()
    for trial in trials:
        pending.add(pool.submit(work, trial))
        if len(pending) >= at_once:
            finished, pending = wait(pending, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in finished)
    yield from (future.result() for future in pending)


def _total(usages: list[Usage]) -> Usage | None:
    if not usages:
        return None
    costs = [usage.cost_usd for usage in usages if usage.cost_usd is not None]
    return Usage(
        sum(usage.input_tokens for usage in usages),
        sum(usage.output_tokens for usage in usages),
        sum(costs) if len(costs) == len(usages) else None,
    )
