"""Inside the kernel: running a program, or moving a file, with the rights and under the limits of a cell.

The bytes travel a piece at a time over Jupyter's `stdin` socket, which a supervised kernel has no other use for.
So they take no room in the quota, and next to no memory. `kernel/client/operations.py` is the other end.
"""

import json
import os
import re
import resource
import select
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import zmq

from circle_kernel.confine.linux import descendants, parents, read_file
from circle_kernel.kernel.extras import PIECE_BYTES
from circle_kernel.kernel.notes import Notes

# RLIMIT_LOCKS, which Linux does not enforce. Unlike a group, a session, a parent or a variable, all that a command
# starts keeps it, so it can hold the command's number.
_NUMBER_LIMIT = 10


class Operations:
    def __init__(self, socket: "zmq.Socket[bytes]", notes: Notes, work: str) -> None:
        self._socket, self._notes, self._work = socket, notes, work
        self._environment = dict(os.environ)
        self._address: list[bytes] = []
        self._commands = 0
        self._moved = ""  # a pattern: in paths and arguments, what it matches stands for $TMPDIR

    def __call__(self, token: str) -> None:
        """The whole of an operation's cell."""
        with suppress(KeyboardInterrupt):  # the harness knows why
            while (frames := self._socket.recv_multipart())[1] != token.encode():
                pass  # the rest of one that was interrupted
            self._address, request = frames[:2], json.loads(frames[2])
            self._moved = request.pop("moved", "")
            carry_out: Any = {"run": self._run, "read": self._read, "write": self._write}[request.pop("kind")]
            try:
                result = carry_out(**request)
            except (OSError, ValueError) as error:
                result = {"errno": getattr(error, "errno", None), "words": str(error)}
            self._ask(b"end", json.dumps(result).encode())

    def _ask(self, kind: bytes, data: bytes = b"") -> bytes:
        self._socket.send_multipart([*self._address, kind, data])
        return self._socket.recv_multipart()[2]

    def _placed(self, text: str) -> str:
        return re.sub(self._moved, lambda _: self._environment["TMPDIR"], text) if self._moved else text

    def _read(self, path: str, most_bytes: int) -> dict[str, Any]:
        with open(os.path.join(self._work, self._placed(path)), "rb", opener=_never_waiting) as file:
            status = os.fstat(file.fileno())
            left = -1 if stat.S_ISREG(status.st_mode) and status.st_size > most_bytes else most_bytes
            while left >= 0 and (piece := file.read(PIECE_BYTES)):
                self._ask(b"out", piece)
                left -= len(piece)
        return {"too_large": left < 0}

    def _write(self, path: str) -> dict[str, Any]:
        os.makedirs(os.path.dirname(path := os.path.join(self._work, self._placed(path))), exist_ok=True)
        with open(path, "wb", opener=_never_waiting) as file:
            while piece := self._ask(b"in"):
                file.write(piece)
        return {}

    def _run(
        self, command: list[str], cwd: str, env: dict[str, str], timeout_s: float | None
    ) -> dict[str, Any]:
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        self._commands += 1
        with _numbered(self._commands):
            process = subprocess.Popen(
                list(map(self._placed, command)),
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=os.path.join(self._work, cwd),
                env=self._environment | env,
                start_new_session=True,
            )
        with process:
            try:
                self._pump(process, deadline)
                return {"status": process.wait(_left_s(deadline))}
            except BaseException as error:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                _kill_numbered(self._commands)
                if not isinstance(error, subprocess.TimeoutExpired):
                    raise
                return {"timed_out": True}

    def _pump(self, process: Any, deadline: float | None) -> None:
        """Until the program, and whatever it started, has closed both its streams."""
        streams, inputs = {process.stdout: b"out", process.stderr: b"err"}, [process.stdin]
        os.set_blocking(process.stdin.fileno(), False)
        unsent = memoryview(b"")
        while streams or inputs:
            if (left_s := _left_s(deadline)) == 0:
                raise subprocess.TimeoutExpired(process.args, 0)
            readable, writable, _ = select.select(streams, inputs, [], left_s)
            for stream in readable:
                if piece := stream.read(PIECE_BYTES):
                    self._notes.output_bytes += len(piece)
                    self._notes.piped_bytes += len(piece)
                    self._ask(streams[stream], piece)
                else:
                    del streams[stream]
            if writable:
                with suppress(BrokenPipeError):
                    if unsent := unsent or memoryview(self._ask(b"in")):
                        sent = process.stdin.write(unsent) or 0
                        self._notes.piped_bytes += sent
                        unsent = unsent[sent:]
                        continue
                inputs.pop().close()


@contextmanager
def _numbered(number: int) -> Iterator[None]:
    """Processes that start meanwhile get this number."""
    with ExitStack() as undo:
        with suppress(ValueError):  # not Linux, where only the command's group is ended
            before = resource.getrlimit(_NUMBER_LIMIT)
            resource.setrlimit(_NUMBER_LIMIT, (number, before[1]))
            undo.callback(resource.setrlimit, _NUMBER_LIMIT, before)
        yield


def _kill_numbered(number: int) -> None:
    """It is repeated until no fork has slipped through."""
    killed: set[int] = set()
    while rest := set(_with_number(number)) - killed:
        killed |= rest
        for pid in rest:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def _with_number(number: int) -> Iterator[int]:
    """The kernel's parent adopts every orphan."""
    for pid in descendants(os.getppid(), parents()) if sys.platform == "linux" else ():
        with suppress(OSError):
            if re.search(rf"Max file locks +{number} ", read_file(f"/proc/{pid}/limits")):
                yield pid


def _never_waiting(path: str, flags: int) -> int:
    """Code may have left a pipe under that name."""
    return os.open(path, flags | os.O_NONBLOCK, 0o666)


def _left_s(deadline: float | None) -> float | None:
    return None if deadline is None else max(0.0, deadline - time.monotonic())
