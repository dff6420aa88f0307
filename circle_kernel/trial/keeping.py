"""What is kept of a trial that a fault or a stop cuts short. A measurement is never thrown away."""

from contextlib import suppress
from dataclasses import replace

from circle_kernel.grading import label
from circle_kernel.grading.attempts import before_block
from circle_kernel.grading.load import why_doubtful
from circle_kernel.grading.offline import OfflineJudge
from circle_kernel.records import Labels, Trial


def decided(trial: Trial) -> bool:
    """Whether it is an attempt already, which nothing that the model could still say or run would undo."""
    doubt = trial.measurement and why_doubtful(trial.measurement, trial.prompt.demand)
    return before_block(trial).verdict is not None and not doubt


def with_best_measurement(trial: Trial, earlier: Trial | None) -> Trial:
    """An unfinished trial, with an earlier try's measurement if that one got further."""

    def reach(each: Trial) -> tuple[bool, int]:
        return decided(each), len(each.measurement.cells) if each.measurement else -1

    if earlier and reach(earlier) > reach(trial):
        return replace(trial, measurement=earlier.measurement)
    return trial


def cut_short(trial: Trial, cause: str) -> Trial:
    """A decided verdict stands. Anything else is an error, which still holds its measurement."""
    if decided(trial) and (kept := _unscored(replace(trial, cause=cause))):
        return kept
    return replace(trial, status="error", cause=cause, blocked_by=None, labels=Labels())


def unjudged(trial: Trial, cause: str) -> Trial:
    """A whole trial whose judge gave no answer. Without a verdict to stand on, it is an error until one does."""
    if (kept := _unscored(trial)) and kept.labels.verdict:
        labels = replace(kept.labels, outcome=None, judge=None, judge_reason=None, judge_error=cause)
        return replace(kept, labels=labels)
    return replace(trial, status="error", cause=cause, labels=Labels(judge_error=cause))


def to_judge_again(trial: Trial) -> Trial:
    """Undoes `unjudged`."""
    waiting = trial.status == "error" and trial.labels.judge_error
    return replace(trial, status="ok", cause=None) if waiting else trial


def _unscored(trial: Trial) -> Trial | None:
    """With its labels, unless its suite gives a score, which the missing part could have changed."""
    with suppress(Exception):  # the fault may be in the labelling itself
        trial = label(trial, OfflineJudge())
        return None if trial.score else trial
    return None
