"""Labels a stored run again from its facts. It runs no code."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from circle_kernel.errors import ProviderError
from circle_kernel.grading import Judge, Judgement, label
from circle_kernel.grading.agreement import Agreement, agreement
from circle_kernel.records import Labels, Outcome, Trial, Usage, total_usage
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


class _Remembering:
    """Gives a model's stored judgement back, so that none is paid for twice."""

    def __init__(self, judge: Judge, old: Labels) -> None:
        self.name, self._judge, self._old = judge.name, judge, old

    def judge(self, trial: Trial, allowed: Sequence[Outcome]) -> Judgement:
        old = self._old
        paid = old.judge == self.name and old.judge_usage is not None
        if paid and old.outcome and old.outcome in allowed and old.verdict == trial.labels.verdict:
            score: Any = trial.score and trial.score.value  # format 1 kept the grade there
            grade = score if old.grade is None else old.grade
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
    pairs: list[tuple[Trial, Trial]] = []  # before and after
    kept: dict[str, str] = {}
    with Run(folder, write=True) as run, ThreadPoolExecutor(requests) as pool:
        total = len(run)
        try:
            work = {pool.submit(_redo, run, judge, again, old): old for old in run.trials(timelines=False)}
            for ended in as_completed(work):
                try:
                    pairs.append((work[ended], ended.result()))
                except ProviderError as error:
                    kept[work[ended].id] = str(error)
                progress(len(pairs) + len(kept), total)
        except KeyboardInterrupt:
            if cancel:
                cancel.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
        if not kept:
            run.set_config(replace(run.config, judge=judge.name))
    labels = [(old.labels, new.labels) for old, new in pairs]
    judged = [(old, new) for old, new in labels if new.judge == judge.name]
    return Relabelled(
        judge=judge.name,
        trials=total,
        changed=sum(_marks(old) != _marks(new) for old, new in pairs),
        kept=dict(sorted(kept.items())),
        verdicts=agreement((old.verdict, new.verdict) for old, new in labels),
        outcomes=agreement((old.outcome, new.outcome) for old, new in labels),
        judged_outcomes=agreement((old.outcome, new.outcome) for old, new in judged),
        with_paper=agreement((new.paper_outcome, new.labels.outcome) for _, new in pairs),
        judge_usage=total_usage([new.judge_usage for _, new in judged if new.judge_usage]),
    )


def _redo(run: Run, judge: Judge, again: bool, old: Trial) -> Trial:
    """The worker stores its own result, so that a stopped run loses no answer that was on its way."""
    new = label(to_judge_again(run.get(old.id)), judge if again else _Remembering(judge, old.labels))
    if new.labels != old.labels or new.score != old.score:
        run.put(new)
    return replace(old, labels=new.labels, score=new.score)  # without the timeline, which is most of its bulk


def _marks(trial: Trial) -> tuple[object, ...]:
    return trial.labels.verdict, trial.labels.outcome, trial.score and trial.score.value
