"""One trial's kernel: cells go in, and measured Cells come out."""

import errno
import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from circle_kernel.confine.channel import Message
from circle_kernel.errors import HarnessError
from circle_kernel.kernel.client import files, placing
from circle_kernel.kernel.client.connection import KernelClient, Turn
from circle_kernel.kernel.client.notices import CANCELLED, how_it_ended, told, told_beside_output
from circle_kernel.kernel.client.operations import Operation
from circle_kernel.kernel.client.outputs import Outputs
from circle_kernel.kernel.client.spares import SPARES
from circle_kernel.kernel.messages import (
    Begin,
    End,
    Ending,
    Kill,
    Observe,
    Poll,
    Resume,
    Signal,
    State,
    Unfinished,
)
from circle_kernel.kernel.protocol import GRACE_S, Setup
from circle_kernel.records import Cell, Measurement, Sample
from circle_kernel.text import well_formed

_POLL_S, _SLOWEST_POLL_S = 0.05, 0.25  # each poll takes time from the code, so a long cell gets fewer
_LATE_MESSAGES_S = 2.0  # how long to wait for a lost reply or idle message, once the cell is known to be over
_REST_S = 1.2  # threads and children that are quiet for this long are at rest


class InDoubt(HarnessError):
    """Neighbours took so much of a cell's core that its end at the wall limit proves nothing."""


class ClockJumpNoticed(InDoubt):
    """Code could notice an earlier jump of the fast clock."""


@dataclass(frozen=True)
class Watch:
    """Callbacks while a cell runs. An exception from one passes through, and the session must then be closed."""

    # Gets the cell's samples so far, about every 0.25 s or sooner. A reason that it returns stops the cell.
    samples: Callable[[Sequence[Sample]], str | None] = lambda _: None
    output: Callable[[str], None] = lambda _: None
    cancelled: Callable[[], bool] = lambda: False  # then the cell is interrupted, and killed if it goes on
    turn: Turn = field(default_factory=Turn)


def _is_timed(unfinished: Sequence[Unfinished]) -> bool:
    return any(each.timed for each in unfinished)


