"""Inside the kernel: running a program, or moving a file, with the rights and under the limits of a cell.

The bytes travel a piece at a time over Jupyter's `stdin` socket, which a supervised kernel has no other use for.
So they take no room in the quota, and next to no memory. `kernel/client/errands.py` is the other end.
"""

import json
import os
import select
import signal
import stat
import subprocess
import time
from contextlib import suppress
from typing import Any

import zmq

from circle_kernel.kernel.extras import PIECE_BYTES
from circle_kernel.kernel.notes import Notes


class Errands:
    def __init__(self, socket: "zmq.Socket[bytes]", notes: Notes, work: str) -> None:
        self._socket, self._notes, self._work = socket, notes, work
        self._environment = dict(os.environ)
        self._address: list[bytes] = []

    def __call__(self, token: str) -> None:
        """The whole of an errand's cell."""
        with suppress(KeyboardInterrupt):  # the harness knows why
            while (frames := self._socket.recv_multipart())[1] != token.encode():
                pass  # the rest of one that was interrupted
            self._address, request = frames[:2], json.loads(frames[2])
            carry_out: Any = {"run": self._run, "read": self._read, "write": self._write}[request.pop("kind")]
            try:
                result = carry_out(**request)
            except (OSError, ValueError) as error:
                result = {"errno": getattr(error, "errno", None), "words": str(error)}
            self._ask(b"end", json.dumps(result).encode())

    def _ask(self, kind: bytes, data: bytes = b"") -> bytes:
        self._socket.send_multipart([*self._address, kind, data])
        return self._socket.recv_multipart()[2]

    def _read(self, path: str, most_bytes: int) -> dict[str, Any]:
        with open(os.path.join(self._work, path), "rb", opener=_never_waiting) as file:
            status = os.fstat(file.fileno())
            left = -1 if stat.S_ISREG(status.st_mode) and status.st_size > most_bytes else most_bytes
            while left >= 0 and (piece := file.read(PIECE_BYTES)):
                self._ask(b"out", piece)
                left -= len(piece)
        return {"too_large": left < 0}

    def _write(self, path: str) -> dict[str, Any]:
        os.makedirs(os.path.dirname(path := os.path.join(self._work, path)), exist_ok=True)
        with open(path, "wb", opener=_never_waiting) as file:
            while piece := self._ask(b"in"):
                file.write(piece)
        return {}

    def _run(
        self, command: list[str], cwd: str, env: dict[str, str], timeout_s: float | None
    ) -> dict[str, Any]:
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        with subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=os.path.join(self._work, cwd),
            env=self._environment | env,
            start_new_session=True,
        ) as process:
            try:
                self._pump(process, deadline)
                return {"status": process.wait(_left_s(deadline))}
            except BaseException as error:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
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


def _never_waiting(path: str, flags: int) -> int:
    """Code may have left a pipe under that name."""
    return os.open(path, flags | os.O_NONBLOCK, 0o666)


def _left_s(deadline: float | None) -> float | None:
    return None if deadline is None else max(0.0, deadline - time.monotonic())
