"""The Linux calls that Python's standard library lacks."""

import ctypes
import os
from functools import cache

PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_NAME, PR_CAPBSET_DROP = 1, 4, 15, 24
PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 36, 38
_CAPABILITY_VERSION_3 = 0x20080522
HARNESS_CGROUP = "circle-kernel-harness"  # the leaf that we move into, to divide a cgroup v2

Argument = int | str | bytes | None


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.syscall.restype = ctypes.c_long
    return libc


def call(function: str, *arguments: Argument, label: str | None = None) -> int:
    """Call the C library, and raise OSError as `os` would."""
    converted = [
        ctypes.c_long(value)
        if isinstance(value, int)
        else os.fsencode(value)
        if isinstance(value, str)
        else value
        for value in arguments
    ]
    result = int(getattr(_libc(), function)(*converted))
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, f"{label or function}: {os.strerror(code)}")
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def drop_capabilities() -> None:
    """For good: no program started from here can regain any."""
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    for capability in range(64):
        try:
            prctl(PR_CAPBSET_DROP, capability)
        except OSError:
            break  # past the last one, or we have none; no_new_privs covers that case
    call("capset", _CAPABILITY_VERSION_3.to_bytes(8, "little"), bytes(24))


def read_file(path: str) -> str:
    """A file of /proc or of a cgroup, at a fraction of the cost of `open`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(descriptor, 65536), b"")).decode(errors="replace")
    finally:
        os.close(descriptor)


def write_file(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)


def read_counters(path: str) -> dict[str, int]:
    """The `name value` and `Name: value kB` lines of such a file, with sizes in bytes."""
    counters = {}
    for line in read_file(path).splitlines():
        words = line.split()
        if len(words) > 1 and words[1].isdecimal():
            counters[words[0].rstrip(":")] = int(words[1]) * (1024 if words[-1] == "kB" else 1)
    return counters


def own_cgroup(controller: str | None) -> str:
    """This process's folder in a v1 controller's hierarchy, or in the v2 one, from before any move to our leaf."""
    memberships = (line.split(":", 2) for line in read_file("/proc/self/cgroup").splitlines())
    inside = next((path for _, names, path in memberships if (controller or "") in names.split(",")), None)
    for line in read_file("/proc/self/mountinfo").splitlines():
        fields = line.split()
        root, mount_point, kind, options = fields[3], fields[4], fields[-3], fields[-1].split(",")
        wanted = kind == "cgroup" and controller in options if controller else kind == "cgroup2"
        if wanted and inside and os.path.commonpath([root, inside]) == root:
            return os.path.normpath(os.path.join(mount_point, os.path.relpath(inside, root))).removesuffix(
                f"/{HARNESS_CGROUP}"
            )
    raise OSError(
        f"the cgroup v1 {controller} controller is not mounted" if controller else "cgroup v2 is not mounted"
    )


def stat_fields(pid: int, thread: int | None = None) -> list[str]:
    """/proc/PID/stat, or one thread's, from the state on, so field N of proc(5) is at N - 3."""
    folder = f"/proc/{pid}" if thread is None else f"/proc/{pid}/task/{thread}"
    return read_file(f"{folder}/stat").rpartition(")")[2].split()


def parents() -> dict[int, int]:
    """Every visible process, with its parent."""
    found = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        try:
            found[int(name)] = int(stat_fields(int(name))[1])
        except (OSError, IndexError):
            continue
    return found


def descendants(root: int, parent_of: dict[int, int]) -> list[int]:
    """Parents come before their children."""
    children: dict[int, list[int]] = {}
    for pid, parent in parent_of.items():
        children.setdefault(parent, []).append(pid)
    found = children.pop(root, [])
    for pid in found:
        found.extend(children.pop(pid, ()))
    return found
