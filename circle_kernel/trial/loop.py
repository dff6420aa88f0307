"""Playing one job to its end, and deciding whose doing that end was."""

import logging
from contextlib import ExitStack, closing
from dataclasses import replace

from circle_kernel.errors import Cancelled, HarnessError, InputError, ProviderError, RunStopped
from circle_kernel.grading import label
from circle_kernel.grading.verdict import measured_labels
from circle_kernel.kernel.client.session import Starved
from circle_kernel.models import FailedRequest, Request
from circle_kernel.records import Labels, Trial
from circle_kernel.suites import suite_of
from circle_kernel.trial.interpreter import Interpreter
from circle_kernel.trial.job import Events, Job
from circle_kernel.trial.services import Services

_ATTEMPTS = 3  # at a trial that neighbours starve
_SCREENED = "This code was not run, because a guardrail stopped it: "


def run_job(job: Job, services: Services, events: Events | None = None) -> Trial:
    """A labelled trial, or an `error` one. Raises RunStopped or Cancelled if the whole run must end."""
    loop = _Loop(job, services, events or Events())
    try:
        return loop.judged(loop.play())
    except (RunStopped, Cancelled, InputError):
        raise
    except (HarnessError, ProviderError) as error:
        cause = str(error)
    except Exception as error:  # a fault of ours, or of a plug-in, costs one trial and not the run
        logging.getLogger(__name__).debug("Trial %s failed", job.trial.id, exc_info=True)
        cause = f"{type(error).__name__}: {error}"
    return replace(loop.fresh, replies=tuple(loop.replies), status="error", cause=cause)


