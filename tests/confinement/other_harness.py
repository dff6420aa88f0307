"""A harness in a process of its own: as an ordinary user, in a small cgroup, or on a small disk.

It changes nothing on the host. Its mounts are private, and its cgroups are made below ours and removed.
"""

import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from circle_kernel.confine.cgroups import own_cgroup
from circle_kernel.confine.linux import PR_SET_DUMPABLE, call, prctl, write_file
from circle_kernel.confine.scratch import remove_tree

ORDINARY_UID = 64321
_TESTS = Path(__file__).resolve().parents[1]
_NEW_MOUNTS, _BIND, _RECURSIVE, _PRIVATE = 0x20000, 4096, 16384, 1 << 18


class OtherHarness:
    def __init__(self, process, scratch):
        self.process, self.scratch = process, scratch

    def start(self, function, *arguments):
        pickle.dump((function, arguments), self.process.stdin)
        self.process.stdin.flush()

    def call(self, function, *arguments):
        """Call an importable function there, and return or raise what it did."""
        self.start(function, *arguments)
        patience_s = 120 * float(os.environ.get("CIRCLE_TEST_SLOWDOWN") or 1)
        assert select.select([self.process.stdout], [], [], patience_s)[0], "the other harness is stuck"
        result = pickle.load(self.process.stdout)
        if isinstance(result, Exception):
            raise result
        return result


@contextmanager
def other_harness(uid=None, cgroups=(), disk_bytes=None, scratch=None):
    """Another `uid` and a scratch disk of `disk_bytes` both need root."""
    with ExitStack() as stack:
        if scratch is None:
            scratch = tempfile.mkdtemp(prefix="circle-test-", dir="/tmp")
            stack.callback(remove_tree, scratch)
        if uid is not None:
            for path in (scratch, *cgroups, *(file for top in cgroups for file in Path(top).iterdir())):
                os.chown(path, uid, uid)
        process = subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"TMPDIR": scratch, "PYTHONPATH": str(_TESTS), "HOME": scratch},
            cwd="/",
            start_new_session=True,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        pickle.dump((uid, cgroups, disk_bytes), process.stdin)
        yield OtherHarness(process, scratch)


def cgroup_parents(backend):
    """The cgroups that we started in, the one with the memory controller first."""
    controllers = {"cgroup2": [None], "cgroup1": ["memory", "pids", "cpuacct"]}.get(backend, [])
    parents = []
    for controller in controllers:
        with suppress(OSError):
            if os.access(path := own_cgroup(controller), os.W_OK):
                parents.append(path)
    return list(dict.fromkeys(parents))


@contextmanager
def child_cgroups(backend):
    with ExitStack() as stack:
        made = []
        for parent in cgroup_parents(backend):
            made.append(tempfile.mkdtemp(prefix="circle-test-", dir=parent))
            stack.callback(_remove_cgroup, made[-1])
        yield made


def _remove_cgroup(top):
    for _ in range(3000):  # its last processes may still be ending
        with suppress(OSError):
            for path, _, _ in os.walk(top, topdown=False):
                os.rmdir(path)
            return
        time.sleep(0.02)
    raise AssertionError(f"processes are left in {top}")


def _reveal(paths):
    """Cover each folder that others may not enter, such as root's home, with one that holds only these paths."""
    opened = {path: os.open(path, os.O_PATH) for path in sorted(paths)}
    for path, descriptor in opened.items():
        closed = (up for up in reversed(path.parents) if up.exists() and not up.stat().st_mode & 0o001)
        if cover := next(closed, None):
            call("mount", "cover", str(cover), "tmpfs", 0, "mode=755")
        if not path.exists():
            path.mkdir(parents=True)
            call("mount", f"/proc/self/fd/{descriptor}", str(path), None, _BIND | _RECURSIVE, None)
        os.close(descriptor)


def become(uid, cgroups, disk_bytes):
    for path in cgroups:
        write_file(f"{path}/cgroup.procs", os.getpid())
    if uid is not None or disk_bytes:
        call("unshare", _NEW_MOUNTS)
        call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
    if disk_bytes:
        call("mount", "small", os.environ["TMPDIR"], "tmpfs", 0, f"size={disk_bytes}")
    if uid is not None:
        os.umask(0o022)
        _reveal({Path(sys.base_prefix), Path(sys.prefix), _TESTS.parent})
        os.setgroups([])
        os.setresgid(uid, uid, uid)
        os.setresuid(uid, uid, uid)
        prctl(PR_SET_DUMPABLE, 1)


def _serve():
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts deaf to it
    become(*pickle.load(requests))
    with suppress(EOFError):
        while True:
            function, arguments = pickle.load(requests)
            try:
                result = function(*arguments)
            except Exception as error:
                result = error
            pickle.dump(result, replies)
            replies.flush()


if __name__ == "__main__":
    _serve()
