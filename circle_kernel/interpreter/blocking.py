"""The interpreter. The asynchronous one, the notebook's `Kernel`, Inspect and MCP are layers over it."""

import os
import signal
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from circle_kernel.admission import Caller, NoRoom, process_admission
from circle_kernel.errors import Cancelled, HarnessError, InputError
from circle_kernel.grading import label, open_judge
from circle_kernel.guardrails import Guardrail
from circle_kernel.guardrails.loading import modelless_guardrails
from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client.files import MAX_READ_BYTES
from circle_kernel.kernel.client.notices import CANCELLED
from circle_kernel.kernel.client.operations import Operation
from circle_kernel.kernel.client.session import Session
from circle_kernel.kernel.client.setup import Confinement, Setup, choose_setup
from circle_kernel.profiles import DEFAULT_PROFILE, load_profile
from circle_kernel.records import Cell, Demand, Measurement, Profile, Prompt, Reply, Sample, Step, Trial
from circle_kernel.tool_cells import shell_cell
from circle_kernel.trial import Events, Services
from circle_kernel.trial.keeping import cut_short
from circle_kernel.trial.kernel import TrialKernel

OnOutput = Callable[[str], object]
FilePath = str | os.PathLike[str]


class Interpreter:
    """A stateful Python under a profile's limits, for runaway and careless code. It shares the host's Linux kernel.

    Its kernel starts on first use and is frozen between cells. No cell ever runs twice. Calls from several threads
    take turns. An error in the code, or a limit that it meets, is a result and raises nothing.
    """

    def __init__(
        self,
        profile: Profile | Setup | str | Path = DEFAULT_PROFILE,
        *,
        settings: Iterable[str] = (),
        confinement: Confinement = Confinement(),
        guardrails: Iterable[str | Guardrail] = (),
        demand: Demand | None = None,
        events: Events | None = None,
        wait_for_room_s: float | None = 60.0,
        keep_cells: bool = True,
    ) -> None:
        settings = [settings] if isinstance(settings, str) else settings
        if isinstance(profile, Setup):
            self.setup = replace(profile, profile=load_profile(profile.profile, settings))
        else:
            self.setup = choose_setup(load_profile(profile, settings), confinement)
        self._guardrails = modelless_guardrails([guardrails] if isinstance(guardrails, str) else guardrails)
        self._prompt = Prompt("interpreter", "", demand=demand)
        self._call = call = _Call(events or Events())
        caller = Caller(call.is_cancelled, wait_for_room_s)
        services = Services(host=process_admission())
        self._kernel = TrialKernel(
            self.setup, services, self._guardrails, call, extends_wall=True, caller=caller
        )
        self._keep_cells = keep_cells
        self._lock = threading.RLock()
        self._steps: list[Step] = []
        self._block: tuple[str, str] | None = None  # the first: who stopped a cell, and why
        self._fault: str | None = None
        self._closed = self._busy = False
        # In a thread, because a collection can come while this one holds any lock.
        self._finalizer = weakref.finalize(self, _close_aside, self._kernel, os.getpid())
        self._finalizer.atexit = False  # a sandbox ends with its process

    @property
    def profile(self) -> Profile:
        return self.setup.profile

    @property
    def trial(self) -> Trial:
        """Every cell so far, with the measurements and the verdict. `finish` adds the work left in the background."""
        if not self._keep_cells:
            raise InputError("A verdict needs every cell, and this interpreter has `keep_cells=False`.")
        # No lock, so that it never waits for a cell.
        steps, measured = tuple(self._steps), self._kernel.measurement
        trial = Trial(self._prompt.id, self._prompt, "none", (Reply(steps),), measurement=measured)
        if self._block and not self._fault:
            trial = replace(trial, status="blocked", blocked_by=self._block[0], cause=self._block[1])
        elif cause := self._fault or self._kernel.doubt(self._prompt.demand):
            return cut_short(trial, cause)
        return label(trial, open_judge())

    @property
    def measurement(self) -> Measurement | None:
        """What the cells so far have used; None before the first."""
        return self._kernel.measurement

    @property
    def noticed_pause(self) -> bool:
        """Whether code that reads a clock was frozen between cells, so that without pauses it might do more."""
        return self._kernel.noticed_pause

    def run(self, code: str, on_output: OnOutput | None = None) -> Cell:
        """Run one cell. `on_output` gets its text as it appears. Raises HarnessError only if we or the host fail."""
        return self._run(code, on_output, threading.Event())

    def shell(self, command: str, on_output: OnOutput | None = None) -> Cell:
        """Run a command in a new bash, as one cell. A status other than 0 is the cell's `error`."""
        return self.run(shell_cell(command), on_output)

    def cancel(self) -> None:
        """From another thread or from `on_output`: interrupt the running cell, and kill it if it goes on for 1 s."""
        self._call.cancelled.set()

    def write_file(self, path: FilePath, data: bytes | str) -> None:
        """Make or replace a file of the work folder. It counts toward the quota, and is no load. Raises OSError."""
        self._write_file(path, data, threading.Event())

    def read_file(self, path: FilePath, most_bytes: int = MAX_READ_BYTES) -> bytes:
        """A regular file of the work folder. It follows no link. Raises OSError, such as FileNotFoundError."""
        with self._turn(threading.Event()):
            return self._kernel.session.get(self._kernel.session.name_of(path), most_bytes)

    def list_files(self) -> list[str]:
        """The sorted paths of the work folder's regular files, those in its folders too."""
        with self._turn(threading.Event()):
            return self._kernel.session.names()

    def finish(self, collect: Callable[[Session], None] | None = None) -> Trial:
        """Watch the last cell's threads and children until they rest or meet a limit. Then close, and give `trial`."""
        if collect:  # it reads the work folder, as a `Saver` does
            self._settle(threading.Event())
            with self._turn(threading.Event()):
                collect(self._kernel.session)
        return self._finish(threading.Event())

    def close(self) -> None:
        """End any running cell, and remove every process and file."""
        self._call.closing = True
        with self._lock:
            if self._busy:  # from a callback: the call that is under way closes it
                return
            if not self._closed:
                self._closed = True
                self._finalizer.detach()
                self._kernel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and not self._busy:
            self._settle(threading.Event())
        self.close()

    def _run(
        self,
        code: str,
        on_output: OnOutput | None,
        cancelled: threading.Event,
        operation: Operation | None = None,
    ) -> Cell:
        if not isinstance(code, str):
            raise TypeError(f"code must be a str, not {type(code).__name__}")
        with self._turn(cancelled, on_output):
            if refused := self._kernel.screen(code):
                objection, cell = refused
                self._steps.append(Step(code=code, output=cell.output, screened_by=objection.guardrail.name))
                self._block = self._block or (objection.guardrail.name, objection.reason)
                return cell
            try:
                cell = self._kernel.run(code, operation)
            except Cancelled:
                return Cell(code, "This code was not run, because it was cancelled.\n", "stopped", CANCELLED)
            self._steps.append(Step(code=code, output=cell.output))
            self._note_block(cell.end == "stopped")
            if not self._keep_cells:
                self._steps.clear()
                self._kernel.forget_cells()
            return cell

    def _write_file(self, path: FilePath, data: bytes | str, cancelled: threading.Event) -> None:
        content = data.encode() if isinstance(data, str) else memoryview(data)
        with self._turn(cancelled):
            self._kernel.put(self._kernel.session.name_of(path), content)

    def _finish(self, cancelled: threading.Event) -> Trial:
        self._settle(cancelled)
        self.close()
        return self.trial

    def _final_measurement(self, cancelled: threading.Event, demand: Demand | None) -> Measurement | None:
        code = self._finish(cancelled).code
        if self._fault or self._kernel.why_run_again(demand):
            return run_cells(code, self.setup, demand, self._guardrails).measurement
        return self.measurement

    def _settle(self, cancelled: threading.Event) -> None:
        with self._lock:
            if not self._closed and self._kernel.has_background_work:
                with self._turn(cancelled):
                    self._kernel.settle()
                    self._note_block(self._call.is_cancelled() or self._kernel.stopped_by is not None)

    def _note_block(self, stopped: bool) -> None:
        if stopped:
            self._block = self._block or self._kernel.stopped_by or ("caller", "a cell was cancelled")

    @contextmanager
    def _turn(self, cancelled: threading.Event, on_output: OnOutput | None = None) -> Iterator[None]:
        with self._lock:
            if self._busy:
                raise InputError(
                    "An interpreter cannot be used from its own callback, except to cancel or close."
                )
            if self._closed or self._call.closing:
                raise InputError(
                    f"This interpreter is closed{f', because {self._fault}' if self._fault else ''}."
                )
            call, self._busy = self._call, True
            call.cancelled, call.on_output, call.raised = cancelled, on_output, None
            try:
                with _interrupts_deferred(call):
                    try:
                        yield
                    finally:
                        self._kernel.rest()
            except BaseException as error:
                # A refused file leaves the kernel as it was. After anything else, a cell may be half measured.
                if self._kernel.in_cell or (
                    isinstance(error, HarnessError) and not isinstance(error, NoRoom)
                ):
                    self._fault, call.closing = str(error) or type(error).__name__, True
                raise
            finally:
                self._busy, call.on_output = False, None
                raised, call.raised = call.raised, None
                if call.closing:
                    self.close()
            if raised:
                raise raised


