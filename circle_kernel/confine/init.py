"""The first process of a sandbox: it forks kernels, adopts orphans, and ends them all with the warden."""

import os
import select
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from circle_kernel.confine.channel import Channel, Message, fork
from circle_kernel.confine.files import open_inside
from circle_kernel.confine.linux import PR_SET_CHILD_SUBREAPER, descendants, parents, prctl

KernelMain = Callable[[Message, Channel, list[int]], None]


def serve(warden: Channel, kernel_main: KernelMain, keep: list[int], work: str) -> None:
    """A request starts a kernel, or opens a file in `work`.

    When a kernel ends, so does all it started, and the warden is told.
    """
    adopt_orphans()
    # Kernels would inherit the warden's handlers, and a namespace's init gets only the signals that it handles.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    kernel = 0
    try:
        while True:
            if warden.fileno() in select.select([warden.fileno(), woken], [], [])[0]:
                request, (first, *rest) = warden.receive()
                report = Channel(first)
                if "write" in request:
                    _open(work, request, report)
                else:
                    kernel = fork(partial(_start, kernel_main, request, report, rest), report, [*keep, *rest])
                report.close()
                for descriptor in rest:
                    os.close(descriptor)
            else:
                os.read(woken, 4096)
                if (code := _reap(kernel)) is not None:
                    end_descendants(kernel)
                    kernel = 0
                    warden.send({"exit": code})
    except (EOFError, ConnectionError):
        pass
    finally:
        end_descendants(kernel)


def adopt_orphans() -> None:
    if sys.platform == "linux":
        prctl(PR_SET_CHILD_SUBREAPER, 1)


def end_descendants(group: int = 0) -> None:
    """Kill and reap everything below this process. Without /proc, that is one process group."""
    while True:
        if os.getpid() == 1:
            targets = [-1]  # all of the namespace at once, which no fork can outrun
        elif sys.platform == "linux":
            targets = descendants(os.getpid(), parents())
        else:
            targets = [-group] if group else []
        for pid in targets:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        try:
            os.wait()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return


def _open(work: str, request: Message, report: Channel) -> None:
    """Here, because only an id of the sandbox's own can make a file in its tmpfs."""
    try:
        descriptor = open_inside(work, request["name"], request["write"])
    except (OSError, ValueError) as error:
        report.send({"refused": getattr(error, "strerror", None) or str(error)})
    else:
        report.send({}, [descriptor])
        os.close(descriptor)


def _start(kernel_main: KernelMain, request: Message, report: Channel, descriptors: list[int]) -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.setpgid(0, 0)
    kernel_main(request, report, descriptors)


def _reap(kernel: int) -> int | None:
    """The kernel's exit code, if it is among the children that have ended."""
    code = None
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == kernel:
                code = os.waitstatus_to_exitcode(ended[1])
    return code
