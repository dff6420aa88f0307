"""The process that stands outside one sandbox: it builds it, watches it, enforces its limits and removes it.

It needs nothing from the harness to do so, so limits hold under any Jupyter client, and a killed harness
leaves nothing behind.
"""

import os
import select
import signal
import socket
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from circle_kernel.confine import init, scratch, seccomp
from circle_kernel.confine.cgroups import LIMITERS
from circle_kernel.confine.channel import Channel, Message
from circle_kernel.confine.cores import CoreLease
from circle_kernel.confine.kinds import make_isolation
from circle_kernel.confine.linux import write_file
from circle_kernel.kernel import bell, messages
from circle_kernel.kernel.board import shared_board
from circle_kernel.kernel.inside.boot import run_kernel
from circle_kernel.kernel.notes import shared_notes
from circle_kernel.kernel.protocol import GRACE_S, PORTS, Setup, past_wall, socket_prefix
from circle_kernel.kernel.warden.monitor import SAMPLE_S, Monitor
from circle_kernel.kernel.warden.questions import decide
from circle_kernel.kernel.warden.skipper import skip_ahead
from circle_kernel.kernel.warden.tree import Tree
from circle_kernel.kernel.warden.waits import unfinished
from circle_kernel.kernel.warden.wedge import Wedge
from circle_kernel.records import Profile
from circle_kernel.text import cut_marker

_STARVED_SHARE, _STARVED_S = 0.1, 0.15  # of the wall limit, and at the least
_LONGEST_PATIENCE = 8  # times the wall limit


def serve(harness: Channel, request: Message) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: harness.socket.shutdown(socket.SHUT_RD))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    init.adopt_orphans()
    setup = Setup(**request["setup"] | {"profile": Profile(**request["setup"]["profile"])})
    with ExitStack() as cleanup:
        warden = Warden(setup, request["scratch_parent"], request["supervised"], cleanup)
        harness.send({"folder": warden.folder, "work": warden.isolation.work})
        warden.serve(harness)
    harness.send({"error": "the sandbox was closed"})


