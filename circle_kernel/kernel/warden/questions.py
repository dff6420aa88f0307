"""The warden's answers to the system calls that the seccomp filter holds back."""

import ctypes
import errno
import mmap
import os
import resource
import stat
from contextlib import suppress

import psutil

from circle_kernel.confine import folders
from circle_kernel.confine.landlock import Landlock
from circle_kernel.confine.limits import data_cap_bytes
from circle_kernel.confine.linux import read_file
from circle_kernel.confine.seccomp import SIGNAL_CALLS, Question
from circle_kernel.kernel.warden.monitor import Monitor
from circle_kernel.kernel.warden.tree import Tree
from circle_kernel.records import Profile
from circle_kernel.units import format_size

_FREES_SPACE = 0x02 | 0x08  # fallocate's modes PUNCH_HOLE and COLLAPSE_RANGE


def decide(question: Question, monitor: Monitor, tree: Tree) -> int | None:
    """The errno with which the call fails, 0 if it has been done for the code, or None to let it go ahead."""
    profile, isolation = monitor.profile, monitor.isolation
    if question.name in SIGNAL_CALLS:
        return _decide_signal(question, tree)
    if isinstance(isolation, Landlock) and isolation.is_asked(question):
        return isolation.decide(question)
    if isolation.parent_folders.is_asked(question):
        return isolation.parent_folders.decide(question)
    if folders.is_asked(question):
        return monitor.disk.make_folder(question)
    if question.name == "exit_group":
        monitor.exits.note(question.pid, question.arguments[0] & 0xFF)
        return None
    if question.name == "mmap" and not question.arguments[3] & mmap.MAP_ANONYMOUS:
        if monitor.disk.holds(question.pid, question.arguments[4]):
            monitor.disk.mapped_bytes += question.arguments[1]
        return None
    in_quota = question.name in ("ftruncate", "fallocate") and monitor.disk.holds(
        question.pid, question.arguments[0]
    )
    if question.name == "ftruncate":
        monitor.disk.glance(_file_bytes(question) if in_quota else 0)
        return None
    if in_quota:
        _, mode, offset, size = question.arguments[:4]
        monitor.disk.glance(held := _file_bytes(question), thorough=True)
        size -= 0 if offset else held
        if mode & _FREES_SPACE:
            return None
        if monitor.disk.held_bytes + size <= profile.disk_bytes:
            monitor.disk.reserve(size)
            return None
        limit = format_size(profile.disk_bytes)
        evidence = f"an fallocate call for {format_size(size)} was refused, at a disk limit of {limit}"
        monitor.breach("disk", evidence, task=question.pid)
        return errno.ENOSPC
    size = question.arguments[{"mmap": 1, "mremap": 2, "fallocate": 3}[question.name]]
    if size <= profile.memory_bytes or _own_limit_refuses(question.pid, size, profile):
        return None
    limit = format_size(profile.memory_bytes)
    evidence = f"an {question.name} call for {format_size(size)} was refused, at a memory limit of {limit}"
    monitor.breach("memory", evidence, task=question.pid)
    return errno.ENOMEM


def _own_limit_refuses(pid: int, size: int, profile: Profile) -> bool:
    """Whether the code has set itself a limit, which this call would meet before ours."""
    with suppress(OSError):
        limits = read_file(f"/proc/{pid}/limits")
        for name, kind in (("address space", resource.RLIMIT_AS), ("data size", resource.RLIMIT_DATA)):
            soft = limits.partition(f"Max {name}")[2].split()[0]
            ours = (resource.getrlimit(kind)[0], data_cap_bytes(profile))
            if soft.isdecimal() and int(soft) < size and int(soft) not in ours:
                return True
    return False


def _file_bytes(question: Question) -> int:
    """What the file behind the call's descriptor holds. Code can write only to files in its quota."""
    with suppress(OSError):
        path = f"/proc/{question.pid}/fd/{question.arguments[0]}"
        if os.lstat(path).st_mode & stat.S_IWUSR:
            return os.stat(path).st_blocks * 512
    return 0


def _decide_signal(question: Question, tree: Tree) -> int | None:
    """Only for the sandbox's own processes, and the groups that they made."""
    target = ctypes.c_int(question.arguments[0]).value
    tree.refresh()
    leader = abs(target) or _group(question.pid)
    if leader in tree.members:
        return None
    if leader is None or psutil.pid_exists(leader):
        return errno.EPERM
    # A group outlives its leader. The warden's own is the one that code could have joined.
    ours = target <= 0 and leader != os.getpgrp() and leader in map(_group, tree.members)
    return None if ours else errno.ESRCH


def _group(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:
        return None
