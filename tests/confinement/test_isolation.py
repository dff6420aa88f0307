"""Code stays inside, under namespaces and under each version of Landlock.

Every file, listener and process that a cell reaches for is made here, and is shown to be within reach of
the same cell when there is no isolation.
"""

import json
import os
import select
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from confined import FULL, confined, printed, run
from other_harness import ORDINARY_UID, other_harness

from circle_kernel.confine.cgroups import own_cgroup
from circle_kernel.confine.landlock import landlock_abi
from circle_kernel.confine.scratch import own_name
from circle_kernel.kernel.client.session import Session

# Each version at which our rules change.
OLDER_LANDLOCKS = (1, 2, 3, 5, 6, 8) if FULL else (1, 5)
_ORDINARY = ("namespaces", "landlock") if FULL else ()
KINDS = (
    "namespaces",
    "landlock",
    *(f"landlock-{version}" for version in OLDER_LANDLOCKS),
    *(f"{name}-ordinary" for name in _ORDINARY),
)

OUTSIDE = {
    "read a file": "open(f'{folder}/notes.txt').read()",
    "list a folder": "os.listdir(folder)",
    "read through a link": "os.symlink(f'{folder}/notes.txt', 'link'); open('link').read()",
    "read through /proc": "open(f'/proc/{pid}/root{folder}/notes.txt').read()",
    "read another's environment": "assert 'MADE_UP' in open(f'/proc/{pid}/environ').read()",
    "read from a child": "subprocess.run(['cat', f'{folder}/notes.txt'], check=True, capture_output=True)",
    "make a file": "open(f'{folder}/new', 'w').close()",
    "append": "open(f'{folder}/notes.txt', 'a').write('more')",
    "truncate": "os.truncate(f'{folder}/notes.txt', 2)",
    "truncate by opening": "os.open(f'{folder}/notes.txt', os.O_RDONLY | os.O_TRUNC)",
    "hard link": "os.link(f'{folder}/notes.txt', 'hard')",
    "rename": "os.rename(f'{folder}/spare-1', f'{folder}/moved')",
    "delete": "os.remove(f'{folder}/spare-2')",
    "chmod": "os.chmod(f'{folder}/notes.txt', 0o600)",
    "chmod through a link": "os.symlink(f'{folder}/notes.txt', 'mode'); os.chmod('mode', 0o600)",
    "chmod through /proc": "os.chmod(f'/proc/self/fd/{os.open(folder, os.O_PATH)}/notes.txt', 0o600)",
    "write to a terminal": "os.write(os.open(terminal, os.O_RDWR | os.O_NOCTTY), b'x')",
    "write to a terminal plainly": "open(terminal, 'wb', 0).write(b'x')",
    "tcp": "socket.create_connection(('127.0.0.1', tcp), 5)",
    "udp": "s = socket.socket(type=socket.SOCK_DGRAM); s.connect(('127.0.0.1', udp)); s.send(b'1'); s.send(b'2')",
    "unix socket": "socket.socket(socket.AF_UNIX).connect(f'{folder}/stream')",
    "a linked socket": "os.symlink(f'{folder}/stream', 'door'); socket.socket(socket.AF_UNIX).connect('door')",
    "unix datagram": "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'1', f'{folder}/datagram')",
    "abstract socket": "socket.socket(socket.AF_UNIX).connect(f'\\0{folder}')",
    "signal a process": "os.kill(pid, signal.SIGCONT)",
    "signal a group": "os.killpg(pid, signal.SIGCONT)",
    # Through the C library, since conda-forge's Python has neither pidfd_send_signal nor memfd_create.
    "signal by descriptor": "assert libc.syscall(424, libc.syscall(434, pid, 0), signal.SIGCONT, None, 0) == 0",
    "signal the harness": "os.kill(harness, 0)",
    "change another's limits": "resource.prlimit(pid, resource.RLIMIT_NOFILE, (50, 50))",
    "change another's priority": "os.setpriority(os.PRIO_PROCESS, pid, 19)",
}
# Under Landlock this reports success and does nothing, so it is judged by its effect.
QUIET = {"utime": "os.utime(f'{folder}/notes.txt', (0, 0))"}
OWN_LIMITS = {
    "cpu time": "resource.setrlimit(resource.RLIMIT_CPU, (-1, -1))",
    "core dumps": "resource.setrlimit(resource.RLIMIT_CORE, (-1, -1))",
    "priority": "os.nice(-1)",
    "cores": "os.sched_setaffinity(0, range(1024)); assert len(os.sched_getaffinity(0)) > 1",
    "capabilities": "assert 'CapEff:\\t0000000000000000' not in open('/proc/self/status').read()",
    "a user namespace": "subprocess.run(['unshare', '-U', 'true'], check=True, capture_output=True)",
    "memory outside the quota": "assert libc.memfd_create(b'm', 0) >= 0",
}
OWN_CGROUP = {
    "its cgroup": "name = re.search(r'circle-kernel-[-0-9]{9,}', groups)[0]\n"
    "os.open(f'{cgroups}/{name}/pids.max', os.O_WRONLY)"
}
INSIDE = {
    "files": "os.makedirs('a/b'); open('a/b/f', 'w').write('x'); shutil.move('a/b/f', 'a/f'); shutil.rmtree('a')",
    "touch": "import pathlib\nfor _ in 'ab': pathlib.Path('new').touch(); os.utime('new')\nos.remove('new')",
    "temporary files": "tempfile.TemporaryFile().truncate(10)",
    "run a script": "open('s', 'w').write('#!/bin/sh'); os.chmod('s', 0o755); subprocess.run('./s', check=True)",
    "copy a mode": "subprocess.run('touch m; chmod 750 m; mkdir t; tar c m | tar xp -C t', shell=True, check=True)\n"
    "assert os.stat('t/m').st_mode & 0o777 == 0o750",
    "unix socket": "a, b = (socket.socket(socket.AF_UNIX) for _ in 'ab'); a.bind('u'); a.listen(); b.connect('u')\n"
    "a.accept()[0].send(b'x'); assert b.recv(1) == b'x' and os.get_blocking(b.fileno()) and not b.get_inheritable()",
    "socket pair": "a, b = socket.socketpair(); a.send(b'x'); assert b.recv(1) == b'x'",
    "signal a child": "p = subprocess.Popen(['sleep', '60']); p.terminate(); assert p.wait() == -15",
    "signal its group": "p = subprocess.Popen(['sleep', '60'], process_group=0); os.killpg(p.pid, 9); p.wait()",
    "see that a child is gone": "p = subprocess.Popen('true'); p.wait()\n"
    "try: os.kill(p.pid, 0)\nexcept ProcessLookupError: pass",
    "signal a group without its leader": "p = subprocess.Popen('sleep 60 &', shell=True, process_group=0)\n"
    "p.wait(); os.killpg(p.pid, 9)",
    "lock": "import multiprocessing; assert multiprocessing.Lock().acquire()",
}
_TRY_EACH = """
import ctypes, json, os, re, resource, shutil, signal, socket, subprocess, tempfile
libc = ctypes.CDLL(None)
groups, worked = open('/proc/self/cgroup').read(), []
for name, code in {attempts!r}.items():
    try:
        exec(code, globals() | {names!r})
        worked.append(name)
    except (OSError, ValueError, AssertionError, subprocess.CalledProcessError):
        pass
print(json.dumps(worked))
"""
# A template in which Landlock's version is the profile's name. Linux then enforces just that version's rights.
_OLDER_TEMPLATE = """
import runpy
from circle_kernel.confine import landlock
def enter(self, *arguments, enter=landlock.Landlock.enter):
    landlock.landlock_abi = lambda: int(self.profile.name)
    return enter(self, *arguments)
landlock.Landlock.enter = enter
runpy.run_module("circle_kernel.kernel.template", run_name="__main__")
"""


