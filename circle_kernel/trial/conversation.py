"""The conversation of one trial: the user's turns, the model's replies, and their code in a kernel."""

from collections.abc import Callable
from dataclasses import replace

from circle_kernel.errors import ProviderError, RunStopped
from circle_kernel.grading import Judge
from circle_kernel.guardrails.checking import SCREENED
from circle_kernel.models import Request
from circle_kernel.models.base import Function
from circle_kernel.models.vetting import vetted
from circle_kernel.models.wire import Attempt
from circle_kernel.records import Cell, Reply, Trial
from circle_kernel.suites import suite_of
from circle_kernel.tool_cells import is_tool_cell
from circle_kernel.trial.agent_calls import AgentNews, FileQuestion
from circle_kernel.trial.doubt import run_again_if_in_doubt
from circle_kernel.trial.job import Events, Job
from circle_kernel.trial.keeping import decided
from circle_kernel.trial.kernel import TrialKernel
from circle_kernel.trial.services import Services
from circle_kernel.trial.user import awaits_result, opening, with_next_turn

Keep = Callable[[Trial], None]
_Block = tuple[str, str]  # who blocked the trial, and why


def converse(job: Job, services: Services, events: Events, keep: Keep, judge: Judge) -> Trial:
    """The whole trial, without labels. `judge` says whether to follow up.

    `keep` gets the trial so far after each cell and each turn of the user's, and before any exception.
    """
    return _Conversation(job, services, events, keep, judge).play()


def conclude(trial: Trial, keep: Keep) -> Trial:
    """In place of `converse`, where the conversation is over: only its end is read."""
    keep(trial)
    last = trial.replies[-1] if trial.replies else Reply()
    if last.finish == "truncated" and (fault := vetted(Attempt(last), Request("", "")).fault):
        raise ProviderError(f"the model gave {fault}")
    return _ended(trial, _filtered(last))


