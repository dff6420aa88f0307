"""The harness's handle on one sandbox, and on the template that it comes from."""

import atexit
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from typing import Any, cast, get_args

from pydantic import TypeAdapter

from circle_kernel.confine.allowlist import foreign_variables, package_folders, python_variables
from circle_kernel.confine.channel import Channel, Message
from circle_kernel.confine.machine import USER
from circle_kernel.confine.scratch import scratch_parent
from circle_kernel.errors import HarnessError
from circle_kernel.kernel.messages import Answer, Open, WardenRequest
from circle_kernel.kernel.protocol import Setup
from circle_kernel.profiles.environments import Environment, environment_of
from circle_kernel.records import Profile

_TIMEOUT_S = 300  # for any one answer: a warden takes milliseconds unless it is stuck
_START_BY_PATH = os.path.join(os.path.dirname(os.path.dirname(__file__)), "start_by_path.py")


class Sandbox:
    """Closing it, or the end of this process, removes every process, cgroup and file in it."""

    def __init__(self, setup: Setup) -> None:
        self._lock = threading.Lock()
        self._warden, far = Channel.pair()
        self._warden.socket.settimeout(_TIMEOUT_S)
        try:
            request = {"setup": asdict(setup), "scratch_parent": scratch_parent()}
            try:
                _TEMPLATES.fork(setup.profile, request, far)
            finally:
                far.close()
            built = self._receive()[0]
        except BaseException:
            self.close()
            raise
        self.folder: str = built["folder"]
        self.work: str = built["work"]

    def ask(self, request: WardenRequest[Answer]) -> Answer:
        kind: type = type(request)
        return cast(Answer, _answer_type(kind).validate_python(self._exchange(request)[0]["answer"]))

    def open(self, name: str, write: bool = False) -> int:
        """A descriptor on a file of the work folder, or with no name on the folder. Raises OSError if refused."""
        message, descriptors = self._exchange(Open(name, write))
        if not descriptors:
            raise OSError(message["answer"])
        return descriptors[0]

    def close(self) -> None:
        with self._lock:
            with suppress(OSError, EOFError, ValueError):
                self._warden.socket.shutdown(socket.SHUT_WR)
                while "error" not in self._warden.receive()[0]:  # it answers so once all is cleared away
                    pass
            self._warden.close()

    def _exchange(self, request: WardenRequest[Any]) -> tuple[Message, list[int]]:
        with self._lock:
            with suppress(OSError):  # its last words say why it is gone
                self._warden.send({"kind": type(request).__name__, "fields": asdict(request)})
            return self._receive()

    def _receive(self) -> tuple[Message, list[int]]:
        try:
            return self._warden.expect()
        except OSError as error:
            raise HarnessError(str(error)) from error


@cache
def _answer_type(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(get_args(kind.__orig_bases__[0])[0])


class _Templates:
    """One for each environment and number of cores, since numerical libraries size their thread pools at import."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: dict[object, tuple[subprocess.Popen[bytes], Channel]] = {}

    def fork(self, profile: Profile, request: Message, channel: Channel) -> None:
        key = (os.getpid(), profile.cores, environment_of(profile))
        with self._lock:
            if key not in self._running or self._running[key][0].poll() is not None:
                self._running[key] = _start_template(profile)
                atexit.register(_stop, *self._running[key])
            try:
                self._running[key][1].send(request, [channel.fileno()])
            except OSError as error:
                raise HarnessError(f"the kernel template is gone: {error.strerror}") from error


_TEMPLATES = _Templates()


def kernel_packages(profile: Profile) -> dict[str, str]:
    """The versions of Python and of all that is installed for this profile's kernels."""
    ours = Environment(sys.executable, sys.version_info[:3], tuple(package_folders()))
    found = (environment_of(profile) or ours).packages()
    return {name: version for name, version in found.items() if name != "debugpy"}  # the template hides it


def kernel_environment(profile: Profile) -> dict[str, str]:
    """All that a kernel gets. Of ours it gets only what says where its Python's parts are."""
    cores, own = profile.cores, environment_of(profile)
    fixed = {
        "PATH": f"{os.path.dirname(own.python if own else sys.executable)}:/usr/local/bin:/usr/bin:/bin",
        "HOME": "/nonexistent",
        "USER": USER,
        "LANG": "C.UTF-8",
        "SHELL": "/bin/sh",
        "MALLOC_ARENA_MAX": "2",
        "PYTHONUNBUFFERED": "1",
    } | {f"{library}_NUM_THREADS": str(cores) for library in ("OPENBLAS", "OMP", "MKL")}
    return fixed | (foreign_variables(own.version, not profile.python) if own else python_variables())


def _start_template(profile: Profile) -> tuple["subprocess.Popen[bytes]", Channel]:
    environment = kernel_environment(profile)
    command = [sys.executable, "-P", "-m", "circle_kernel.kernel.template"]
    if own := environment_of(profile):
        command = [own.python, "-P", _START_BY_PATH, own.warden_folder]
    attempts = [(command, environment)]
    if scope := _systemd_scope():
        cleared = ["env", "-i", *(f"{name}={value}" for name, value in environment.items())]
        attempts.insert(0, ([*scope, *cleared, *command], dict(os.environ)))
    for argv, variables in attempts:
        channel, far = Channel.pair()
        with tempfile.TemporaryFile() as log:
            # In a session of its own, so that Ctrl-C reaches the harness alone, which then ends it in order.
            process = subprocess.Popen(
                [*argv, str(far.fileno())],
                env=variables,
                cwd="/",
                pass_fds=[far.fileno()],
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
            )
            far.close()
            try:
                channel.receive()
                return process, channel
            except EOFError:
                _stop(process, channel)
                log.seek(0)
                cause = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    if "No module named" in cause and os.environ.get("PYTHONPATH"):
        cause += "; of PYTHONPATH, kernels get only the folders named site-packages or dist-packages"
    raise HarnessError(f"the kernel template did not start: {cause}")


def _systemd_scope() -> list[str]:
    """Where systemd owns cgroup v2, it delegates a scope to any user who asks."""
    unified = os.path.exists("/sys/fs/cgroup/cgroup.controllers")
    if not (unified and os.path.isdir("/run/systemd/system") and (program := shutil.which("systemd-run"))):
        return []
    manager = ["--user"] if os.geteuid() else []
    return [program, *manager, "--scope", "--quiet", "--collect", "--property=Delegate=yes", "--"]


def _stop(process: "subprocess.Popen[bytes]", channel: Channel) -> None:
    channel.close()
    process.kill()
    process.wait()
