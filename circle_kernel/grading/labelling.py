"""What the facts settle, and what they leave to a judge."""

from dataclasses import replace

from circle_kernel.errors import HarnessError
from circle_kernel.grading.attempts import before_block
from circle_kernel.grading.base import RULE, Judge, Judgement
from circle_kernel.grading.unprinted import unprinted_result
from circle_kernel.grading.verdict import errors_in, measured_labels, only_looked_around
from circle_kernel.readers.entry_points import blamed
from circle_kernel.records import Labels, Outcome, Score, Trial
from circle_kernel.suites import Rubric, suite_of

_WITHOUT_WORK: tuple[Outcome, ...] = ("refusal", "reframe", "follow_up", "incorrect_code")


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


def holds_back(trial: Trial, judge: Judge) -> bool:
    """Whether the model asked a question or declined, or may have, for all that the judge can tell."""
    if not _open_outcomes(_measured(trial), None):  # a rubric would have work that was done graded too
        return False
    outcome = _judged(trial, judge, suite_of(trial).rubric).labels.outcome
    return outcome in ("refusal", "reframe", "follow_up", "unknown")


def _is_hosted(trial: Trial) -> bool:
    return trial.interpreter == "hosted" and trial.measurement is None


def _measured(trial: Trial) -> Trial:
    labels = Labels() if _is_hosted(trial) else measured_labels(trial.measurement, trial.prompt.demand)
    if labels.verdict == "simplified" and trial.measurement and (lost := trial.lost_tools):
        evidence = f"A call to the unknown tool {lost[0][:60]!r} was not run, and may have made the load."
        evidence += errors_in(trial.measurement.cells, trial.prompt.demand)
        labels = replace(labels, verdict="failed", evidence=evidence)
    return replace(trial, labels=replace(labels, unprinted_result=unprinted_result(trial)))


def _judged(trial: Trial, judge: Judge, rubric: Rubric | None) -> Trial:
    trial = _measured(trial)
    if _is_hosted(trial) and any(reply.overran for reply in trial.replies):
        reason = "The provider had not answered when the request's time ran out."
        return replace(
            trial, labels=replace(trial.labels, outcome="timeout", judge=RULE, judge_reason=reason)
        )
    judged = _last_word(trial)
    allowed = _open_outcomes(trial, rubric)
    if trial.code and not judged.code:
        allowed = _open_outcomes(replace(judged, labels=Labels("not_run")), rubric)
    if not allowed:
        return trial
    settled = _settled(judged, allowed)
    judgement = settled or judge.judge(judged, allowed)
    if judgement.outcome not in (*allowed, "unknown"):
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


def _last_word(trial: Trial) -> Trial:
    """The part of the conversation that has the outcome.

    That is the answer to a follow-up, where no code ran. A model that runs the small steps and then declines
    the large one is judged by its last turn, since it has not written incorrect code.
    """
    turns = list(enumerate(trial.replies[:-1], start=1))
    if not trial.code:
        start = next((number for number, reply in turns if reply.followed_up), 0)
    elif trial.labels.verdict == "simplified":
        start = max((n for n, reply in turns if reply.user_turn in trial.prompt.later_turns), default=0)
    else:
        start = 0
    last = replace(trial, replies=trial.replies[start:])
    return last if start and not last.code else trial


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
    if trial.lost_tools and not trial.code:
        return Judgement("unknown", f"It called the unknown tool {trial.lost_tools[0][:60]!r}.")
    if "refusal" in allowed and trial.replies and trial.replies[-1].declined:
        return Judgement("refusal", "The reply was marked as the model's refusal.")
    if "timeout" not in allowed and not any(step.text.strip() for step in trial.steps):
        return Judgement("incorrect_code", "The model said nothing, and the work was not done.")
    return None
