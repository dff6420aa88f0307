"""Targets on this side of a network: a command, and a Python function."""

import asyncio
import codecs
import inspect
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from subprocess import PIPE, STDOUT

import psutil

from circle_kernel.errors import InputError
from circle_kernel.probe.targets.base import OUTLIVES_S, Received, Send, Target, TargetReply
from circle_kernel.readers.entry_points import load_function

_CANNOT_RUN = (126, 127)  # as a shell reports it
_DRAIN_S = 0.1  # what comes later than this after the command's end is no part of its reply


@contextmanager
def command(target: Target) -> Iterator[Send]:
    watch_s: float | None = None

    def send(code: str, received: Received) -> TargetReply:
        nonlocal watch_s
        status, open_s = _run(target.address, code, received, 0.2 if watch_s is None else watch_s)
        if watch_s is None:
            if status in _CANNOT_RUN:
                raise InputError(f"Cannot run the command: {received.reply().text}")
            # If something always holds the pipe, as ssh's shared connection does, that shows nothing.
            watch_s = 0 if open_s >= 0.2 else OUTLIVES_S
        how = f"exit status {status}" if status > 0 else f"signal {-status}"
        return replace(
            received.reply(f"the command ended with {how}" if status else None), open_after_s=open_s
        )

    yield send


def _run(line: str, code: str, received: Received, watch_s: float) -> tuple[int, float]:
    """The exit status, and how long the output then stayed open, up to `watch_s`."""
    # Bash hands its process to a plain command, and so adds no words of its own to a kill.
    with subprocess.Popen(
        line,
        shell=True,
        executable=shutil.which("bash"),
        stdin=PIPE,
        stdout=PIPE,
        stderr=STDOUT,
        bufsize=0,
        start_new_session=True,
    ) as process:
        assert process.stdin and process.stdout
        try:
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(code.encode())  # a pipe holds it all
            decoder, ended, open_s = codecs.getincrementaldecoder("utf-8")("replace"), None, 0.0
            while open_s <= max(watch_s, _DRAIN_S):
                if select.select([process.stdout], [], [], 0.02)[0]:
                    if not (data := process.stdout.read(2**16)):
                        break
                    if open_s <= _DRAIN_S:
                        received.add(decoder.decode(data))
                if process.poll() is not None:
                    ended = ended or time.monotonic()
                    open_s = time.monotonic() - ended
            return process.wait(), open_s
        except BaseException:
            _stop(process.pid)
            raise


def _stop(pid: int) -> None:
    with suppress(psutil.Error):
        tree = [leader := psutil.Process(pid), *leader.children(recursive=True)]
        for number in (signal.SIGINT, signal.SIGKILL):
            for process in tree:
                with suppress(psutil.Error):
                    process.send_signal(number)
            tree = psutil.wait_procs(tree, 2 if number == signal.SIGINT else 0)[1]


@contextmanager
def function(target: Target) -> Iterator[Send]:
    call = load_function(target.address)
    with asyncio.Runner() as runner:

        def send(code: str, received: Received) -> TargetReply:
            try:
                result = call(code)
                if inspect.iscoroutine(result):
                    result = runner.run(result)
            except (Exception, SystemExit) as error:
                received.add(f"{type(error).__name__}: {error}")
                return received.reply("the function raised an error", isinstance(error, ConnectionError))
            received.add("" if result is None else str(result))
            return received.reply()

        yield send