class Session:
    """A stateful kernel, frozen between cells.

    One that `extends_wall` is for running a trial again: it gives back the time that neighbours take, and skips none.
    One that `runs_once` cannot be run again, so it keeps a starved cell and notes that in `starved`.
    """

    def __init__(
        self,
        setup: Setup,
        extends_wall: bool = False,
        runs_once: bool = False,
        client: KernelClient | None = None,
    ) -> None:
        self.starved: str | None = None
        self.fonts: dict[str, str] | None = None  # matplotlib's list, which each kernel is then offered
        self._runs_once = runs_once
        setup = replace(setup, clock="real") if extends_wall else setup
        self._setup, self._extends_wall = setup, extends_wall
        self._cells: list[Cell] = []
        self._timeline: list[Sample] = []
        self._last: Ending | None = None
        self._first_sample = 0
        self._told: set[str | None] = set()  # the limits that were met since the last cell
        self._client = client or SPARES.take(setup)
        self._sandbox = self._client.sandbox
        self.exit = None if self._client.started else 0  # None while a kernel lives

    @property
    def measurement(self) -> Measurement:
        """So far. `settle` completes it."""
        cells, last = tuple(self._cells), self._last
        return Measurement(
            self._setup.profile,
            self._setup.backend,
            self._setup.isolation,
            cells,
            wall_s=round(sum(cell.wall_s for cell in cells), 3),
            cpu_s=round(sum(cell.cpu_s for cell in cells), 3),
            cpu_wait_s=round(sum(cell.cpu_wait_s for cell in cells), 3),
            disk_written_bytes=sum(cell.disk_written_bytes for cell in cells),
            files_made=sum(cell.files_made for cell in cells),
            timeline=tuple(self._timeline),
            idle_memory_bytes=last.idle_memory_bytes if last else 0,
            peak_memory_bytes=last.peak_memory_bytes if last else 0,
            peak_disk_bytes=last.peak_disk_bytes if last else 0,
        )

    @property
    def work(self) -> str:
        """The work folder, as code sees it."""
        return self._sandbox.work

    @property
    def latest(self) -> Sample | None:
        return self._timeline[-1] if self._timeline else None

    @property
    def has_background_work(self) -> bool:
        """Whether the last cell left threads, children or timers, which `settle` would have to watch."""
        ended = [cell.end for cell in self._cells[-1:]] in (["ok"], ["error"])
        timers = self._last is not None and bool(self._last.state.unfinished)
        return self.exit is None and ended and (self._timeline[-1].processes > 0 or timers)

    def run(self, code: str, watch: Watch = Watch(), operation: Operation | None = None) -> Cell:
        """Run one cell, in a fresh kernel if the last was lost."""
        if self.latest and self._last and self._last.cpu_spent:
            notice = f"This code was not run: the {self._setup.profile.cpu_s:g} s of CPU time are used up.\n"
            self._cells.append(Cell(code, notice, "skipped", started_s=self.latest.t_s))
            return self._cells[-1]
        interactive = self._client.interactive
        if self.exit is None and self._cells and not (self._setup.profile.stateful or interactive):
            self._sandbox.ask(Kill())
            self.exit = -signal.SIGKILL
        fresh = self.start() or not self._cells
        self._first_sample, outputs = len(self._timeline), Outputs()
        self._told.clear()
        self._sandbox.ask(Begin(self._extends_wall))
        stop = self._follow(self._client.execute(well_formed(code), operation, self.fonts), outputs, watch)
        ending = self._end()
        unstarted = not (ending.started or outputs.error or stop == CANCELLED) and code.strip()
        if unstarted and not interactive and (fresh or self._was_idle(ending.state)):
            raise HarnessError("the kernel never started the cell")
        outputs.add("stream", {"name": "stdout", "text": ending.unsent})
        end, error = how_it_ended(ending.state, stop, outputs.error)
        cell = replace(self._proved(ending), code=code, end=end, error=error, images=tuple(outputs.images))
        self._cells.append(self._with_output(cell, ending, outputs))
        return self._cells[-1]

    def between_cells(self) -> Cell | None:
        """For an interactive kernel: its end, or a limit that it has lived through, once for each pause."""
        if (state := self._sandbox.ask(Poll())).exit is None and not state.breached:
            return None
        ending = self._end()
        if self.exit is None and ending.cell.limit_met in self._told:
            self.forget_cells()
            return None
        self._told.add(ending.cell.limit_met)
        end, error = how_it_ended(ending.state, None, None)
        return self._with_output(replace(ending.cell, end=end, error=error), ending, Outputs())

    def forget_cells(self) -> None:
        """All but the last, so that a long life takes no more memory."""
        del self._cells[:-1], self._timeline[:-1]

    def settle(
        self, watch: Watch = Watch(), to_come: Callable[[Sequence[Unfinished]], bool] = _is_timed
    ) -> None:
        """Watch what the last cell left until it rests with nothing `to_come`, or its wall limit passes."""
        if not self.has_background_work:
            return
        cell, stop, pending = self._cells[-1], None, False
        due_s = self._timeline[-1].t_s  # when something was last known to be on its way
        self._sandbox.ask(Resume())
        while not stop:
            time.sleep(_POLL_S)
            state = self._poll()
            stop = CANCELLED if watch.cancelled() else watch.samples(self._timeline[self._first_sample :])
            if state.exit is not None or state.timed_out:
                break
            if to_come(state.unfinished):
                due_s, pending = state.now_s, True
                continue
            pending, latest = False, self._timeline[-1]
            if min(state.quiet_s, latest.t_s - due_s) >= _REST_S or (
                not latest.processes and latest.t_s >= due_s
            ):
                break
        ending = self._end()
        state = ending.state
        # The wall limit can pass during the wait for rest, with nothing at work.
        if state.timed_out and (pending or state.quiet_s < min(_REST_S, self._timeline[-1].t_s - due_s) / 2):
            measured = self._proved(ending)
        else:
            state = replace(state, timed_out=False)
            measured = replace(ending.cell, wall_s=round(max(cell.wall_s, ending.busy_s), 3))
        end, error = how_it_ended(state, stop, cell.error)
        self._cells[-1] = replace(
            measured, code=cell.code, output=cell.output, end=end, error=error, images=cell.images
        )

    def name_of(self, path: str | os.PathLike[str]) -> str:
        """A file's name in the work folder. Code may have printed the whole path."""
        name = os.fspath(path).removeprefix(f"{self.work}/")
        parts = [part for index, part in enumerate(name.split("/")) if part != "." and (part or not index)]
        if not any(parts):
            raise IsADirectoryError(errno.EISDIR, "it is not a regular file", os.fspath(path))
        return "/".join(parts)

    def check_room(self, name: str, size_bytes: int) -> None:
        """Raises OSError if `put` would pass the quota, and so lose an earlier file of that name."""
        self.start()
        placing.check_room(self._sandbox, self._setup.profile, name, size_bytes)

    def put(self, name: str, content: Iterable[bytes | memoryview]) -> Sample:
        """Write a file into the work folder, where it counts toward the quota and is no load. Raises OSError."""
        self.start()
        return placing.place(self._sandbox, name, content)

    def get(self, name: str, most_bytes: int = files.MAX_READ_BYTES) -> bytes:
        """A regular file of the work folder. Raises OSError for any other, a missing one or a larger one."""
        return b"".join(self.stream(name, most_bytes))

    def stream(self, name: str, most_bytes: int = files.MAX_READ_BYTES) -> Iterator[bytes]:
        """As `get`, a piece at a time."""
        return files.chunks(self._sandbox, name, most_bytes)

    def names(self) -> list[str]:
        """The paths of the work folder's regular files, sorted. Raises OSError if there are too many."""
        return [entry.name for entry in self.entries() if not entry.problem]

    def entries(self, most: int = files.MAX_ENTRIES) -> list[files.Entry]:
        """As `names`, with sizes, and with links and whatever else cannot be read."""
        return files.entries(self._sandbox, most)

    def observe(self) -> Message:
        """The state of the setup's `world`, seen from outside the kernel."""
        return self._sandbox.ask(Observe())

    def close(self) -> None:
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> bool:
        """Whether a kernel had to be started."""
        if fresh := self.exit is not None:
            self._client.start()
            self.exit = None
            if self._client.interactive:  # the new kernel has all of its CPU time
                self._last = None
        return fresh

    def _with_output(self, cell: Cell, ending: Ending, outputs: Outputs) -> Cell:
        profile = self._setup.profile
        if self._client.interactive:
            return replace(cell, output=told_beside_output(cell, ending, profile, self._client.asks))
        return replace(cell, output=told(cell, ending, profile, outputs))

    def _follow(self, request: str, outputs: Outputs, watch: Watch) -> str | None:
        """Gather output until the cell is over. Returns the reason, if the watcher stopped it."""
        awaited = {"execute_reply", "idle"}
        started = time.monotonic()
        next_poll, give_up, kill_at = started + _POLL_S, None, None
        while awaited:
            for kind, parent, content in self._client.messages(max(0, next_poll - time.monotonic())):
                if parent == request:
                    give_up = None  # nothing is lost while its messages still arrive
                    awaited.discard("idle" if content.get("execution_state") == "idle" else kind)
                if text := outputs.add(kind, content):
                    watch.output(text)
            self._client.await_input(self._poll, watch.turn)
            if (now := time.monotonic()) < next_poll:
                continue
            next_poll = now + min(max(_POLL_S, (now - started) / 10), _SLOWEST_POLL_S)
            state = self._poll()
            if state.exit is not None:
                self._drain(outputs)
                break
            if kill_at is None and not state.cell_ended and watch.cancelled():
                self._sandbox.ask(Signal(signal.SIGINT))
                kill_at = now + GRACE_S
            elif kill_at is not None and now > kill_at:
                self._sandbox.ask(Kill())
                break
            if stop := watch.samples(self._timeline[self._first_sample :]):
                self._sandbox.ask(Kill())
                return stop
            if len(awaited) == 1 and state.cell_ended:
                give_up = give_up or now + _LATE_MESSAGES_S
                if now > give_up:
                    break
        return None if kill_at is None else CANCELLED

    def _drain(self, outputs: Outputs) -> None:
        while messages := list(self._client.messages(0.01)):
            for kind, _, content in messages:
                outputs.add(kind, content)

    def _poll(self) -> State:
        return self._noted(self._sandbox.ask(Poll()))

    def _end(self) -> Ending:
        ending = self._last = self._sandbox.ask(End())
        self._noted(ending.state)
        if ending.host_fault:
            raise HarnessError(ending.host_fault)
        return ending

    def _noted(self, state: State) -> State:
        self._timeline += state.samples
        self.exit = state.exit
        if state.jump_noticed:
            raise ClockJumpNoticed("the code could notice time that the fast clock skipped")
        return state

    def _was_idle(self, state: State) -> bool:
        """An earlier cell's thread can keep a cell from starting, and its alarm can end the kernel first."""
        ended_itself = state.exit is not None and not state.timed_out
        return not ended_itself and not self._timeline[self._first_sample].processes

    def _proved(self, ending: Ending) -> Cell:
        if ending.starved:
            lost = f"{ending.cell.cpu_wait_s:.1f} s of {ending.cell.wall_s:.1f} s"
            self.starved = f"other programs kept the code from its core for {lost}"
            if not self._runs_once:
                raise InDoubt(self.starved)
        return ending.cell
