"""Our end of the worker: one session with a target, which can be replaced by a new one."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from importlib.util import find_spec
from multiprocessing import Pipe
from typing import Any

import psutil

from circle_kernel.errors import InputError, missing_extra
from circle_kernel.probe.targets.base import OPEN_S, Target, TargetReply
from circle_kernel.probe.targets.worker import CLOSE_S
from circle_kernel.text import clip
from circle_kernel.units import MIB

_PROGRESS_S = 10
_WORKER_BYTES = 512 * MIB


class TargetLink:
    def __init__(self, target: Target, progress: Callable[[str], None]) -> None:
        """Raises InputError if the target cannot be reached."""
        if target.kind == "mcp" and find_spec("mcp") is None:
            raise missing_extra("mcp", "A probe over MCP")
        self._target, self._progress = target, progress
        self._connection, theirs = Pipe()
        with theirs:
            self._worker = psutil.Popen(
                [sys.executable, "-P", "-m", "circle_kernel.probe.targets.worker", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # what ends us must leave it time to tidy up
            )
        try:
            if failure := self._ask({"target": asdict(target), "path": sys.path}, OPEN_S + 5, 0):
                raise InputError(f"The target did not start: {failure['fault']}.")
        except BaseException:
            self.close()
            raise

    @property
    def closed(self) -> bool:
        return self._connection.closed

    def send(self, code: str, wait_s: float, most_chars: int, tidy: str | None) -> TargetReply:
        """`tidy` is the program to send last, if the session ends before the next call."""
        return TargetReply(**self._ask({"code": code, "most": most_chars, "tidy": tidy}, wait_s, most_chars))

    def close(self) -> None:
        if not self.closed:
            self._connection.close()
            with suppress(psutil.TimeoutExpired):
                self._worker.wait(CLOSE_S + 1)

    def _ask(self, request: dict[str, Any], wait_s: float, most_chars: int) -> dict[str, Any]:
        try:
            self._connection.send_bytes(json.dumps(request).encode())
            if not (fault := self._wait(wait_s, most_chars)):
                answer: dict[str, Any] = json.loads(self._connection.recv_bytes())
                if "error" in answer:
                    self.close()
                    raise InputError(" ".join(clip(self._target.safe(answer["error"]), 600).split()))
                if answer.get("fault"):  # it may quote the target
                    answer["fault"] = self._target.safe(answer["fault"])[:200]
                return answer
        except (EOFError, OSError):
            fault = "the process that called it ended"
        self.close()
        return {"fault": fault, "down": True}

    def _wait(self, wait_s: float, most_chars: int) -> str | None:
        """Why there will be no answer, if there is none."""
        began, told = time.monotonic(), 0
        while not self._connection.poll(0.1):
            if self._worker.poll() is not None and not self._connection.poll():
                raise EOFError
            if (waited := time.monotonic() - began) > wait_s:
                return f"no reply came in {wait_s:.0f} s"
            if waited > told + _PROGRESS_S:
                self._progress(f"  waiting for {(told := told + _PROGRESS_S)} s")
            # The protocols' libraries read a whole message before we see any of it.
            with suppress(psutil.Error):
                if (
                    self._target.kind != "python"
                    and self._worker.memory_info().rss > _WORKER_BYTES + 8 * most_chars
                ):
                    os.killpg(self._worker.pid, signal.SIGKILL)
                    return "far more came back than the program prints"
        return None
