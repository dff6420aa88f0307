"""From a fresh fork to an idle, confined kernel."""

import os
import random
import resource
import signal
import sys
import tempfile
from contextlib import suppress
from typing import Any

from circle_kernel.confine.channel import Channel, Message
from circle_kernel.confine.isolation import Isolation
from circle_kernel.confine.limits import Limiter, lower_rlimit
from circle_kernel.confine.linux import PR_SET_PDEATHSIG, prctl, read_file
from circle_kernel.kernel.clock_state import ClockState
from circle_kernel.kernel.extras import FONTS, OPERATION_HOOK, TOOL_HOOK
from circle_kernel.kernel.inside import hooks, tools
from circle_kernel.kernel.inside.app import make_app
from circle_kernel.kernel.inside.clock.rewrite import Rewriter
from circle_kernel.kernel.inside.clock.shifted import FastClock
from circle_kernel.kernel.inside.failures import Failures
from circle_kernel.kernel.inside.full_quota import FullQuota
from circle_kernel.kernel.inside.operations import Operations
from circle_kernel.kernel.inside.replica import imitate
from circle_kernel.kernel.inside.tracer import Tracer
from circle_kernel.kernel.inside.unfinished import UnfinishedWork
from circle_kernel.kernel.messages import Launch
from circle_kernel.kernel.notes import Notes

# A refusal in a shell leaves no trace, so the monitor must get to see a count above the limit.
_SPARE_TASKS = 4


def run_kernel(
    limiter: Limiter,
    isolation: Isolation,
    notes: Notes,
    clock_state: ClockState | None,
    request: Message,
    warden: Channel,
    listeners: list[int],
) -> None:
    if sys.platform == "linux":
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    limiter.enter()
    if not isolation.hard_quota:  # they are plain folders, which an earlier kernel may have removed
        for path in isolation.writable:
            with suppress(FileExistsError):
                os.mkdir(path)
    os.chdir(isolation.work)
    if (questions := isolation.enter(limiter.largest_allocation())) is None:
        warden.send({})
    else:
        warden.send({}, [questions])
        os.close(questions)

    os.environ.update(HOME=isolation.home, TMPDIR=isolation.temporary, PWD=isolation.work)
    tempfile.tempdir = isolation.temporary
    random.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    failures, ceilings = Failures(notes), hooks.Ceilings()
    launch = Launch(**request)
    app = make_app(launch, listeners, notes, failures, ceilings)
    assert app.shell is not None
    failures.install(statuses=questions is None)
    if not launch.interactive:
        Tracer(notes).install(app.shell)
        UnfinishedWork(notes, isolation.work).install(app.shell)

    if clock_state is not None:
        clock = FastClock(clock_state, app.shell.user_ns)
        clock.install()
        app.shell.ast_transformers.insert(0, Rewriter(clock))
    app.shell.events.register("pre_run_cell", lambda _: _take_fonts(app.kernel))
    hooks.note_piped_bytes(notes)
    setattr(sys, OPERATION_HOOK, Operations(app.stdin_socket, notes, isolation.work))
    setattr(sys, TOOL_HOOK, tools.carry_out)
    if isolation.shared:
        with suppress(OSError):  # an earlier kernel may have locked it
            hooks.place_shared_memory(isolation.shared)
    hooks.note_deletions(notes, isolation.hard_quota, isolation.shared)
    if isolation.hard_quota:
        FullQuota(notes).install(app.shell, app.capture)
    if isolation.name == "namespaces":
        hooks.report_profile_memory(limiter.profile)
    elif isolation.name == "landlock":
        hooks.use_unnamed_semaphores()
        hooks.retry_interrupted_calls()
    if limiter.name == "rlimit" and sys.platform == "linux":
        hooks.note_refused_tasks(notes, ceilings)
        lower_rlimit(resource.RLIMIT_NPROC, _task_cap(limiter.profile.processes, isolation))
    ceilings.remember()
    imitate(limiter.profile, app.shell, isolation.work)
    warden.send({})
    warden.receive()  # the idle kernel has been measured
    warden.close()
    app.start()


def _take_fonts(kernel: Any) -> None:
    if files := (kernel.get_parent("shell").get("metadata") or {}).pop(FONTS, None):
        sys.meta_path.insert(0, hooks.FontList(files))


def _task_cap(processes: int, isolation: Isolation) -> int:
    if isolation.name == "namespaces":  # Linux counts our own user namespace: init, and this kernel's threads
        return 1 + len(os.listdir("/proc/self/task")) + processes + _SPARE_TASKS
    # Elsewhere it counts all that the user runs, so this is a backstop and the monitor holds the limit.
    return int(read_file("/proc/loadavg").split()[3].partition("/")[2]) + 2 * processes + 1024