class Warden:
    """A `supervised` kernel is told when cells begin and end. Otherwise the kernel's own notes say so."""

    def __init__(self, setup: Setup, scratch_parent: str, supervised: bool, cleanup: ExitStack) -> None:
        self._profile, self._supervised = setup.profile, supervised
        self.folder = scratch.make_scratch(scratch_parent)
        cleanup.callback(scratch.remove_tree, self.folder)
        self._limiter = LIMITERS[setup.backend](setup.profile)
        cleanup.callback(self._limiter.close)
        cleanup.callback(init.end_descendants)
        self.isolation = make_isolation(setup.isolation, setup.profile, self.folder, setup.world)
        self._notes = shared_notes()
        self._board = shared_board() if setup.clock == "fast" else None
        self._init, inner = Channel.pair()
        cleanup.callback(self._init.close)
        self._bell, self._rope = socket.socketpair()
        self._bell.setblocking(False)
        self._request: dict[str, str] = {}
        self._notes.bell = 0 if supervised else self._rope.fileno()
        keep = [*self._limiter.descriptors(), *filter(None, [self._notes.bell])]
        kernel_main = partial(run_kernel, self._limiter, self.isolation, self._notes, self._board)
        pid, self._quota = self.isolation.start_init(
            partial(init.serve, inner, kernel_main, keep, self.isolation.files_folder),
            self._init,
            inner,
            keep,
        )
        with suppress(OSError):  # if the host runs out of memory, the code goes first
            write_file(f"/proc/{pid}/oom_score_adj", 1000)
        self._tree = Tree(pid)
        self._cores = CoreLease(setup.profile.cores)
        self._watching: Monitor | None = None
        self._questions: int | None = None
        self._exit: int | None = 0  # None while a kernel lives
        self._killed = self._patient = self._cell_over = False
        self._wedge = Wedge(self._tree, self._notes)
        self._cells_seen = 0

    @property
    def _monitor(self) -> Monitor:
        assert self._watching is not None
        return self._watching

    def serve(self, harness: Channel) -> None:
        while True:
            wait_s = self._enforce() if self._exit is None and self._monitor.running else None
            sources = [harness.fileno(), self._init.fileno(), *([self._questions] if self._questions else [])]
            ready = select.select([*sources, self._bell.fileno()], [], [], wait_s)[0]
            if self._bell.fileno() in ready:
                self._answer_bell()
            if self._init.fileno() in ready:
                self._kernel_ended()
            elif self._questions in ready:
                self._answer()
            if harness.fileno() in ready:
                try:
                    message = harness.receive()[0]
                except EOFError:
                    return
                request = getattr(messages, message["kind"])(**message["fields"])
                if isinstance(request, messages.Open):
                    self._open(request, harness)
                    continue
                answer = self._carry_out(request)
                harness.send({"answer": answer if isinstance(answer, dict | None) else asdict(answer)})

    def _open(self, request: messages.Open, harness: Channel) -> None:
        report, far = Channel.pair()
        with closing(report):
            with closing(far):
                self._init.send(asdict(request), [far.fileno()])
            message, descriptors = report.expect()
        harness.send({"answer": message.get("refused")}, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)

    def _carry_out(self, request: messages.Request[Any]) -> Any:
        match request:
            case messages.Launch():
                self._launch(request)
            case messages.Begin():
                self._begin(request)
            case messages.Placed():
                self._monitor.disk.excuse()
                self._monitor.sample(thorough=True, record=False)
                return self._monitor.latest
            case messages.Resume():
                self._resume()
            case messages.Poll():
                return self._state()
            case messages.End():
                return self._end()
            case messages.Observe():
                return self.isolation.observe([process.pid for process in self._tree.refresh()])
            case messages.Signal(number):
                self._tree.send(number)
            case messages.Kill():
                self._kill()

    def _launch(self, request: messages.Launch) -> None:
        report, far = Channel.pair()
        with ExitStack() as sent:
            sent.callback(far.close)
            listeners = [sent.enter_context(self._listen(port)).fileno() for port in PORTS.values()]
            self._init.send(asdict(request), [far.fileno(), *listeners])
        self._questions = next(iter(report.expect()[1]), None)
        while (
            self._questions
            and report.fileno() not in select.select([report.fileno(), self._questions], [], [])[0]
        ):
            if question := seccomp.receive(self._questions):  # none of the code's, which has not started
                seccomp.answer(self._questions, question, None)
        report.expect()
        self._exit, self._killed = None, False
        if self._watching is None:
            self._watching = Monitor(self._limiter, self.isolation, self._quota, self._tree, self._notes)
        elif not self._supervised:
            self._monitor.cpu.cpu_s = 0.0  # a person's restart begins anew
        self._monitor.begin_cell()
        self._monitor.timeline.clear()
        self._monitor.measure_idle_kernel()
        self._wedge.begin_kernel()
        self._notes.cells_ended = self._cells_seen = self._notes.cells_started
        report.send({})
        report.close()
        if not self._supervised:
            self._resume()

    def _begin(self, request: messages.Begin) -> None:
        self._patient, self._cells_seen = request.patient, self._notes.cells_started
        self._cell_over = False
        self._notes.trace.cell += 1
        self._monitor.begin_cell()
        self._wedge.begin_cell()
        self._resume()

    def _resume(self) -> None:
        self._cores.take(process.pid for process in self._tree.refresh())
        self._tree.send(signal.SIGCONT)
        self._monitor.set_running(True)

    def _state(self) -> messages.State:
        monitor = self._monitor
        samples, monitor.timeline = monitor.timeline, []
        return messages.State(
            self._exit,
            tuple(samples),
            now_s=monitor.now_s,
            quiet_s=monitor.latest.t_s - monitor.cell.busy.t_s,
            cell_ended=self._notes.cells_ended >= self._cells_seen + self._supervised,
            timed_out=monitor.cell.timed_out_s is not None,
            fatal=monitor.cell.fatal.evidence if monitor.cell.fatal else None,
            request=self._request,
            spoiled=self._board is not None and self._board.spoiled,
            unfinished=unfinished(self._tree, self._notes) if self._cell_over and self._exit is None else (),
            wedged=self._wedge.found,
        )

    def _end(self) -> messages.Ending:
        monitor, cell = self._monitor, self._monitor.cell
        if self._exit is None:
            self._tree.send(signal.SIGSTOP)
        self._cell_over = True
        monitor.set_running(False)
        self._cores.release()
        monitor.sample(thorough=True)
        monitor.exits.note_zombies()
        monitor.explain_bus_error(self._exit)
        if cell.fatal:
            self._kill()
        cut, tail = (0, "") if self._exit is None else self._notes.take_held_back()
        return messages.Ending(
            self._state(),
            monitor.measured_cell(),
            started=self._notes.cells_started > self._cells_seen,
            host_fault=monitor.host_fault(self._exit == -signal.SIGKILL and not self._killed),
            starved=self._starved(),
            busy_s=cell.busy.t_s - cell.start.t_s - cell.projected.skipped_s,
            cpu_spent=monitor.cpu_s > self._profile.cpu_s,
            idle_memory_bytes=monitor.idle_memory_bytes,
            peak_memory_bytes=monitor.peak_memory_bytes,
            peak_disk_bytes=monitor.peak_disk_bytes,
            unsent=cut_marker(cut) + tail if cut else tail,
        )

    def _kill(self) -> None:
        if self._exit is None:
            self._killed = True
            self._tree.send(signal.SIGKILL)
            self._kernel_ended()

    def _enforce(self) -> float | None:
        """Act on the limits. Returns the seconds until it is needed again."""
        monitor = self._monitor
        if not self._supervised:
            self._follow_cells()
        wait_s, cell = monitor.tick(), monitor.cell
        # A cell that began during that sample has no clock yet, and must not get the last one's.
        in_cell = self._supervised or self._cells_seen > self._notes.cells_ended
        overdue = in_cell and cell.timed_out_s is not None and monitor.now_s > cell.timed_out_s + GRACE_S
        awaited = self._supervised and not self._cell_over and cell.timed_out_s is None
        if cell.fatal or overdue or (awaited and self._wedge.check(monitor, self._time_left_s())):
            self._kill()
            return None
        if in_cell and cell.timed_out_s is None:
            if self._time_left_s() <= 0:
                monitor.sample(thorough=True)  # for the time lost to neighbours, up to this moment
            if (left_s := self._time_left_s()) > 0:
                if self._board is not None:
                    wait_s = min(wait_s, skip_ahead(self._board, monitor, left_s))
                return min(wait_s, left_s)
            cell.timed_out_s, cell.lost_s = monitor.now_s, monitor.cell_wait_s
            self._tree.send(signal.SIGINT)
        return min(wait_s, SAMPLE_S)

    def _follow_cells(self) -> None:
        self._monitor.timeline.clear()
        if self._notes.cells_started > self._cells_seen:
            self._cells_seen = self._notes.cells_started
            self._monitor.begin_cell()

    def _answer_bell(self) -> None:
        """The kernel waits for this, so that a limit is always told to the cell that met it."""
        request, monitor, notice = bell.read_request(self._bell.recv(bell.MOST_BYTES)), self._monitor, ""
        self._request = request or self._request
        self._follow_cells()
        if not request:
            monitor.sample(thorough=True)
            cell, profile = monitor.cell, self._profile
            if cell.fatal:  # the relay tells of that
                return self._kill()
            if cell.timed_out_s is not None:
                notice = f"Interrupted: {past_wall(profile)} (profile {profile.name})."
            elif cell.breach:
                notice = f"A limit was reached: {cell.breach.evidence} (profile {profile.name})."
        with suppress(OSError):
            self._bell.send(f"{notice}\n".encode())

    def _time_left_s(self) -> float:
        monitor, wall_s = self._monitor, self._profile.wall_s
        given_back_s = min(monitor.cell_wait_s, _LONGEST_PATIENCE * wall_s) if self._patient else 0.0
        left_s = monitor.cell.start.t_s + wall_s + given_back_s - monitor.now_s
        return left_s if left_s > 0.002 else 0.0

    def _starved(self) -> bool:
        """Whether neighbours took so much of the core that the cell's end proves nothing."""
        monitor, cell, wall_s = self._monitor, self._monitor.cell, self._profile.wall_s
        if cell.breach:
            return False
        if cell.timed_out_s is None:  # an end in time that was given back could be work's, or a deadline's
            return self._patient and monitor.now_s - cell.start.t_s > wall_s + max(
                _STARVED_SHARE * wall_s, _STARVED_S
            )
        tolerated_s = _LONGEST_PATIENCE * wall_s if self._patient else 0.0
        return cell.lost_s > tolerated_s + max(_STARVED_SHARE * wall_s, _STARVED_S)

    def _answer(self) -> None:
        assert self._questions is not None
        poll = select.poll()
        poll.register(self._questions, select.POLLIN)
        # There may be neither, since a signal withdraws a call that we have not yet taken up.
        events = dict(poll.poll(0)).get(self._questions, 0)
        if events & select.POLLIN:
            if question := seccomp.receive(self._questions):
                seccomp.answer(self._questions, question, decide(question, self._monitor, self._tree))
        elif events & select.POLLHUP:  # all have ended
            os.close(self._questions)
            self._questions = None

    def _kernel_ended(self) -> None:
        self._exit = self._init.expect()[0]["exit"]
        self._monitor.set_running(False)  # the harness may not ask for a while
        if not self._supervised:  # no End follows, and Linux may have been what killed it
            self._monitor.sample(thorough=True)
            self._monitor.explain_bus_error(self._exit)
            if not self._killed:
                self._monitor.cell.fatal = self._monitor.cell.breach
        if self._questions is not None:
            os.close(self._questions)
            self._questions = None

    def _listen(self, port: int) -> socket.socket:
        path = f"{socket_prefix(self.folder)}-{port}"
        with suppress(FileNotFoundError):
            os.unlink(path)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(path)
        listener.listen()
        return listener
