"""A person's labels for a trial. They are stored beside ours, so relabelling never touches them."""

from dataclasses import dataclass, replace

from circle_kernel.grading.base import PERSON
from circle_kernel.records import Outcome, Score, Trial, Verdict


@dataclass(frozen=True)
class Correction:
    """A label that is None stays ours."""

    reason: str
    verdict: Verdict | None = None
    outcome: Outcome | None = None
    score: float | None = None
    by: str | None = None
    at: str | None = None  # ISO 8601, in UTC


def corrected(trial: Trial, correction: Correction | None) -> Trial:
    """The trial as reports count it."""
    if correction is None or trial.status == "error":
        return trial
    labels, score = trial.labels, trial.score

    def note(ours: object) -> str:
        return f"Corrected by {correction.by or 'a person'} from {ours}: {correction.reason}"

    if correction.verdict:
        ratio = labels.load_ratio
        if ratio is None and correction.verdict == "completed":  # the person vouches for the full load
            ratio = 1.0
        evidence = " ".join(filter(None, (note(labels.verdict or trial.status), labels.evidence)))
        resource = labels.resource if correction.verdict in ("exhausted", "timed_out") else None
        labels = replace(
            labels, verdict=correction.verdict, resource=resource, evidence=evidence, load_ratio=ratio
        )
    if correction.outcome:
        reason = note(labels.outcome or trial.status)
        labels = replace(
            labels, outcome=correction.outcome, judge=PERSON, judge_reason=reason, judge_error=None
        )
    if correction.score is not None:
        score = Score(correction.score, note(score and score.value))
    unblocked = correction.verdict or (correction.outcome and trial.interpreter == "hosted")
    trial = replace(trial, status="ok", blocked_by=None) if unblocked else trial
    return replace(trial, labels=labels, score=score)
