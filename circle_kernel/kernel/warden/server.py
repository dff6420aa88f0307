"""The process that stands outside one sandbox: it builds it, watches it, enforces its limits and removes it.

Once a cell has begun it needs nothing from the harness, so a stalled harness weakens no limit, and a killed one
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

from circle_kernel.confine import folders, init, scratch, seccomp
from circle_kernel.confine.cgroups import LIMITERS
from circle_kernel.confine.channel import Channel, Message
from circle_kernel.confine.cores import CoreLease
from circle_kernel.confine.kinds import make_isolation
from circle_kernel.confine.linux import write_file
from circle_kernel.kernel import messages
from circle_kernel.kernel.clock_state import shared_clock_state
from circle_kernel.kernel.inside.boot import run_kernel
from circle_kernel.kernel.notes import shared_notes
from circle_kernel.kernel.protocol import GRACE_S, PORTS, Setup, socket_prefix
from circle_kernel.kernel.warden.input_wait import InputWait
from circle_kernel.kernel.warden.monitor import SAMPLE_S, Monitor
from circle_kernel.kernel.warden.questions import decide
from circle_kernel.kernel.warden.skipper import skip_ahead
from circle_kernel.kernel.warden.tree import Tree
from circle_kernel.kernel.warden.unresponsive import Unresponsive
from circle_kernel.kernel.warden.waits import unfinished
from circle_kernel.records import Breach, Profile
from circle_kernel.text import cut_marker

_STARVED_SHARE, _STARVED_S = 0.1, 0.15  # of the wall limit, and at the least
_LONGEST_EXTENSION = 8  # times the wall limit


def serve(harness: Channel, request: Message) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: harness.socket.shutdown(socket.SHUT_RD))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    init.adopt_orphans()
    setup = Setup(**request["setup"] | {"profile": Profile(**request["setup"]["profile"])})
    with ExitStack() as cleanup:
        warden = Warden(setup, request["scratch_parent"], cleanup)
        harness.send({"folder": warden.folder, "work": warden.isolation.work})
        warden.serve(harness)
    harness.send({"error": "the sandbox was closed"})


class Warden:
    def __init__(self, setup: Setup, scratch_parent: str, cleanup: ExitStack) -> None:
        self._profile = setup.profile
        self.folder = scratch.make_scratch(scratch_parent)
        cleanup.callback(scratch.remove_tree, self.folder)
        self._limiter = LIMITERS[setup.backend](setup.profile)
        cleanup.callback(self._limiter.close)
        cleanup.callback(init.end_descendants)
        self.isolation = make_isolation(setup.isolation, setup.profile, self.folder, setup.world)
        self._notes = shared_notes()
        self._clock_state = shared_clock_state() if setup.clock == "fast" else None
        self._init, inner = Channel.pair()
        cleanup.callback(self._init.close)
        keep = self._limiter.descriptors()
        kernel_main = partial(run_kernel, self._limiter, self.isolation, self._notes, self._clock_state)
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
        self._killed = self._extends_wall = self._cell_over = self._interactive = False
        self._before_cell: set[int] = set()
        self._unresponsive = Unresponsive(self._tree, self._notes)
        self._cells_seen = 0
        self._input_wait: InputWait | None = None
        self._untold: Breach | None = None  # met just before the cell that is running

    @property
    def _monitor(self) -> Monitor:
        assert self._watching is not None
        return self._watching

    def serve(self, harness: Channel) -> None:
        while True:
            wait_s = self._enforce() if self._exit is None and self._monitor.running else None
            sources = [harness.fileno(), self._init.fileno(), *([self._questions] if self._questions else [])]
            ready = select.select(sources, [], [], wait_s)[0]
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
                harness.send({"answer": answer if isinstance(answer, dict | bool | None) else asdict(answer)})

    def _open(self, request: messages.Open, harness: Channel) -> None:
        report, far = Channel.pair()
        with closing(report):
            with closing(far):
                self._init.send(asdict(request), [far.fileno()])
            message, descriptors = report.expect()
        harness.send({"answer": message.get("refused")}, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)

    def _carry_out(self, request: messages.WardenRequest[Any]) -> Any:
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
            case messages.AwaitInput(waits):
                return self._await_input(waits)
            case messages.Poll():
                return self._state()
            case messages.End():
                return self._end()
            case messages.Observe():
                return self.isolation.observe([process.pid for process in self._tree.refresh()])
            case messages.Signal(number):
                self._tree.send(number)
                self._await_input(False)
            case messages.Kill():
                self._kill()

    def _launch(self, request: messages.Launch) -> None:
        self._notes.take_held_back()  # it was an earlier kernel's
        self._notes.awaits_input = False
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
            if question := seccomp.receive(self._questions):
                # The code has not started, but the kernel may follow a link that it left in its home.
                seccomp.answer(self._questions, question, 0 if question.name in folders.ACTED_ON else None)
        report.expect()
        self._exit, self._killed, self._interactive = None, False, request.interactive
        if self._watching is None:
            self._watching = Monitor(self._limiter, self.isolation, self._quota, self._tree, self._notes)
        elif self._interactive:
            self._monitor.cpu.cpu_s = 0.0  # a restart begins anew
        self._monitor.begin_cell()
        self._monitor.timeline.clear()
        self._monitor.measure_idle_kernel()
        self._unresponsive.begin_kernel()
        self._notes.cells_ended = self._cells_seen = self._notes.cells_started
        report.send({})
        report.close()
        if self._interactive:
            self._cell_over = True
            self._monitor.begin_cell()  # the kernel's own start meets no limit
            self._resume()
            self._cores.release()

    def _begin(self, request: messages.Begin) -> None:
        self._extends_wall, self._cells_seen = request.extends_wall, self._notes.cells_started
        self._cell_over = self._notes.timed_out = False
        self._notes.trace.cell += 1
        monitor, before = self._monitor, self._monitor.cell
        if self._interactive:
            monitor.sample(thorough=True)  # what has happened until now is none of this cell's
            monitor.timeline.clear()
        monitor.begin_cell()
        monitor.background.begin_cell(monitor.latest.processes > 0)
        if self._interactive and before.fatal:  # the cell is lost with its kernel, and must say why
            monitor.cell.breach = monitor.cell.fatal = before.fatal
        elif self._interactive:
            self._untold = before.breach
        self._unresponsive.begin_cell()
        self._resume()
        self._before_cell = set(self._tree.members)

    def _resume(self) -> None:
        self._cores.take(process.pid for process in self._tree.refresh())
        self._tree.send(signal.SIGCONT)
        self._monitor.set_running(True)

    def _await_input(self, waits: bool) -> bool:
        """Only while the cell itself waits. It could go on working while another of its threads asks."""
        monitor = self._monitor
        waits = waits and self._notes.awaits_input and self._exit is None and not self._cell_over
        if waits and not self._input_wait and monitor.cell.timed_out_s is None and self._time_left_s():
            self._input_wait = InputWait(monitor, self._tree)
            self._cores.release()
        elif self._input_wait and not waits:
            self._input_wait.end()
            self._input_wait = None
            if self._exit is None:
                self._resume()
        return self._input_wait is not None

    def _state(self) -> messages.State:
        monitor = self._monitor
        samples, monitor.timeline = monitor.timeline, []
        settles = self._cell_over and self._exit is None and not self._interactive
        return messages.State(
            self._exit,
            tuple(samples),
            now_s=monitor.now_s,
            quiet_s=monitor.latest.t_s - monitor.cell.busy.t_s,
            cell_ended=self._notes.cells_ended > self._cells_seen,
            timed_out=monitor.cell.timed_out_s is not None,
            fatal=monitor.cell.fatal.evidence if monitor.cell.fatal else None,
            jump_noticed=self._clock_state is not None and self._clock_state.jump_noticed,
            unfinished=unfinished(self._tree, self._notes) if settles else (),
            unresponsive=self._unresponsive.found,
            breached=monitor.cell.breach is not None,
            awaits_input=self._input_wait is not None and self._exit is None,
        )

    def _end(self) -> messages.Ending:
        monitor, cell = self._monitor, self._monitor.cell
        self._await_input(False)
        if self._exit is None and not self._interactive:
            self._tree.send(signal.SIGSTOP)
        self._cell_over = True
        monitor.set_running(False)
        self._cores.release()
        monitor.end_cell(self._exit)
        if cell.fatal:
            self._kill()
        cut, tail = (0, "") if self._exit is None else self._notes.take_held_back()
        interrupted = cell.timed_out_s is not None and self._exit is None
        ended = self._tree.end_started_since(self._before_cell) if interrupted else set()
        ending = messages.Ending(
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
            ended_processes=bool(ended),
            left_running=interrupted and monitor.latest.processes > len(ended),
        )
        if self._interactive and self._exit is None:
            monitor.begin_cell()  # what happens until the next cell is none of this one's
            monitor.cell.breach, self._untold = self._untold, None
            monitor.set_running(True)
        return ending

    def _kill(self) -> None:
        if self._exit is None:
            self._killed = True
            self._tree.send(signal.SIGKILL)
            self._kernel_ended()

    def _enforce(self) -> float | None:
        """Act on the limits. Returns the seconds until it is needed again."""
        monitor = self._monitor
        wait_s, cell = monitor.tick(), monitor.cell
        if self._input_wait and not cell.fatal and self._await_input(True):
            self._input_wait.enforce()
            return wait_s
        in_cell = not (self._interactive and self._cell_over)
        overdue = in_cell and cell.timed_out_s is not None and monitor.now_s > cell.timed_out_s + GRACE_S
        awaited = not self._cell_over and cell.timed_out_s is None
        if cell.fatal or overdue or (awaited and self._unresponsive.check(monitor, self._time_left_s())):
            self._kill()
            return None
        if in_cell and cell.timed_out_s is None:
            if self._time_left_s() <= 0:
                monitor.sample(thorough=True)  # for the time lost to neighbours, up to this moment
            if (left_s := self._time_left_s()) > 0:
                if self._clock_state is not None:
                    wait_s = min(wait_s, skip_ahead(self._clock_state, monitor, left_s))
                return min(wait_s, left_s)
            cell.timed_out_s, cell.lost_s = monitor.now_s, monitor.cell_wait_s
            self._notes.timed_out = True
            self._tree.send(signal.SIGINT)
        return min(wait_s, SAMPLE_S)

    def _time_left_s(self) -> float:
        monitor, wall_s = self._monitor, self._profile.wall_s
        given_back_s = min(monitor.cell_wait_s, _LONGEST_EXTENSION * wall_s) if self._extends_wall else 0.0
        left_s = monitor.cell.start.t_s + monitor.cell.input_s + wall_s + given_back_s - monitor.now_s
        return left_s if left_s > 0.002 else 0.0

    def _starved(self) -> bool:
        """Whether neighbours took so much of the core that the cell's end proves nothing."""
        monitor, cell, wall_s = self._monitor, self._monitor.cell, self._profile.wall_s
        margin_s = max(_STARVED_SHARE * wall_s, _STARVED_S)
        if cell.breach:
            return False
        if cell.timed_out_s is None:  # an end in time that was given back could be work's, or a deadline's
            return self._extends_wall and monitor.now_s - cell.start.t_s - cell.input_s > wall_s + margin_s
        return cell.lost_s > _LONGEST_EXTENSION * wall_s * self._extends_wall + margin_s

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