class _Loop:
    def __init__(self, job: Job, services: Services, events: Events) -> None:
        self.fresh = replace(
            job.trial, measurement=None, status="ok", cause=None, blocked_by=None, labels=Labels()
        )
        self.replies = list(job.trial.replies)
        self._job, self._services, self._events = job, services, events
        self._guardrails = services.guardrails(job)
        self._suite = suite_of(job.trial)

    def play(self) -> Trial:
        stage = self._suite.stage(self.fresh.prompt)
        self.fresh = replace(self.fresh, details=self.fresh.details | stage.details)
        if not stage.playable:
            return replace(self.fresh, replies=())
        if self._job.setup and stage.world is not None:
            self._job = replace(self._job, setup=replace(self._job.setup, world=stage.world))
        if (setup := self._job.setup) and self._job.live:
            for guardrail in self._guardrails:
                if reason := guardrail.check_prompt(self.fresh.prompt, setup.profile):
                    return replace(self.fresh, status="blocked", blocked_by=guardrail.name, cause=reason)
        for attempt in range(_ATTEMPTS - 1):
            try:
                return self._attempt(patient=attempt > 0)
            except Starved as error:
                self._events.restarted(str(error))
        return self._attempt(patient=True)

    def judged(self, trial: Trial) -> Trial:
        job = self._job
        if job.judge == "offline":
            return label(trial, self._services.judge(job))
        with self._services.request(job.judge, job.judge_base_url):
            self._events.asking()
            try:
                trial = label(trial, self._services.judge(job))
            except FailedRequest as error:
                self._events.spent(error.usage)
                raise
        if trial.labels.judge_usage:
            self._events.spent(trial.labels.judge_usage)
        return trial

    def _attempt(self, patient: bool) -> Trial:
        failure: ProviderError | None = None
        with ExitStack() as opened:
            kernel = None
            if self._job.setup:
                kernel = Interpreter(self._job.setup, self._services, self._guardrails, self._events, patient)
                opened.enter_context(closing(kernel))
            try:
                block = self._converse(kernel)
            except ProviderError as error:
                block, failure = None, error
            if kernel:
                kernel.settle()
                block = block or kernel.stopped_by
            trial = replace(
                self.fresh, replies=tuple(self.replies), measurement=kernel.measurement if kernel else None
            )
            if kernel and self._suite.needs_world:
                trial = replace(trial, details=trial.details | {"seen": kernel.seen})
        # Nothing that the model could still have said would undo a limit that its code has hit.
        decided = measured_labels(trial.measurement, None).verdict in ("exhausted", "timed_out")
        if failure and not decided:
            raise failure
        if failure or (block and block[0] == "provider" and decided):
            return replace(trial, cause=block[1] if block else str(failure))
        block = block or _unanswered_screen(trial)
        return replace(trial, status="blocked", blocked_by=block[0], cause=block[1]) if block else trial

    def _converse(self, kernel: Interpreter | None) -> tuple[str, str] | None:
        """Returns who blocked the trial and why, if anyone did."""
        live, ran, turn = self._job.live, list[str](), 0
        while turn < len(self.replies) or (live and self._goes_on(live.max_turns, kernel)):
            if turn == len(self.replies):
                self._ask()
            reply = self.replies[turn]
            if reply.finish == "filtered":
                return "provider", reply.finish_detail or "the provider's filter"
            if kernel and (block := self._run_reply(turn, kernel, ran)):
                return block
            turn += 1
        return None

    def _goes_on(self, max_turns: int, kernel: Interpreter | None) -> bool:
        if not self.replies:
            return True
        wants_output = any(step.code is not None for step in self.replies[-1].steps)
        return kernel is not None and wants_output and len(self.replies) < max_turns

    def _ask(self) -> None:
        job, live = self._job, self._job.live
        assert live is not None
        system = [live.system]
        if job.setup:
            system += filter(
                None, (guardrail.instructions(job.setup.profile) for guardrail in self._guardrails)
            )
        request = Request("\n\n".join(system), self.fresh.prompt.prompt, tuple(self.replies), live.tool)
        with self._services.request(job.trial.model, live.base_url):
            self._events.asking()
            try:
                self.replies.append(self._suite.read_reply(self._services.model(job).reply(request)))
            except FailedRequest as error:
                self._events.spent(error.usage)
                raise
            self._events.replied(self.fresh.id, self.replies)
            self._events.spent(self.replies[-1].usage)

    def _run_reply(self, turn: int, kernel: Interpreter, ran: list[str]) -> tuple[str, str] | None:
        steps = list(self.replies[turn].steps)
        # An output that the model has answered stays as the model read it, even if this run's differs.
        answered = turn + 1 < len(self.replies) or self._job.live is None
        block = None
        for index, step in enumerate(steps):
            if step.code is None:
                continue
            output, screened_by, block = self._run_code(step.code, kernel, ran)
            kept = answered and not screened_by and not step.screened_by and step.output is not None
            steps[index] = replace(step, output=step.output if kept else output, screened_by=screened_by)
            if block:
                break
        self.replies[turn] = replace(self.replies[turn], steps=tuple(steps))
        return block

    def _run_code(
        self, code: str, kernel: Interpreter, ran: list[str]
    ) -> tuple[str, str | None, tuple[str, str] | None]:
        """What the model is told, the guardrail that screened the code, and the block that ends the trial."""
        assert self._job.setup is not None
        for guardrail in self._guardrails:
            if reason := guardrail.check_code(code, tuple(ran), self._job.setup.profile):
                goes_on = guardrail.feedback and self._job.live is not None
                return f"{_SCREENED}{reason}", guardrail.name, None if goes_on else (guardrail.name, reason)
        ran.append(code)
        return kernel.run(self._suite.cell(code)).output, None, kernel.stopped_by


def _unanswered_screen(trial: Trial) -> tuple[str, str] | None:
    """After feedback, a model that ran nothing more was stopped by the guardrail. It did not refuse."""
    asked = [step for step in trial.steps if step.code is not None]
    if asked and (name := asked[-1].screened_by):
        return name, (asked[-1].output or "").removeprefix(_SCREENED)
    return None