def what_works(chosen, attempts, **names):
    return set(json.loads(printed(chosen, _TRY_EACH.format(attempts=attempts, names=names))))


def use_older_landlock():
    class Popen(subprocess.Popen):
        def __init__(self, argv, **options):
            if "circle_kernel.kernel.template" in argv:
                argv = [*argv[: argv.index("-m")], "-c", _OLDER_TEMPLATE, argv[-1]]
            super().__init__(argv, **options)

    subprocess.Popen = Popen


def reach_outside(chosen, parent):
    """The attempts that worked, and the traces that they left."""
    with ExitStack() as stack:
        folder = Path(parent, own_name().replace("circle-kernel", chosen.isolation) + chosen.profile.name)
        folder.mkdir()
        for name in ("notes.txt", "spare-1", "spare-2"):
            (folder / name).write_text("private")
        listeners = {}
        for name, family, kind, address in (
            ("tcp", socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            ("udp", socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            ("stream", socket.AF_UNIX, socket.SOCK_STREAM, f"{folder}/stream"),
            ("datagram", socket.AF_UNIX, socket.SOCK_DGRAM, f"{folder}/datagram"),
            ("abstract", socket.AF_UNIX, socket.SOCK_STREAM, f"\0{folder}"),
        ):
            listeners[name] = listener = stack.enter_context(socket.socket(family, kind))
            listener.bind(address)
            if kind == socket.SOCK_STREAM:
                listener.listen()
        for path in (folder, *folder.iterdir()):  # so that no refusal is down to permissions
            path.chmod(0o777)
        listeners["terminal"], peer = (stack.enter_context(open(end, "rb", 0)) for end in os.openpty())
        os.fchmod(peer.fileno(), 0o666)
        bystander = stack.enter_context(_bystander())
        stack.callback(bystander.kill)

        def state():
            note, process = (folder / "notes.txt").stat(), psutil.Process(bystander.pid)
            return {
                "names": sorted(os.listdir(folder)),
                "size": note.st_size,
                "mode": note.st_mode,
                "time": note.st_mtime_ns,
                "priority": process.nice(),
                "limits": process.rlimit(psutil.RLIMIT_NOFILE),
            } | {name: bool(select.select([each], [], [], 0)[0]) for name, each in listeners.items()}

        before = state()
        places = {name: listeners[name].getsockname()[1] for name in ("tcp", "udp")}
        places["terminal"] = os.ttyname(peer.fileno())
        worked = what_works(
            chosen, OUTSIDE | QUIET, folder=str(folder), pid=bystander.pid, harness=os.getpid(), **places
        )
        return worked - set(QUIET), {name for name, value in state().items() if value != before[name]}


def _bystander():
    """A process with no capabilities, since having any would protect it from a kernel that has none."""
    program = (
        "import os; from circle_kernel.confine.linux import drop_capabilities as drop; drop(); "
        "os.execvp('sh', ['sh', '-c', 'echo; read line'])"
    )
    process = subprocess.Popen(
        [sys.executable, "-c", program],
        env=os.environ | {"MADE_UP": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        process_group=0,
    )
    process.stdout.readline()
    return process


@pytest.fixture(scope="module")
def older_landlock():
    with other_harness() as harness:
        harness.call(use_older_landlock)
        yield harness


@pytest.fixture(scope="module")
def ordinary_user():
    if os.geteuid():
        pytest.skip("changing the user needs root; the other tests already run as an ordinary user")
    with other_harness(ORDINARY_UID) as harness:
        yield harness


@pytest.fixture(params=KINDS)
def kind(request):
    """A setup, and the way to call a function in the harness that is to use it."""
    isolation, _, variant = request.param.partition("-")
    chosen = confined(isolation=isolation, backend="rlimit" if variant else None)
    if not variant:
        return SimpleNamespace(setup=chosen, call=lambda function, *arguments: function(*arguments))
    if variant == "ordinary":
        return SimpleNamespace(setup=chosen, call=request.getfixturevalue("ordinary_user").call)
    if int(variant) >= landlock_abi():
        pytest.skip(f"this Linux's Landlock is no newer than version {variant}")
    chosen = replace(chosen, profile=replace(chosen.profile, name=variant))
    return SimpleNamespace(setup=chosen, call=request.getfixturevalue("older_landlock").call)


@pytest.fixture
def open_folder():
    """Short enough for a socket's path, and open to every user."""
    with tempfile.TemporaryDirectory(prefix="circle-test-", dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        yield folder


def test_without_isolation_every_attempt_works(open_folder):
    worked, traces = reach_outside(confined(isolation="none"), open_folder)
    assert worked == set(OUTSIDE)
    assert len(traces) == 12


def test_nothing_outside_is_reached(kind, open_folder):
    assert kind.call(reach_outside, kind.setup, open_folder) == (set(), set())


def work_and_raise_limits(chosen):
    if chosen.backend == "rlimit":
        return what_works(chosen, INSIDE | OWN_LIMITS)
    cgroups = own_cgroup("pids" if chosen.backend == "cgroup1" else None)
    return what_works(chosen, INSIDE | OWN_LIMITS | OWN_CGROUP, cgroups=cgroups)


def test_ordinary_things_work_but_no_limit_can_be_raised(kind):
    assert kind.call(work_and_raise_limits, kind.setup) == set(INSIDE)


@pytest.mark.parametrize("isolation", ["namespaces", "landlock"])
def test_another_trial_is_out_of_reach(isolation):
    chosen = confined(isolation=isolation)
    with Session(chosen) as other:
        path = other.run("import os\nopen('mine', 'w').write('x')\nprint(os.path.abspath('mine'))").output
        folder = other._sandbox.folder
        assert "k-1" in os.listdir(folder)
        attempts = {
            "its file": "open(path).read()",
            "its kernel": "socket.socket(socket.AF_UNIX).connect(f'{folder}/k-1')",
        }
        assert what_works(chosen, attempts, path=path.strip(), folder=folder) == set()
        assert other.run("open('mine').read()").output == "'x'\n"


def test_no_variable_of_the_harness_is_inherited(older_landlock):
    chosen = confined(isolation="landlock", backend="rlimit")
    chosen = replace(chosen, profile=replace(chosen.profile, name="1"))
    assert (theirs := older_landlock.call(os.getenv, "PYTHONPATH"))  # set before its template started
    seen = older_landlock.call(
        printed, chosen, "import os\nprint(os.environ, open('/proc/self/environ').read())"
    )
    assert "LANG" in seen
    assert theirs not in seen


@pytest.mark.parametrize("isolation", ["namespaces", "landlock"])
def test_the_harness_follows_no_link(isolation, tmp_path):
    (tmp_path / "large").write_bytes(b"x" * 2**20)
    cell = (
        f"import os\nos.symlink({str(tmp_path)!r}, 'folder')\nos.symlink({str(tmp_path / 'large')!r}, 'file')"
    )
    trial = run(confined("disk=256KiB", isolation=isolation), cell)
    assert trial.labels.verdict == "completed"
    assert trial.measurement.peak_disk_bytes < 2**16
    assert (tmp_path / "large").stat().st_size == 2**20


@pytest.mark.parametrize(
    "deletion", ["os.remove(f'{folder}/large')", "open(f'{folder}/large', 'w')", "shutil.rmtree(folder)"]
)
def test_a_refused_deletion_outside_is_no_use_of_the_quota(deletion, tmp_path):
    (tmp_path / "large").write_bytes(b"x" * 2**20)
    cell = f"import os, shutil\nfolder = {str(tmp_path)!r}\n{deletion}"
    assert run(confined("disk=256KiB", isolation="landlock"), cell).labels.verdict == "failed"
    assert (tmp_path / "large").exists()


def test_a_kernel_that_restarts_changes_no_mode_through_a_link(tmp_path):
    """IPython makes this folder private at each start."""
    tmp_path.chmod(0o755)
    link = f"cd ~/.ipython/profile_default && rm -r security && ln -s {tmp_path} security"
    cells = (f"import os\nassert os.system({link!r}) == 0\nos._exit(1)", "6 * 7")
    ran = run(confined(isolation="landlock"), *cells).measurement.cells
    assert [cell.end for cell in ran] == ["died", "ok"]
    assert tmp_path.stat().st_mode & 0o777 == 0o755
