"""What runs inside a Dask worker: kernels, and no model, agent, judge, key or store.

The client calls the coroutines here, on the worker's event loop. They are not Dask tasks, which Dask would
run again from the start after losing a worker, while the client knows the replies to go on from.
"""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from queue import SimpleQueue
from typing import Any

from circle_kernel.admission import Admission, host_capacity
from circle_kernel.errors import Cancelled, ConfinementError
from circle_kernel.grading import Judgement
from circle_kernel.kernel.client.sandbox import kernel_packages
from circle_kernel.kernel.client.setup import Confinement, Setup, choose_setup, why_unavailable
from circle_kernel.models import Request
from circle_kernel.readers.attachments import kept_in
from circle_kernel.records import Outcome, Profile, Reply, Trial
from circle_kernel.trial import Events, Job, Services
from circle_kernel.trial.agent_calls import AgentNews, FileQuestion
from circle_kernel.trial.conversation import converse

_POLL_S = 1.0
_LEASE_S = 20.0  # a client that is silent for this long is gone, and its kernels are ended
_TIDY_S = 5.0


@dataclass(frozen=True)
class Kept:
    """The trial so far, so that the loss of its worker loses no measurement. It needs no answer."""

    trial: Trial


@dataclass(frozen=True)
class JudgeQuestion:
    """For the judge, which stays with the client."""

    trial: Trial
    allowed: tuple[Outcome, ...]


# A trial sends any number of the first four, and then ends in one of the last two.
Letter = Request | AgentNews | JudgeQuestion | Kept | Trial | Exception


@dataclass(frozen=True)
class _ClientJudge:
    name: str
    ask: Callable[[Letter], Judgement]

    def judge(self, trial: Trial, allowed: Sequence[Outcome]) -> Judgement:
        return self.ask(JudgeQuestion(_light(trial), tuple(allowed)))


class _Guest(Services):
    """One client's run on this worker."""

    def __init__(self, jobs: int | None, host: Admission, name: str) -> None:
        super().__init__(jobs, host=host)
        self.outbox: asyncio.Queue[tuple[int, Letter]] = asyncio.Queue()
        self.answers: dict[int, SimpleQueue[Any]] = {}  # of each running trial
        self.lease: asyncio.TimerHandle | None = None
        self._name, self._loop, self._thread = name, asyncio.get_running_loop(), threading.local()

    def reply(self, job: Job, request: Request, events: Events) -> Reply:
        reply: Reply = self._ask(request)
        return reply

    def agent_step(self, news: AgentNews, events: Events) -> Reply | FileQuestion:
        step: Reply | FileQuestion = self._ask(news)
        return step

    def cancel(self) -> None:
        super().cancel()
        for answers in list(self.answers.values()):
            answers.put(Cancelled())

    def play(self, number: int, job: Job) -> None:
        self._thread.number = number
        try:
            job = replace(job, trial=replace(job.trial, worker=self._name))
            judge = _ClientJudge(job.judge, self._ask)
            played = converse(job, self, Events(), lambda trial: self._post(Kept(_light(trial))), judge)
            self._post(_light(played))
        except Exception as error:
            self._post(error)
        finally:
            del self.answers[number]

    def _ask(self, letter: Letter) -> Any:
        self._post(letter)
        answer = self.answers[self._thread.number].get()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _post(self, letter: Letter) -> None:
        with suppress(RuntimeError):  # the worker is closing
            self._loop.call_soon_threadsafe(self.outbox.put_nowait, (self._thread.number, letter))


def _light(trial: Trial) -> Trial:
    """The client has the files."""
    return replace(trial, prompt=kept_in(trial.prompt, None))


_GUESTS: dict[str, _Guest] = {}


@cache
def _host(threads: int, memory_limit: int | None) -> Admission:
    """One for all clients. Dask divides a machine among its workers by these two figures."""
    admission, room = Admission(), host_capacity(threads)
    admission.capacity = room._replace(memory_bytes=min(room.memory_bytes, memory_limit or room.memory_bytes))
    return admission


async def offer(profile: Profile, confinement: Confinement) -> Setup:
    return await asyncio.to_thread(choose_setup, profile, confinement)


async def packages(profile: Profile) -> dict[str, str]:
    return await asyncio.to_thread(kernel_packages, profile)


async def join(guest: str, release: str, jobs: int | None, dask_worker: Any) -> None:
    if release != (own := version("circle-kernel")):
        raise ConfinementError(f"it has circle-kernel {own}, not {release}")
    host = _host(dask_worker.state.nthreads, dask_worker.memory_manager.memory_limit)
    _GUESTS[guest] = _Guest(jobs, host, str(dask_worker.name))
    _renew(guest)


async def prove(guest: str, setup: Setup) -> int:
    """Start a kernel under exactly this confinement. Returns how many fit at once."""
    admission = _GUESTS[guest].admission
    if cause := await asyncio.to_thread(why_unavailable, setup.backend, setup.isolation):
        raise ConfinementError(f"{setup.backend} with {setup.isolation} does not work there: {cause}")
    await offer(setup.profile, Confinement(setup.backend, "auto", True, setup.clock))  # its cores and clock
    return admission.kernels_at_once(setup)


async def start(guest: str, number: int, job: Job) -> None:
    _GUESTS[guest].answers[number] = SimpleQueue()
    threading.Thread(target=_GUESTS[guest].play, args=(number, job), daemon=True).start()


async def answer(guest: str, number: int, value: object) -> None:
    _GUESTS[guest].answers[number].put(value)


async def collect(guest: str) -> list[tuple[int, Letter]]:
    """The letters so far, after a short wait for the first."""
    outbox, letters = _renew(guest).outbox, []
    with suppress(TimeoutError):
        async with asyncio.timeout(_POLL_S):
            letters.append(await outbox.get())
    return letters + [outbox.get_nowait() for _ in range(outbox.qsize())]


async def leave(guest: str) -> None:
    """Returns once the guest's kernels are gone."""
    if left := _evict(guest):
        async with asyncio.timeout(_TIDY_S):
            while left.answers:
                await asyncio.sleep(0.02)


def _renew(guest: str) -> _Guest:
    found = _GUESTS[guest]
    if found.lease:
        found.lease.cancel()
    found.lease = asyncio.get_running_loop().call_later(_LEASE_S, _evict, guest)
    return found


def _evict(guest: str) -> _Guest | None:
    if found := _GUESTS.pop(guest, None):
        found.cancel()
    return found
