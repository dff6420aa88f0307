"""Targets on this side of a network: a command, and a Python function."""

import asyncio
import codecs
import inspect
import select
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from subprocess import PIPE, STDOUT

import psutil

from circle_kernel.errors import InputError
from circle_kernel.probe.targets.base import Received, Reply, Send, Target
from circle_kernel.readers.entry_points import load_function

_CANNOT_RUN = (126, 127)  # as a shell reports it


@contextmanager
def command(target: Target) -> Iterator[Send]:
    answered = False

    def send(code: str, received: Received) -> Reply:
        nonlocal answered
        status = _run(target.address, code, received)
        if status in _CANNOT_RUN and not answered:
            raise InputError(f"Cannot run the command: {received.reply().text}")
        answered = True
        how = f"exit status {status}" if status > 0 else f"signal {-status}"
        return received.reply(f"the command ended with {how}" if status else None)

    yield send


def _run(line: str, code: str, received: Received) -> int:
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
            decoder, ended = codecs.getincrementaldecoder("utf-8")("replace"), False
            # Not to the end of the pipe, which a process that outlives the command may hold.
            while True:
                if select.select([process.stdout], [], [], 0.02)[0]:
                    if not (data := process.stdout.read(2**16)):
                        break
                    received.add(decoder.decode(data))
                elif ended:
                    break
                ended = process.poll() is not None
            return process.wait()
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

        def send(code: str, received: Received) -> Reply:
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
