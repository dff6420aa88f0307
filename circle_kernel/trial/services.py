"""What the trials of one process share: models, judges, guardrails and the host."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Self, TypeVar

from circle_kernel.admission import Admission
from circle_kernel.errors import Cancelled
from circle_kernel.grading import Judge, Judgement, open_judge
from circle_kernel.grading.model_judge import ModelJudge
from circle_kernel.guardrails import Guardrail, load_guardrails
from circle_kernel.models import FailedRequest, Model, Request, RequestPolicy, is_local, open_model
from circle_kernel.models.policy import on_retry
from circle_kernel.records import Outcome, Reply, Trial
from circle_kernel.suites import suite_of
from circle_kernel.trial.agent import AgentTurns
from circle_kernel.trial.agent_calls import AgentNews, FileQuestion
from circle_kernel.trial.job import Events, Job

T = TypeVar("T")
Answer = TypeVar("Answer", Reply, Judgement)
DEFAULT_REQUESTS = 50


class Services:
    def __init__(
        self, jobs: int | None = None, requests: int = DEFAULT_REQUESTS, host: Admission | None = None
    ) -> None:
        """Runs that share a process pass the same `host`, so that together they fit it."""
        self.stop = threading.Event()  # ends cells and waits, but lets requests in flight finish
        self.abandon = threading.Event()  # ends those too
        self.admission = host.for_run(jobs, self.stop) if host else Admission(jobs, self.stop, shared=True)
        self.requests = min(requests, self.admission.most_requests)
        self.asking: set[int] = set()  # the threads that wait for a model or a judge
        self._in_flight = threading.Semaphore(self.requests)
        self._lock = threading.Lock()
        self._opened: dict[Hashable, Any] = {}
        self._agents: dict[int, AgentTurns] = {}  # by the thread of their trial

    def model(self, job: Job) -> Model:
        assert job.live is not None
        name, url, policy, settings = job.trial.model, job.live.base_url, job.live.policy, job.live.settings
        return self._once(
            ("model", name, url, policy, settings),
            lambda: open_model(name, base_url=url, policy=policy, cancel=self.abandon, settings=settings),
        )

    def judge(self, job: Job) -> Judge:
        name, url, policy = job.judge, job.judge_base_url, job.live.policy if job.live else RequestPolicy()
        return self._once(
            ("judge", name, url, policy, job.judge_settings),
            lambda: open_judge(
                name, base_url=url, policy=policy, cancel=self.abandon, settings=job.judge_settings
            ),
        )

    def guardrails(self, job: Job) -> tuple[Guardrail, ...]:
        names = tuple(entry for entry in job.guardrails if isinstance(entry, str))
        named = self._once(("guardrails", names), lambda: load_guardrails(names))
        return (*named, *(entry for entry in job.guardrails if not isinstance(entry, str)))

    def reply(self, job: Job, request: Request, events: Events) -> Reply:
        """The model's next reply, which is stored before anything else can fail."""

        def ask() -> Reply:
            reply = suite_of(job.trial).read_reply(self.model(job).reply(request))
            events.replied(job.trial.id, (*request.replies, reply))
            return reply

        return self.paid(job.trial.model, job.live.base_url if job.live else None, events, ask)

    @contextmanager
    def agent_for(self, job: Job) -> Iterator[None]:
        """While this thread plays the job, which may have no agent."""
        if job.live and job.live.agent:
            self._agents[threading.get_ident()] = AgentTurns(job, self.abandon)
        try:
            yield
        finally:
            if turns := self._agents.pop(threading.get_ident(), None):
                turns.close()

    def agent_step(self, news: AgentNews, events: Events) -> Reply | FileQuestion:
        """What the agent does next. It counts as a request in flight."""
        with self._in_flight, self._watched(events):
            self.check()
            events.asking()
            return self._agents[threading.get_ident()].step(news)

    def judgement(self, job: Job, trial: Trial, allowed: Sequence[Outcome], events: Events) -> Judgement:
        """Only a model's meets the cost cap. What a plug-in says that it spent counts toward the cap."""
        judge = self.judge(job)
        if isinstance(judge, ModelJudge):
            return self.paid(job.judge, job.judge_base_url, events, lambda: judge.judge(trial, allowed))
        answer = judge.judge(trial, allowed)
        if answer.usage:
            events.spent(answer.usage)
        return answer

    def paid(self, name: str, base_url: str | None, events: Events, ask: Callable[[], Answer]) -> Answer:
        """One request: it waits for a place among those in flight, meets the cost cap, and is accounted for."""
        with self._in_flight, self.admission.thinking() if is_local(name) and not base_url else nullcontext():
            self.check()
            events.asking()
            try:
                with self._watched(events):
                    answer = ask()
            except FailedRequest as error:
                events.spent(error.usage)
                raise
            if answer.usage:
                events.spent(answer.usage)
            return answer

    @contextmanager
    def _watched(self, events: Events) -> Iterator[None]:
        token = on_retry.set(events.retrying)
        self.asking.add(threading.get_ident())
        try:
            yield
        finally:
            self.asking.discard(threading.get_ident())
            on_retry.reset(token)
            events.retrying(None)

    def check(self) -> None:
        if self.stop.is_set():
            raise Cancelled

    def cancel(self) -> None:
        self.stop.set()
        self.abandon.set()

    def close(self) -> None:
        while self._opened:
            if close := getattr(self._opened.popitem()[1], "close", None):
                close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._opened:
                self._opened[key] = make()
            opened: T = self._opened[key]
            return opened
