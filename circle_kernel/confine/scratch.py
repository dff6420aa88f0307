"""Naming what a kernel leaves on the host, so that a later start can tell what is abandoned."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from circle_kernel.confine.linux import stat_fields

_NAME = re.compile(r"circle-kernel-(\d+)-(\d+)-(\d+)")
_LONGEST_PARENT = 45  # a Unix socket's whole path must fit in about 104 bytes


def own_name() -> str:
    """Unique to this process: its pid namespace, its pid and its start time."""
    return str(_name(os.getpid()))


def abandoned(parent: str) -> Iterator[str]:
    """Our user's folders in `parent` whose owning process is gone."""
    for entry in os.scandir(parent):
        match = _NAME.fullmatch(entry.name)
        if match and int(match[1]) == _pid_namespace() and _name(int(match[2])) != entry.name:
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False) and entry.stat().st_uid == os.geteuid():
                    yield entry.path


def scratch_parent() -> str:
    parent = tempfile.gettempdir()
    return parent if len(os.fsencode(parent)) <= _LONGEST_PARENT else "/tmp"


def make_scratch(parent: str) -> str:
    for path in abandoned(parent):
        remove_tree(path)
    path = os.path.join(parent, own_name())
    os.mkdir(path, 0o700)
    return path


@contextmanager
def own_scratch() -> Iterator[str]:
    """A folder that goes when this process does, even if it is killed."""
    path = make_scratch(scratch_parent())
    remover = ["sh", "-c", 'read _; rm -rf -- "$0"', path]
    with subprocess.Popen(remover, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True):
        yield path


def remove_tree(path: str) -> None:
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        # Code can make folders that are unreadable, or nested deeper than rmtree goes.
        for command in (["chmod", "-R", "u+rwx", path], ["rm", "-rf", path]):
            subprocess.run(command, stderr=subprocess.DEVNULL, check=False)


def _pid_namespace() -> int:
    try:
        return os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return 0


def _name(pid: int) -> str | None:
    try:
        os.kill(pid, 0)
        fields = stat_fields(pid) if _pid_namespace() else ["R"] + ["0"] * 19
    except OSError:
        return None
    return None if fields[0] == "Z" else f"circle-kernel-{_pid_namespace()}-{pid}-{fields[19]}"