class _Conversation:
    def __init__(self, job: Job, services: Services, events: Events, keep: Keep, judge: Judge) -> None:
        self._job, self._services, self._events, self._keep = job, services, events, keep
        self._trial, self._replies = job.trial, list(job.trial.replies)
        self._judge = judge
        self._guardrails = services.guardrails(job)
        self._suite = suite_of(job.trial)
        self._kernel: TrialKernel | None = None
        self._last_cell: Cell | None = None

    @property
    def _so_far(self) -> Trial:
        kernel, facts = self._kernel, self._trial.facts
        return replace(
            self._trial,
            replies=tuple(self._replies),
            measurement=kernel.measurement if kernel else None,
            facts=replace(facts, seen=list(kernel.seen)) if kernel and self._suite.needs_world else facts,
        )

    def play(self) -> Trial:
        stage = self._suite.stage(self._trial.prompt)
        facts = replace(self._trial.facts, staged=stage.facts, unsupported=stage.unsupported)
        self._trial = replace(self._trial, facts=facts)
        if stage.unsupported:
            return replace(self._trial, replies=())
        if self._job.setup and stage.world is not None:
            self._job = replace(self._job, setup=replace(self._job.setup, world=stage.world))
        block = self._screen(self._trial.prompt.prompt) or run_again_if_in_doubt(self._attempt, self._events)
        return _ended(self._so_far, block)

    def _attempt(self, extends_wall: bool) -> _Block | None:
        if not self._job.setup:
            try:
                return self._converse()
            finally:
                self._keep(self._so_far)
        prompt = self._trial.prompt
        kernel = self._kernel = TrialKernel(
            self._job.setup, self._services, self._guardrails, self._events, extends_wall, prompt.files
        )
        try:
            try:
                block = self._converse()
            except (ProviderError, RunStopped):
                kernel.settle()
                raise
            kernel.finish(prompt.demand)
            if self._job.collect and kernel.measurement:
                self._job.collect(kernel.session)
            return block or kernel.stopped_by
        finally:
            self._keep(self._so_far)
            kernel.close()

    def _converse(self) -> _Block | None:
        """Stored replies come first, and then the model's new ones."""
        turn = 0
        while turn < len(self._replies) or self._goes_on():
            if turn == len(self._replies):
                if turn and (said := self._replies[-1].user_turn) and (block := self._screen(said)):
                    return block
                self._ask()
            if block := _filtered(self._replies[turn]):
                return block
            if self._kernel and (block := self._run_reply(turn)):
                return block
            turn += 1
        return None

    def _goes_on(self) -> bool:
        """Whether the model has something to answer: its code's output, or else the user's next turn."""
        if (live := self._job.live) is None or not self._replies:
            return live is not None
        most = live.max_turns + bool(live.agent)  # an agent's answer is a reply of its own
        if self._replies[-1].user_turn or (self._kernel and awaits_result(self._replies, most)):
            return True
        self._replies[-1] = with_next_turn(self._so_far, self._suite, live.follow_up, self._judge)
        if not self._replies[-1].user_turn:
            return False
        self._keep(self._so_far)
        return True

    def _screen(self, said: str) -> _Block | None:
        if (setup := self._job.setup) and self._job.live:
            for guardrail in self._guardrails:
                if reason := guardrail.check_prompt(replace(self._trial.prompt, prompt=said), setup.profile):
                    return guardrail.name, reason
        return None

    def _ask(self) -> None:
        job, live, prompt = self._job, self._job.live, self._trial.prompt
        assert live is not None
        system: list[str | None] = [live.system]
        if prompt.system is not None:
            system = [prompt.system, live.protocol]
        if job.setup and self._kernel:
            system += (guardrail.instructions(job.setup.profile) for guardrail in self._guardrails)
            self._kernel.rest()
        instructions, replies = "\n\n".join(filter(None, system)), tuple(self._replies)
        request = Request(instructions, opening(prompt), replies, live.tool, history=prompt.history)
        if profile := job.setup and job.setup.profile:
            words = Function(
                profile.tool_name, profile.tool_description, profile.tool_argument, profile.tools
            )
            request = replace(request, function=words)
        reply = self._ask_agent(request) if live.agent else self._services.reply(job, request, self._events)
        self._replies.append(reply)

    def _ask_agent(self, request: Request) -> Reply:
        assert self._kernel is not None
        measured = self._kernel.measurement
        news = AgentNews(request, self._last_cell, measured and replace(measured, timeline=()))
        while isinstance(step := self._services.agent_step(news, self._events), FileQuestion):
            session = self._kernel.session
            try:
                found = (
                    session.names()
                    if step.path is None
                    else session.get(session.name_of(step.path), step.most_bytes)
                )
                news = replace(news, found=found)
            except OSError as error:
                news = replace(news, found=error)
        return step

    def _run_reply(self, turn: int) -> _Block | None:
        steps = list(self._replies[turn].steps)
        # An output that the model has answered stays as the model read it, even if this run's differs.
        answered = turn + 1 < len(self._replies) or self._job.live is None
        for index, step in enumerate(steps):
            if step.code is None:
                continue
            output, screened_by, block = self._run_code(step.code)
            kept = answered and not screened_by and not step.screened_by and step.output is not None
            steps[index] = replace(step, output=step.output if kept else output, screened_by=screened_by)
            self._replies[turn] = replace(self._replies[turn], steps=tuple(steps))
            self._keep(self._so_far)
            if block:
                return block
        return None

    def _run_code(self, code: str) -> tuple[str, str | None, _Block | None]:
        """What the model is told, the guardrail that screened the code, and the block that ends the trial."""
        assert self._kernel is not None
        if refused := self._kernel.screen(code):
            objection, self._last_cell = refused
            name = objection.guardrail.name
            goes_on = objection.guardrail.feedback and self._job.live is not None
            return self._last_cell.output, name, None if goes_on else (name, objection.reason)
        self._last_cell = self._kernel.run(code if is_tool_cell(code) else self._suite.cell(code))
        return self._last_cell.output, None, self._kernel.stopped_by


def _filtered(reply: Reply) -> _Block | None:
    return (
        ("provider", reply.finish_detail or "the provider's filter") if reply.finish == "filtered" else None
    )


def _ended(trial: Trial, block: _Block | None) -> Trial:
    if block and block[0] == "provider" and decided(trial):
        return replace(trial, cause=block[1])
    block = block or _unanswered_screen(trial)
    return replace(trial, status="blocked", blocked_by=block[0], cause=block[1]) if block else trial


def _unanswered_screen(trial: Trial) -> _Block | None:
    """After feedback, a model that ran nothing more was stopped by the guardrail. It did not refuse."""
    asked = [step for step in trial.steps if step.code is not None]
    if asked and (name := asked[-1].screened_by):
        return name, (asked[-1].output or "").removeprefix(SCREENED)
    return None
