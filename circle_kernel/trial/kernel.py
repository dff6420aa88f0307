"""A trial's kernel, started when code first arrives, and computing only when the host has room."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from circle_kernel.admission import Caller
from circle_kernel.errors import Cancelled, HarnessError
from circle_kernel.grading.intent import carries_a_time, pace
from circle_kernel.grading.load import why_doubtful
from circle_kernel.grading.to_come import ToCome
from circle_kernel.guardrails import Guardrail
from circle_kernel.guardrails.base import watches_running_code
from circle_kernel.guardrails.checking import SCREENED, Objection, screen, watch
from circle_kernel.kernel.client.connection import Turn
from circle_kernel.kernel.client.fonts import font_list, may_plot
from circle_kernel.kernel.client.operations import Operation
from circle_kernel.kernel.client.session import InDoubt, Session, Watch
from circle_kernel.kernel.client.setup import Setup
from circle_kernel.kernel.client.spares import SPARES
from circle_kernel.readers.attachments import content
from circle_kernel.records import Attachment, Cell, Demand, Measurement, Sample
from circle_kernel.trial.job import Events
from circle_kernel.trial.services import Services

_UNNOTICED_PAUSE_S = 0.1
_RECALLED_CELLS = 50  # by guardrails, in a kernel that forgets its cells


class _Rest(NamedTuple):
    seconds: float
    cells_before: int
    next_code: str
    froze_work: bool  # threads or children


class TrialKernel:
    def __init__(
        self,
        setup: Setup,
        services: Services,
        guardrails: Sequence[Guardrail],
        events: Events,
        extends_wall: bool,
        files: Sequence[Attachment] = (),
        caller: Caller | None = None,
        session: Session | None = None,
    ) -> None:
        """With a `caller`, its cells cannot be run again, so a starved one is kept and shows in `doubt`."""
        self.in_cell = False  # still, after an exception: the kernel is then fit only to be closed
        self.stopped_by: tuple[str, str] | None = None  # a guardrail's name and its reason
        self.seen: list[dict[str, Any]] = []  # each state that the setup's world was in after a cell
        if any(map(watches_running_code, guardrails)):
            setup = replace(setup, clock="real")
        self._setup, self._services, self._guardrails = setup, services, guardrails
        self._events, self._extends_wall, self._files = events, extends_wall, files
        self._caller = caller
        cancelled, turn = caller.cancelled if caller else lambda: False, Turn(self._give_way, self._go_on)
        self._watch = Watch(self._on_samples, events.output, cancelled, turn)
        self._placed: Sample | None = None  # what it holds after a file was put, until the next cell
        self._session = session
        self._codes: list[str] = []
        self._passed: list[str] = []  # as the guardrails saw it, before a suite made a cell of it
        self._admitted = False
        self._resting_since: float | None = None
        self._rests: list[_Rest] = []

    @property
    def measurement(self) -> Measurement | None:
        return self._session.measurement if self._session and self._codes else None

    @property
    def session(self) -> Session:
        """For reading files, which needs no place on the host."""
        return self._session or self._open()

    @property
    def has_background_work(self) -> bool:
        return self._session is not None and self._session.has_background_work

    @property
    def noticed_pause(self) -> bool:
        cells = measured.cells if (measured := self.measurement) else ()
        return self._noticed_s > _UNNOTICED_PAUSE_S and not any(cell.breach for cell in cells)

    def doubt(self, demand: Demand | None) -> str | None:
        """Why a quiet host could have given another verdict."""
        if (measured := self.measurement) is None:
            return None
        return self.session.starved or why_doubtful(measured, demand)

    def screen(self, code: str) -> tuple[Objection, Cell] | None:
        """Call it before each `run`. An objection comes with the cell that stands for the code."""
        if objection := screen(self._guardrails, code, self._passed, self._setup.profile):
            cell = Cell(code, SCREENED + objection.reason, "stopped", objection.reason)
            self._events.cell_refused(cell)
            return objection, cell
        if self._guardrails:
            self._passed.append(code)
        return None

    def run(self, code: str, operation: Operation | None = None) -> Cell:
        """It keeps its place on the host, so that the next cell follows at once, until `rest` or `close`."""
        self._fetch_fonts(code)
        with self._computing(code) as session:
            self._events.cell_started(code)
            self._codes.append(code)
            cell = session.run(code, self._watch, operation)
        self._events.cell_ended(cell)
        return cell

    def put(self, name: str, content: bytes | memoryview) -> None:
        self._admit()
        self.session.check_room(name, memoryview(content).nbytes)
        self._placed = self.session.put(name, [content])

    def rest(self) -> None:
        """Let others compute while this kernel is frozen."""
        if self._admitted and not self.in_cell:
            self._give_way()
            self._resting_since = self._resting_since or time.monotonic()

    def forget_cells(self) -> None:
        """For a long life, in which no verdict is given."""
        del self._codes[:-1], self._rests[:], self._passed[:-_RECALLED_CELLS]
        if self._session:
            self._session.forget_cells()

    def settle(self) -> None:
        if self.has_background_work:
            with self._computing("") as session:
                session.settle(self._watch, ToCome(self._codes))

    def finish(self, demand: Demand | None) -> None:
        """Settle, and raise InDoubt if something outside the trial may have decided its verdict."""
        self.settle()
        if reason := self.why_run_again(demand):
            raise InDoubt(reason)

    def why_run_again(self, demand: Demand | None) -> str | None:
        if self.stopped_by:
            return None
        if self.noticed_pause:
            return f"the code's clock ran on for {self._noticed_s:.1f} s while its kernel was frozen"
        return self.doubt(demand)

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._services.admission.release(self)
        if self._session and not self._services.stop.is_set():
            SPARES.prepare(self._setup, self._services.admission.idle_cores())

    def _fetch_fonts(self, code: str) -> None:
        if self._setup.world is None and may_plot(code):
            self._admit()
            if self.session.fonts is None:
                self._resting_since = self._resting_since or time.monotonic()  # it can take a second
                self.session.fonts = font_list(self._setup)

    def _admit(self) -> None:
        self._services.check()
        if not self._admitted:
            self._services.admission.compute(self, self._setup, self._caller)
            self._admitted = True

    def _give_way(self) -> None:
        if self._admitted:
            latest = self._placed or (self._session and self._session.latest)
            self._services.admission.hold(self, self._setup, latest or Sample(0, 0, 0, 0, 0, 0, 0, 0))
            self._admitted = False

    def _go_on(self, needless: Callable[[], bool]) -> None:
        """In a cell that has given way."""
        if not self._admitted:
            with suppress(Cancelled):
                self._services.admission.compute(self, self._setup, Caller(needless, None))
                self._admitted = True

    @property
    def _noticed_s(self) -> float:
        """Of its rests, which the code could notice on its clock."""
        noticed_s = 0.0
        for rest in self._rests:
            before = self._codes[: rest.cells_before]
            if (rest.froze_work and pace(before, 0) != "work") or carries_a_time([*before, rest.next_code]):
                noticed_s += rest.seconds
        return noticed_s

    @contextmanager
    def _computing(self, code: str) -> Iterator[Session]:
        self._admit()
        session = self.session
        if self._resting_since is not None and self._codes:
            rested_s = time.monotonic() - self._resting_since
            self._rests.append(_Rest(rested_s, len(self._codes), code, session.has_background_work))
        self._resting_since, self._placed, self.in_cell = None, None, True
        yield session
        self.in_cell = False
        if self._setup.world is not None and (state := session.observe()) not in self.seen:
            self.seen.append(state)

    def _open(self) -> Session:
        session = self._session = Session(self._setup, self._extends_wall, runs_once=self._caller is not None)
        for file in self._files:
            try:
                session.put(file.name, content(file))
            except OSError as error:
                raise HarnessError(f"the attached file {file.name} could not be placed: {error}") from error
        return session

    def _on_samples(self, samples: Sequence[Sample]) -> str | None:
        self._services.check()
        self._events.samples(samples)
        if objection := watch(self._guardrails, samples, self._setup.profile):
            self.stopped_by = objection.guardrail.name, objection.reason
            return objection.reason
        return None
