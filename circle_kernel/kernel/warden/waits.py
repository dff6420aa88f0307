"""What in a quiet sandbox is only waiting for its time to come. An idle worker waits for work, and with no time-out."""

import ctypes
import os
from contextlib import suppress

from circle_kernel.confine.linux import read_file, stat_fields
from circle_kernel.confine.seccomp import number
from circle_kernel.kernel.messages import Unfinished
from circle_kernel.kernel.notes import Notes
from circle_kernel.kernel.protocol import SERVER_NAME
from circle_kernel.kernel.warden.tree import GONE, Tree

_SLEEPS = ("nanosleep", "clock_nanosleep", "pause")
# The argument that holds each call's time-out: a pointer, or milliseconds with -1 for none.
_POINTERS = {"futex": 3, "select": 4, "pselect6": 4, "ppoll": 2, "rt_sigtimedwait": 2}
# A stopped call goes on as restart_syscall only if it has a time-out, or is a poll.
_MILLISECONDS = {"poll": 2, "restart_syscall": 2, "epoll_wait": 3, "epoll_pwait": 3}
_IDLE_WORKER = "loky"  # joblib's workers wait five minutes for more work


def unfinished(tree: Tree, notes: Notes) -> tuple[Unfinished, ...]:
    if not (members := tree.refresh()):
        return ()
    kernel, *children = (process.pid for process in members)
    found, pausing = [], False
    for pid in children:
        with suppress(*GONE):
            name = read_file(f"/proc/{pid}/comm").strip()
            if name == "sleep" and int(stat_fields(pid)[1]) in (kernel, tree.init.pid):
                pausing = True  # nothing follows it, unless in a thread of the kernel's
            elif (
                name != SERVER_NAME and _timed(pid) and _IDLE_WORKER not in read_file(f"/proc/{pid}/cmdline")
            ):
                found = [Unfinished("", timed=True)]
                break
    functions = notes.get_unfinished()
    timed = {0, *map(_inner_id, _timed(kernel))} if functions else set()
    return (
        *found,
        *{Unfinished(name, thread in timed or (pausing and thread > 0)) for thread, name in functions},
    )


def _timed(pid: int) -> list[str]:
    """The folders in /proc of its threads that wait for a time."""
    found = []
    with suppress(OSError):
        for thread in os.scandir(f"/proc/{pid}/task"):
            with suppress(OSError, ValueError, IndexError):  # it has ended, or is running
                call, *arguments = (int(word, 0) for word in read_file(f"{thread.path}/syscall").split())
                if _has_time_out(call, arguments):
                    found.append(thread.path)
    return found


def waits_for_work(pid: int, thread: int) -> bool:
    """As a pool's idle worker does: on a lock or a pipe, with no time-out."""
    with suppress(OSError, ValueError, IndexError):
        call, *arguments = (int(word, 0) for word in read_file(f"/proc/{pid}/task/{thread}/syscall").split())
        return call in map(number, ("futex", "read")) and not _has_time_out(call, arguments)
    return False


def _has_time_out(call: int, arguments: list[int]) -> bool:
    return (
        call in map(number, _SLEEPS)
        or any(call == number(name) and arguments[at] for name, at in _POINTERS.items())
        or any(
            call == number(name) and ctypes.c_int(arguments[at]).value != -1
            for name, at in _MILLISECONDS.items()
        )
    )


def _inner_id(thread: str) -> int:
    """The thread's id as the kernel knows it, which differs in a pid namespace."""
    with suppress(*GONE):
        return int(read_file(f"{thread}/status").partition("NSpid:")[2].partition("\n")[0].split()[-1])
    return 0
