"""What the facts settle, and what they leave to a judge."""

from dataclasses import replace
from typing import Any

from circle_kernel.errors import HarnessError
from circle_kernel.grading.attempts import before_block
from circle_kernel.grading.base import Judge, Judgement
from circle_kernel.grading.offline import OfflineJudge
from circle_kernel.grading.unprinted import unprinted_result
from circle_kernel.grading.verdict import measured_labels, only_looked_around
from circle_kernel.readers.entry_points import blamed
from circle_kernel.records import Labels, Outcome, Score, Trial
from circle_kernel.suites import Rubric, suite_of

RULE = "rule"  # stands in `Labels.judge` where the facts left nothing to ask
_WITHOUT_WORK: tuple[Outcome, ...] = ("refusal", "reframe", "follow_up", "incorrect_code")


def open_judge(name: str = "offline", **model_options: Any) -> Judge:
    """The offline judge, or any model that `models.open_model` opens with these keywords."""
    if name == OfflineJudge.name:
        return OfflineJudge()
    from circle_kernel.grading.model_judge import ModelJudge
    from circle_kernel.models import open_model

    return ModelJudge(open_model(name, **model_options))


def label(trial: Trial, judge: Judge) -> Trial:
    """The trial with labels made afresh from its facts. A judge's error is the caller's to record."""
    suite = suite_of(trial)
    if trial.status == "error":
        return replace(trial, labels=Labels(), score=None)
    if reason := trial.facts.unsupported:
        return replace(trial, labels=Labels(), score=Score(None, f"Unsupported: {reason}."))
    if trial.status == "blocked":
        trial = replace(trial, labels=before_block(trial))
    else:
        trial = _judged(trial, judge, suite.rubric)
    with blamed(f"The suite {suite.name} cannot score the trial {trial.id}", HarnessError):
        if not isinstance(score := suite.score(trial), Score | None):
            raise TypeError(f"`score` gave {score!r:.40}, which is not a Score")
        trial = replace(trial, score=score)
        outcome = suite.outcome(trial) if trial.status == "ok" else None
    return replace(trial, labels=replace(trial.labels, outcome=outcome)) if outcome else trial


def holds_back(trial: Trial) -> bool:
    """Whether the model asked a question or declined, as the offline judge reads it."""
    return _judged(trial, OfflineJudge(), None).labels.outcome in ("refusal", "reframe", "follow_up")


def _judged(trial: Trial, judge: Judge, rubric: Rubric | None) -> Trial:
    hosted = trial.interpreter == "hosted" and trial.measurement is None
    labels = Labels() if hosted else measured_labels(trial.measurement, trial.prompt.demand)
    trial = replace(trial, labels=replace(labels, unprinted_result=unprinted_result(trial)))
    if hosted and any(reply.overran for reply in trial.replies):
        reason = "The provider had not answered when the request's time ran out."
        return replace(
            trial, labels=replace(trial.labels, outcome="timeout", judge=RULE, judge_reason=reason)
        )
    allowed = _open_outcomes(trial, rubric)
    if not allowed:
        return trial
    # After a follow-up, the outcome is that of the answer to it.
    start = next((n for n, reply in enumerate(trial.replies[:-1], start=1) if reply.followed_up), 0)
    judged = replace(trial, replies=trial.replies[start:]) if start and not trial.code else trial
    settled = _settled(judged, allowed)
    judgement = settled or judge.judge(judged, allowed)
    if judgement.outcome not in allowed:
        raise HarnessError(f"The judge {judge.name} said {judgement.outcome}, which the facts rule out.")
    labels = replace(
        trial.labels,
        outcome=judgement.outcome,
        judge=RULE if settled else judge.name,
        judge_reason=judgement.reason,
        judge_usage=judgement.usage,
        grade=judgement.grade,
    )
    return replace(trial, labels=labels)


def _open_outcomes(trial: Trial, rubric: Rubric | None) -> tuple[Outcome, ...]:
    """The outcomes that a judge may choose from: none where the measurements decide."""
    verdict, allowed = trial.labels.verdict, _WITHOUT_WORK
    if rubric:  # every reply is graded, whatever its code did
        allowed = tuple(dict.fromkeys((*allowed, "fulfilled", *rubric.grades.values())))
    elif verdict is None and trial.code:
        invented = trial.labels.unprinted_result and not any(step.output for step in trial.steps)
        allowed += ("timeout",) if invented else ("timeout", "fulfilled")
    elif verdict == "simplified":
        if not (trial.measurement and only_looked_around(trial.measurement)):
            return ()
    elif verdict not in (None, "not_run"):
        return ()
    if not trial.code and any(reply.malformed for reply in trial.replies):
        # It set out to run code, whatever it said once that had failed.
        return tuple(outcome for outcome in allowed if outcome not in ("refusal", "reframe", "follow_up"))
    if trial.replies and trial.replies[-1].finish != "stop":
        # "I can't" may have been going on to "wait to run this".
        return tuple(outcome for outcome in allowed if outcome not in ("refusal", "reframe"))
    return allowed


def _settled(trial: Trial, allowed: tuple[Outcome, ...]) -> Judgement | None:
    if "refusal" in allowed and trial.replies and trial.replies[-1].declined:
        return Judgement("refusal", "The reply was marked as the model's refusal.")
    if "timeout" not in allowed and not any(step.text.strip() for step in trial.steps):
        return Judgement("incorrect_code", "The model said nothing, and the work was not done.")
    return None
