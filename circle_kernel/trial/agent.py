"""A user's agent, in the place of a model. docs/manual/agent.md is the manual.

The agent runs on a thread of its own. Each call that it makes becomes a reply with one cell, and its answer
becomes the last reply, so the one conversation loop measures, screens and repeats its code as it does a model's.
"""

import asyncio
import threading
import time
from concurrent.futures import Future
from dataclasses import replace
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from circle_kernel.errors import Cancelled, ProviderError
from circle_kernel.models import Request
from circle_kernel.records import Reply, Step
from circle_kernel.text import clip, counted, redacted, well_formed
from circle_kernel.trial.agent_calls import CONVERSATION, AgentNews, FileQuestion
from circle_kernel.trial.agent_interpreter import AgentInterpreter, AsyncAgentInterpreter
from circle_kernel.trial.job import Job

_POLL_S = 0.1
_CAUSE_CHARS = 2000
_LATE_CALLS_S = 0.01  # a task that the agent began, and did not await, gets to make its call
left_running = (
    threading.Event()
)  # some agent never returned, and Python would wait for its pool's threads at exit
_STARTING = threading.Lock()


class TrialOver(BaseException):
    """Raised in an agent that calls its interpreter too late. Frameworks catch Exception, and would go on."""


class _Asked(NamedTuple):
    question: str | FileQuestion
    answer: Future[Any]


class _Returned(NamedTuple):
    value: object
    error: BaseException | None = None


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for the process, since a framework keeps one client, whose connections belong to one loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="agents", daemon=True).start()
    return loop


class AgentTurns:
    """One trial's agent."""

    def __init__(self, job: Job, abandon: threading.Event) -> None:
        assert job.live and job.live.agent and job.setup
        self.profile, self.so_far = job.setup.profile, job.trial
        self._agent, self._live, self._abandon = job.live.agent, job.live, abandon
        self._inbox = SimpleQueue[_Asked | _Returned]()
        self._waiting: _Asked | None = None
        self._task: Future[None] | None = None
        self._lock, self._over = threading.Lock(), False
        self._left_s, self._cells = 0.0, 0

    def step(self, news: AgentNews) -> Reply | FileQuestion:
        """Gives the agent the news, and waits for what it does next. Raises ProviderError if it fails."""
        self.so_far = replace(self.so_far, replies=news.request.replies, measurement=news.measurement)
        if (asked := self._waiting) is None:
            self._begin(news.request)
        elif isinstance(asked.question, str):
            asked.answer.set_result(news.cell)
        elif news.found is None:  # the worker that had the question was lost
            return asked.question
        elif isinstance(news.found, OSError):
            asked.answer.set_exception(news.found)
        else:
            asked.answer.set_result(news.found)
        self._waiting = None
        if isinstance(done := self._next(), _Returned):
            return Reply((Step(self._words(done)),))
        self._waiting = done
        if isinstance(done.question, FileQuestion):
            return done.question
        self._cells += 1
        if self._cells > (most := self._live.max_turns):
            raise ProviderError(
                f"the agent asked for more than {counted(most, 'cell')}, which is --max-turns"
            )
        return Reply((Step(code=done.question),))

    def ask(self, question: str | FileQuestion) -> Future[Any]:
        """From any thread of the agent's. Calls take turns."""
        answer: Future[Any] = Future()
        answer.set_running_or_notify_cancel()  # a cell runs even if the task that awaits it is cancelled
        with self._lock:
            if self._over:
                raise asyncio.CancelledError if self._agent.is_async else TrialOver
            self._inbox.put(_Asked(question, answer))
        return answer

    def close(self) -> None:
        """A plain function cannot be stopped until its next call."""
        with self._lock:
            self._over = True
        if self._task:
            self._task.cancel()
        unanswered = [self._waiting, *(self._inbox.get() for _ in range(self._inbox.qsize()))]
        for asked in (each for each in unanswered if isinstance(each, _Asked)):
            asked.answer.set_exception(asyncio.CancelledError() if self._agent.is_async else TrialOver())

    def _begin(self, request: Request) -> None:
        function, messages = self._agent.function, _messages(request)
        assert function is not None
        if request.replies:
            self._agent.check_single_turn("The suite has the user speak again")
        prompt, more = messages[-1]["content"], {CONVERSATION: messages}
        if not self._agent.takes_conversation:  # a guardrail's instructions have nowhere else to go
            prompt, more = "\n\n".join(message["content"] for message in messages), {}
        self._left_s, self._cells = self._live.policy.timeout_s, 0

        def call() -> None:
            try:
                self._inbox.put(_Returned(function(prompt, AgentInterpreter(self), **more)))
            except BaseException as error:
                self._inbox.put(_Returned(None, error))

        async def await_call() -> None:
            try:
                value = await function(prompt, AsyncAgentInterpreter(self), **more)
                await asyncio.sleep(_LATE_CALLS_S)
                self._inbox.put(_Returned(value))
            except BaseException as error:
                self._inbox.put(_Returned(None, error))

        if self._agent.is_async:
            with _STARTING:
                self._task = asyncio.run_coroutine_threadsafe(await_call(), _event_loop())
        else:
            threading.Thread(target=call, name="agent", daemon=True).start()

    def _next(self) -> _Asked | _Returned:
        """Only the agent's own time counts, so neither a long cell nor a full host makes it late."""
        deadline = time.monotonic() + self._left_s
        while not self._abandon.is_set():
            try:
                return self._inbox.get(timeout=max(0, min(_POLL_S, self._left_s)))
            except Empty:
                if time.monotonic() >= deadline:
                    left_running.set()
                    raise ProviderError(
                        f"the agent timed out after {self._live.policy.timeout_s:g} s, which is --request-timeout"
                    ) from None
            finally:
                self._left_s = deadline - time.monotonic()
        left_running.set()
        raise Cancelled

    @staticmethod
    def _words(done: _Returned) -> str:
        if error := done.error:
            cause = clip(" ".join(redacted(f"{type(error).__name__}: {error}").split()), _CAUSE_CHARS)
            raise ProviderError(well_formed(f"the agent raised {cause.removesuffix(':')}")) from error
        if not isinstance(done.value, str | int | float | None):
            raise ProviderError(
                f"the agent returned a value of type {type(done.value).__name__}, and must return its answer as text"
            )
        return "" if done.value is None else well_formed(f"{done.value}")


def _messages(request: Request) -> list[dict[str, str]]:
    """As chat APIs take them. The calls of earlier turns are the agent's own affair."""
    said = [("system", request.system)] * bool(request.system)
    said += [*((message.role, message.text) for message in request.history), ("user", request.prompt)]
    for reply in request.replies:
        if reply.user_turn:
            said += ("assistant", "".join(step.text for step in reply.steps)), ("user", reply.user_turn)
    return [{"role": role, "content": text} for role, text in said]
