"""The `python` that a user's agent gets. It has the calls of an interpreter, and hands each to the trial."""

import asyncio
import base64
import errno
import inspect
import os
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Protocol, Self

from circle_kernel.grading import label, open_judge
from circle_kernel.kernel.client.files import MAX_READ_BYTES
from circle_kernel.records import Cell, Measurement, Profile, Trial
from circle_kernel.text import well_formed
from circle_kernel.tool_cells import Edit, shell_cell
from circle_kernel.trial.agent_calls import FileQuestion
from circle_kernel.units import MIB, format_size

MOST_WRITTEN_BYTES = 16 * MIB  # of one file, which the run stores
OnOutput = Callable[[str], object] | None
FilePath = str | os.PathLike[str]


class TrialLine(Protocol):
    profile: Profile
    so_far: Trial

    def ask(self, question: str | FileQuestion) -> Future[Any]:
        """For a cell's code it gives the Cell."""
        ...


class _Common:
    noticed_pause = False  # the trial sees to that, by running its cells again

    def __init__(self, line: TrialLine) -> None:
        self._line, self.profile = line, line.profile

    @property
    def measurement(self) -> Measurement | None:
        return self._line.so_far.measurement

    @property
    def trial(self) -> Trial:
        return label(replace(self._line.so_far, status="ok"), open_judge())

    def cancel(self) -> None:
        """Does nothing: a cell is measured to its end, or to the wall limit."""

    def _run(self, code: str) -> Future[Cell]:
        if not isinstance(code, str):
            raise TypeError(f"code must be a str, not {type(code).__name__}")
        return self._line.ask(well_formed(code))


class AgentInterpreter(_Common):
    """The trial owns the kernel, so `close` and `finish` leave it open."""

    def run(self, code: str, on_output: OnOutput = None) -> Cell:
        cell = self._run(code).result()
        if on_output and cell.output:
            on_output(cell.output)
        return cell

    def shell(self, command: str, on_output: OnOutput = None) -> Cell:
        return self.run(shell_cell(command), on_output)

    def write_file(self, path: FilePath, data: bytes | str) -> None:
        _check_written(self.run(_writing(path, data)), path)

    def read_file(self, path: FilePath, most_bytes: int = MAX_READ_BYTES) -> bytes:
        return bytes(self._line.ask(FileQuestion(os.fspath(path), most_bytes)).result())

    def list_files(self) -> list[str]:
        return list(self._line.ask(FileQuestion(None)).result())

    def finish(self) -> Trial:
        return self.trial

    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None: ...


class AsyncAgentInterpreter(_Common):
    async def run(self, code: str, on_output: OnOutput = None) -> Cell:
        cell: Cell = await _awaited(self._run(code))
        if on_output and cell.output and inspect.isawaitable(told := on_output(cell.output)):
            await told
        return cell

    async def shell(self, command: str, on_output: OnOutput = None) -> Cell:
        return await self.run(shell_cell(command), on_output)

    async def write_file(self, path: FilePath, data: bytes | str) -> None:
        _check_written(await self.run(_writing(path, data)), path)

    async def read_file(self, path: FilePath, most_bytes: int = MAX_READ_BYTES) -> bytes:
        return bytes(await _awaited(self._line.ask(FileQuestion(os.fspath(path), most_bytes))))

    async def list_files(self) -> list[str]:
        return list(await _awaited(self._line.ask(FileQuestion(None))))

    async def finish(self) -> Trial:
        return self.trial

    async def close(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None: ...


async def _awaited(future: Future[Any]) -> Any:
    return await asyncio.wrap_future(future)


def _writing(path: FilePath, data: bytes | str) -> str:
    """As a cell, so that guardrails read the file, and a rerun has it."""
    name, content = os.fspath(path), well_formed(data).encode() if isinstance(data, str) else bytes(data)
    if not name:
        raise IsADirectoryError(errno.EISDIR, "it is not a regular file", name)
    if len(content) > MOST_WRITTEN_BYTES:
        most = format_size(MOST_WRITTEN_BYTES)
        raise OSError(
            errno.EFBIG, f"an agent writes at most {most}; give larger files in the `files` column", name
        )
    try:
        return Edit("create", name, content.decode()).cell
    except UnicodeDecodeError:
        return Edit("create", name, base64.b64encode(content).decode(), base64=True).cell


def _check_written(cell: Cell, path: FilePath) -> None:
    if cell.end != "ok":
        raise OSError(f"{os.fspath(path)} was not written: {cell.output.strip()}")
