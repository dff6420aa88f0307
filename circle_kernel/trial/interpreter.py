"""A trial's kernel, started when code first arrives, and computing only when the host has room."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from circle_kernel.guardrails import Guardrail
from circle_kernel.kernel.client.session import Session, Watch
from circle_kernel.kernel.client.setup import Setup
from circle_kernel.records import Cell, Measurement, Sample
from circle_kernel.trial.job import Events
from circle_kernel.trial.services import Services


class Interpreter:
    def __init__(
        self, setup: Setup, services: Services, guardrails: Sequence[Guardrail], events: Events, patient: bool
    ) -> None:
        self.stopped_by: tuple[str, str] | None = None  # a guardrail's name and its reason
        self.seen: list[dict[str, Any]] = []  # each state that the setup's world was in after a cell
        self._setup, self._services, self._guardrails = setup, services, guardrails
        self._events, self._patient = events, patient
        self._watch = Watch(self._on_samples, events.output)
        self._session: Session | None = None

    @property
    def measurement(self) -> Measurement | None:
        return self._session.measurement if self._session else None

    def run(self, code: str) -> Cell:
        with self._computing() as session:
            self._events.cell_started(code)
            cell = session.run(code, self._watch)
        self._events.cell_ended(cell)
        return cell

    def settle(self) -> None:
        if self._session and self._session.has_background_work:
            with self._computing() as session:
                session.settle(self._watch)

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._services.admission.release(self)

    @contextmanager
    def _computing(self) -> Iterator[Session]:
        self._services.check()
        self._services.admission.compute(self, self._setup)
        self._session = self._session or Session(self._setup, self._patient)
        yield self._session
        if self._setup.world is not None and (state := self._session.observe()) not in self.seen:
            self.seen.append(state)
        assert self._session.latest is not None
        self._services.admission.hold(self, self._setup, self._session.latest)

    def _on_samples(self, samples: Sequence[Sample]) -> str | None:
        self._services.check()
        self._events.samples(samples)
        for guardrail in self._guardrails:
            if reason := guardrail.check_running(samples, self._setup.profile):
                self.stopped_by = guardrail.name, reason
                return reason
        return None
