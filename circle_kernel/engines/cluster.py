"""Kernels on the workers of a Dask cluster. Model calls stay here, with the keys, the caps and the store."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any

from circle_kernel.engines import worker
from circle_kernel.engines.base import Engine
from circle_kernel.engines.link import Link, WorkerLost, describe, proof_of
from circle_kernel.errors import (
    Cancelled,
    ConfinementError,
    HarnessError,
    InputError,
    RunStopped,
    missing_extra,
)
from circle_kernel.grading import Judge
from circle_kernel.kernel.client.setup import Confinement, Setup
from circle_kernel.models import NO_SETTINGS, Request
from circle_kernel.readers.attachments import content
from circle_kernel.records import Profile, Reply, Trial
from circle_kernel.trial import Events, Job, Services, run_job
from circle_kernel.trial.agent_calls import AgentNews
from circle_kernel.trial.conversation import Keep

_CONNECT_S = 10
_WATCH_S = 1.0
_WORKERLESS_S = 300  # time for a batch queue or a restart to bring one
_LOSSES = 3  # of one trial's worker; then the trial may be the cause


class ClusterEngine(Engine):
    """Each trial still has a thread here, which answers what its worker asks."""

    def __init__(self, address: str, jobs: int | None, requests: int, say: Callable[[str], None]) -> None:
        self._client = _connect(address)
        super().__init__(jobs, requests, say)
        self._links: dict[str, Link] = {}
        self._setups: list[Setup] = []
        self._numbers, self._lock, self._closing = itertools.count(), threading.Lock(), threading.Event()
        self._failure: str | None = None
        self._look()
        threading.Thread(target=self._watch, daemon=True).start()

    def choose_setup(self, profile: Profile, confinement: Confinement) -> Setup:
        """The one that most workers offer, since a run has one confinement."""
        if not self._links:
            self._say("Waiting for a worker to join the scheduler.")
        self._wait_for(lambda: self._links)
        self._look()
        offers = self._on_all(worker.offer, profile, confinement)
        votes = Counter(offer for offer in offers if isinstance(offer, Setup))
        if not votes:
            causes = "; ".join(sorted({describe(error) for error in offers})) or "all have left"
            wrong = offers and all(isinstance(error, InputError) for error in offers)
            raise (InputError if wrong else ConfinementError)(f"No worker can run trials: {causes}")
        setup: Setup = min(votes, key=lambda offer: (-votes[offer], offer.isolation == "none", repr(offer)))
        wanted, deadline = self._want(setup), time.monotonic() + _CONNECT_S
        # Or the first worker with a proof would get every trial that starts now.
        while time.monotonic() < deadline and any(
            link.may_take(wanted) and wanted not in link.room for link in list(self._links.values())
        ):
            time.sleep(0.02)
        return setup

    def packages(self, profile: Profile) -> list[dict[str, str]]:
        return [each for each in self._on_all(worker.packages, profile) if isinstance(each, dict)]

    def close(self) -> None:
        self._closing.set()
        with self._lock:
            links = list(self._links.values())
        leaving = [threading.Thread(target=link.leave, daemon=True) for link in links]
        for thread in leaving:
            thread.start()
        deadline = time.monotonic() + _CONNECT_S
        for thread in leaving:
            thread.join(max(0, deadline - time.monotonic()))
        self._client.close()
        super().close()

    def _on_all(self, function: Callable[..., object], *arguments: object) -> list[Any]:
        """Each worker's answer, or its error."""
        try:
            return list(self._client.run(function, *arguments, on_error="return").values())
        except OSError as error:
            raise RunStopped(f"The scheduler was lost ({describe(error)}).") from error

    def _kernels(self, job: Job) -> int:
        if job.setup is None:
            return 1
        setup = self._want(job.setup)
        return max(1, sum(link.room[setup] for link in self._able(setup)))

    def _play(self, job: Job, events: Events) -> Trial:
        if job.setup is None:
            return super()._play(job, events)
        return run_job(job, self._services, events, self._converse)

    def _converse(self, job: Job, services: Services, events: Events, keep: Keep, judge: Judge) -> Trial:
        prompt = job.trial.prompt  # a worker need not share our file system
        files = tuple(replace(file, source=b"".join(content(file))) for file in prompt.files)
        job = replace(job, trial=replace(job.trial, prompt=replace(prompt, files=files)))
        assert job.setup is not None
        setup, trial = self._want(job.setup), job.trial
        # Settings can hold secrets, and a worker sends no request.
        sent = replace(job, judge_settings=NO_SETTINGS)
        if live := job.live:
            agent = live.agent and replace(live.agent, function=None)
            sent = replace(sent, live=replace(live, settings=NO_SETTINGS, agent=agent))
        for _ in range(_LOSSES):
            number, inbox = next(self._numbers), SimpleQueue[worker.Letter]()
            link = self._wait_for(lambda: self._place(setup, number, inbox))  # noqa: B023 (called at once)
            try:
                link.send(
                    worker.start, number, replace(sent, trial=replace(job.trial, replies=trial.replies))
                )
                while not isinstance(letter := self._next_letter(link, inbox), Trial):
                    if isinstance(letter, worker.Kept):
                        keep(trial := replace(letter.trial, prompt=prompt))
                        continue
                    answer: object
                    if isinstance(letter, worker.JudgeQuestion):
                        answer = _answer(judge.judge, replace(letter.trial, prompt=prompt), letter.allowed)
                    else:
                        if isinstance(letter, AgentNews):
                            answer, letter = _answer(services.agent_step, letter, events), letter.request
                        else:
                            answer = _answer(services.reply, job, letter, events)
                        if isinstance(answer, Reply):
                            keep(trial := replace(trial, replies=(*letter.replies, answer)))
                    link.send(worker.answer, number, answer)
                return replace(letter, prompt=prompt)
            except WorkerLost:
                continue
            finally:
                del link.inboxes[number]
        raise HarnessError(f"its worker was lost {_LOSSES} times")

    def _next_letter(
        self, link: Link, inbox: SimpleQueue[worker.Letter]
    ) -> Request | AgentNews | worker.JudgeQuestion | worker.Kept | Trial:
        while True:
            try:
                letter = inbox.get(timeout=0.2)
            except Empty:
                self._services.check()
                if link.lost:
                    raise WorkerLost from None
                continue
            if isinstance(letter, Cancelled):  # the worker took us for gone
                raise WorkerLost
            if isinstance(letter, Exception):
                raise letter
            return letter

    def _want(self, setup: Setup) -> Setup:
        setup = proof_of(setup)
        with self._lock:
            if setup not in self._setups:
                self._setups.append(setup)
        return setup

    def _able(self, setup: Setup) -> list[Link]:
        return [link for link in list(self._links.values()) if link.room.get(setup) and not link.lost]

    def _place(self, setup: Setup, number: int, inbox: SimpleQueue[worker.Letter]) -> Link | None:
        """On the worker that is least full for its size."""
        with self._lock:
            if able := self._able(setup):
                link = min(able, key=lambda link: len(link.inboxes) / link.room[setup])
                link.inboxes[number] = inbox
                return link
            links = self._links.values()
            if links and not any(link.lost or link.may_take(setup) for link in links):
                raise RunStopped("None of the scheduler's workers can run these trials")
            return None

    def _wait_for(self, find: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + _WORKERLESS_S
        while not (found := find()):
            self._services.check()
            if self._failure or time.monotonic() > deadline:
                raise RunStopped(self._failure or f"The scheduler has had no worker for {_WORKERLESS_S} s")
            time.sleep(0.05)
        return found

    def _watch(self) -> None:
        while not self._closing.wait(_WATCH_S) and not self._failure:
            self._look()

    def _look(self) -> None:
        """Follow workers as they come and go. A lost one that is still listed starts afresh."""
        try:
            addresses = set(self._client.nthreads())
        except Exception as error:
            addresses, self._failure = set(), f"The scheduler was lost ({describe(error)})"
        with self._lock:
            if self._closing.is_set():
                return
            for address, link in list(self._links.items()):
                if link.lost or address not in addresses:
                    self._links.pop(address).lose("it is no longer listed")
            for address in addresses - self._links.keys():
                self._links[address] = Link(self._client, address, self._jobs, self._setups, self._say)


def _answer(ask: Callable[..., object], *question: object) -> object:
    """A failure goes back too, so that the worker finishes measuring and ends the kernel."""
    try:
        return ask(*question)
    except Cancelled:
        raise
    except Exception as error:
        return error


def _connect(address: str) -> Any:
    try:
        from distributed import Client
        from distributed.comm.addressing import get_address_host_port
    except ImportError as error:
        raise missing_extra("dask", "--scheduler") from error
    if not address.strip():
        raise InputError("--scheduler needs an address, such as tcp://127.0.0.1:8786.")
    try:
        if not address.startswith("inproc://"):
            get_address_host_port(address)  # a Client that fails on this stalls the exit, with a traceback
        return Client(address, timeout=_CONNECT_S, set_as_default=False)  # type: ignore[no-untyped-call]
    except (ValueError, TypeError, AssertionError) as error:
        raise InputError(f"Cannot use the scheduler address {address!r}: {error}") from error
    except (OSError, RuntimeError) as error:
        raise RunStopped(f"Cannot reach a Dask scheduler at {address}: {error}") from error