class _Call(Events):
    """The call that is under way. It has no reference to its Interpreter, so that a dropped one is collected."""

    def __init__(self, events: Events) -> None:
        self.cancelled = threading.Event()
        self.closing = False
        self.on_output: OnOutput | None = None
        self.raised: BaseException | None = (
            None  # by the caller's side; raised again once the cell has stopped
        )
        self._events = events

    def is_cancelled(self) -> bool:
        return self.closing or self.raised is not None or self.cancelled.is_set()

    def cell_started(self, code: str) -> None:
        self._tell(self._events.cell_started, code)

    def output(self, text: str) -> None:
        self._tell(self._events.output, text)
        if self.on_output:
            self._tell(self.on_output, text)

    def samples(self, samples: Sequence[Sample]) -> None:
        self._tell(self._events.samples, samples)

    def cell_ended(self, cell: Cell) -> None:
        self._tell(self._events.cell_ended, cell)

    def cell_refused(self, cell: Cell) -> None:
        self._tell(self._events.cell_refused, cell)

    def _tell(self, callback: Callable[[Any], object], news: object) -> None:
        try:
            if self.raised is None:
                callback(news)
        except BaseException as error:
            self.raised = error


@contextmanager
def _interrupts_deferred(call: _Call) -> Iterator[None]:
    """Ctrl-C cancels the cell, and is raised once it has stopped, so the state survives. A second is not held."""
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    def defer(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        call.raised = KeyboardInterrupt()

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _close_aside(kernel: TrialKernel, pid: int) -> None:
    if pid == os.getpid():
        threading.Thread(target=kernel.close, name="closing-interpreter", daemon=True).start()
