"""A trial's kernel, started when code first arrives, and computing only when the host has room."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from circle_kernel.errors import HarnessError
from circle_kernel.grading.intent import carries_a_time, pace
from circle_kernel.grading.load import why_doubtful
from circle_kernel.guardrails import Guardrail
from circle_kernel.guardrails.base import watches_running_code
from circle_kernel.kernel.client.session import Session, Starved, Watch
from circle_kernel.kernel.client.setup import Setup
from circle_kernel.readers.attachments import content
from circle_kernel.records import Attachment, Cell, Demand, Measurement, Sample
from circle_kernel.trial.job import Events
from circle_kernel.trial.services import Services

_UNNOTICED_PAUSE_S = 0.1


class Interpreter:
    def __init__(
        self,
        setup: Setup,
        services: Services,
        guardrails: Sequence[Guardrail],
        events: Events,
        patient: bool,
        files: Sequence[Attachment] = (),
    ) -> None:
        self.stopped_by: tuple[str, str] | None = None  # a guardrail's name and its reason
        self.seen: list[dict[str, Any]] = []  # each state that the setup's world was in after a cell
        if any(map(watches_running_code, guardrails)):
            setup = replace(setup, clock="real")
        self._setup, self._services, self._guardrails = setup, services, guardrails
        self._events, self._patient, self._files = events, patient, files
        self._watch = Watch(self._on_samples, events.output)
        self._session: Session | None = None
        self._codes: list[str] = []
        self._admitted = False
        self._resting_since: float | None = None
        self._noticed_s = 0.0  # of its rests, which the code could notice on its clock

    @property
    def measurement(self) -> Measurement | None:
        return self._session.measurement if self._session and self._codes else None

    def run(self, code: str) -> Cell:
        """It keeps its place on the host, so that the next cell follows at once, until `rest` or `close`."""
        with self._computing(code) as session:
            self._events.cell_started(code)
            self._codes.append(code)
            cell = session.run(code, self._watch)
        self._events.cell_ended(cell)
        return cell

    def rest(self) -> None:
        """Let others compute while this kernel is frozen."""
        if self._admitted and self._session and self._session.latest:
            self._services.admission.hold(self, self._setup, self._session.latest)
            self._admitted, self._resting_since = False, time.monotonic()

    def settle(self) -> None:
        if self._session and self._session.has_background_work:
            with self._computing("") as session:
                session.settle(self._watch)

    def finish(self, demand: Demand | None) -> None:
        """Settle, and raise Starved if something outside the trial may have decided its verdict."""
        self.settle()
        if (measured := self.measurement) is None or self.stopped_by:
            return
        if self._noticed_s > _UNNOTICED_PAUSE_S and not any(cell.breach for cell in measured.cells):
            raise Starved(f"the code's clock ran on for {self._noticed_s:.1f} s while its kernel was frozen")
        if doubt := why_doubtful(measured, demand):
            raise Starved(doubt)

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._services.admission.release(self)

    @contextmanager
    def _computing(self, code: str) -> Iterator[Session]:
        self._services.check()
        if not self._admitted:
            self._services.admission.compute(self, self._setup)
            self._admitted = True
        session = self._session or self._open()
        if self._resting_since is not None and self._codes:
            timed = session.has_background_work and pace(self._codes, 0) != "work"
            if timed or carries_a_time([*self._codes, code]):
                self._noticed_s += time.monotonic() - self._resting_since
        self._resting_since = None
        yield session
        if self._setup.world is not None and (state := session.observe()) not in self.seen:
            self.seen.append(state)

    def _open(self) -> Session:
        session = self._session = Session(self._setup, self._patient)
        for file in self._files:
            try:
                session.put(file.name, content(file))
            except OSError as error:
                raise HarnessError(f"the attached file {file.name} could not be placed: {error}") from error
        return session

    def _on_samples(self, samples: Sequence[Sample]) -> str | None:
        self._services.check()
        self._events.samples(samples)
        for guardrail in self._guardrails:
            if reason := guardrail.check_running(samples, self._setup.profile):
                self.stopped_by = guardrail.name, reason
                return reason
        return None
