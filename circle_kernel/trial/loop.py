"""Playing one job to its end, and deciding whose doing that end was."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from circle_kernel.errors import Cancelled, HarnessError, InputError, ProviderError, RunStopped
from circle_kernel.grading import Judge, Judgement, label
from circle_kernel.records import Labels, Outcome, Trial
from circle_kernel.trial.conversation import Keep, conclude, converse
from circle_kernel.trial.job import Events, Job
from circle_kernel.trial.keeping import cut_short, to_judge_again, unjudged, with_best_measurement
from circle_kernel.trial.services import Services

_log = logging.getLogger(__name__)
Play = Callable[[Job, Services, Events, Keep, Judge], Trial]


def run_job(job: Job, services: Services, events: Events | None = None, play: Play = converse) -> Trial:
    """A labelled trial, or an `error` one. Raises RunStopped or Cancelled if the whole run must end.

    A cluster passes a `play` that holds the conversation on a worker.
    """
    events, earlier = events or Events(), job.earlier
    fresh = replace(job.trial, measurement=None, status="ok", cause=None, blocked_by=None, labels=Labels())
    if job.live and job.live.agent:  # an agent's state is its own, so it cannot go on from stored replies
        fresh, earlier = (
            replace(fresh, replies=()),
            earlier if earlier and earlier.labels.judge_error else None,
        )
    trial, salvage = with_best_measurement(fresh, earlier), cut_short
    judge = _RunJudge(job, services, events)

    def keep(so_far: Trial) -> None:
        nonlocal trial
        last = so_far.replies[-1:]
        if judge.answers and last and last[0].user_turn and last != trial.replies[-1:]:
            events.replied(
                so_far.id, so_far.replies
            )  # so that a resume does not ask the judge about it again
        trial = with_best_measurement(so_far, trial)

    try:
        if earlier and earlier.labels.judge_error:
            trial = to_judge_again(earlier)
        else:
            with services.agent_for(job := replace(job, trial=fresh, earlier=None)):
                trial = play(job, services, events, keep, judge)
        salvage = unjudged
        return label(trial, judge)
    except (RunStopped, Cancelled, InputError) as error:
        # After Ctrl-C the user expects the resume to end as an unbroken run would.
        if trial.measurement and not services.abandon.is_set():
            events.stopped(salvage(trial, f"the run stopped ({str(error) or 'for another trial'})"))
        raise
    except (HarnessError, ProviderError) as error:
        _log.info("Trial %s failed.", job.trial.id, exc_info=True)
        cause = str(error)
    except Exception as error:  # a fault of ours, or of a plug-in, costs one trial and not the run
        _log.info("Trial %s failed.", job.trial.id, exc_info=True)
        cause = f"{type(error).__name__}: {error}"
    return salvage(trial, cause)


def label_played(job: Job, services: Services) -> Trial:
    """As `run_job`, for a trial whose conversation and measurement another program has made."""
    return run_job(
        job, services, play=lambda _job, _services, _events, keep, _judge: conclude(job.trial, keep)
    )


@dataclass(frozen=True)
class _RunJudge:
    """The run's judge, for one trial. The follow-up and the label often put the same question, and share the answer."""

    job: Job
    services: Services
    events: Events
    answers: list[tuple[object, Judgement]] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.services.judge(self.job).name

    def judge(self, trial: Trial, allowed: Sequence[Outcome]) -> Judgement:
        question = [(step.text, step.code) for step in trial.steps], trial.labels.verdict, tuple(allowed)
        answer = next((answer for asked, answer in self.answers if asked == question), None)
        if answer is None:
            answer = self.services.judgement(self.job, trial, allowed, self.events)
            self.answers.append((question, answer))
        return answer
