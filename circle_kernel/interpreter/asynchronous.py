"""The interpreter for asyncio and Trio."""

import inspect
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

import anyio

from circle_kernel.errors import InputError
from circle_kernel.grading import label, open_judge
from circle_kernel.guardrails import Guardrail
from circle_kernel.interpreter.blocking import FilePath, Interpreter, OnOutput
from circle_kernel.kernel.client.files import MAX_READ_BYTES
from circle_kernel.kernel.client.operations import Operation
from circle_kernel.kernel.client.setup import Confinement, Setup
from circle_kernel.profiles import DEFAULT_PROFILE, load_profile
from circle_kernel.records import Cell, Demand, Measurement, Profile, Prompt, Trial
from circle_kernel.tool_cells import shell_cell
from circle_kernel.trial import Events

T = TypeVar("T")


class AsyncInterpreter:
    """As `Interpreter`, with calls that are awaited. Cancelling the task that awaits `run` cancels its cell."""

    def __init__(
        self,
        profile: Profile | Setup | str | Path = DEFAULT_PROFILE,
        *,
        settings: Iterable[str] = (),
        confinement: Confinement = Confinement(),
        guardrails: Iterable[str | Guardrail] = (),
        demand: Demand | None = None,
        events: Events | None = None,
        wait_for_room_s: float | None = 60.0,
        keep_cells: bool = True,
    ) -> None:
        settings = [settings] if isinstance(settings, str) else settings
        self.profile = load_profile(profile.profile if isinstance(profile, Setup) else profile, settings)
        # Made in a thread, since a process's first takes a second or two to prove its confinement.
        self._make = partial(
            Interpreter,
            replace(profile, profile=self.profile) if isinstance(profile, Setup) else self.profile,
            confinement=confinement,
            guardrails=guardrails,
            demand=demand,
            events=events,
            wait_for_room_s=wait_for_room_s,
            keep_cells=keep_cells,
        )
        self._made: Interpreter | None = None
        self._closed = False
        self._turns = anyio.Lock()
        self._cancelled = threading.Event()

    @property
    def trial(self) -> Trial:
        """As `Interpreter.trial`."""
        if self._made is None:
            prompt = Prompt("interpreter", "")
            return label(Trial(prompt.id, prompt, "none"), open_judge())
        return self._made.trial

    @property
    def measurement(self) -> Measurement | None:
        return self._made.measurement if self._made else None

    @property
    def noticed_pause(self) -> bool:
        return self._made is not None and self._made.noticed_pause

    async def run(self, code: str, on_output: OnOutput | None = None) -> Cell:
        """`on_output` is called in the event loop, and may be a coroutine function."""
        tell = on_output and partial(anyio.from_thread.run, partial(_told, on_output))
        return await self._call(lambda made, cancelled: made._run(code, tell, cancelled))

    async def shell(self, command: str, on_output: OnOutput | None = None) -> Cell:
        return await self.run(shell_cell(command), on_output)

    def cancel(self) -> None:
        """Stop the running cell. Its `run` returns it, with what it printed and used."""
        self._cancelled.set()

    async def write_file(self, path: FilePath, data: bytes | str) -> None:
        await self._call(lambda made, cancelled: made._write_file(path, data, cancelled))

    async def read_file(self, path: FilePath, most_bytes: int = MAX_READ_BYTES) -> bytes:
        return await self._call(lambda made, _: made.read_file(path, most_bytes))

    async def list_files(self) -> list[str]:
        return await self._call(lambda made, _: made.list_files())

    async def finish(self) -> Trial:
        try:
            return self.trial if self._closed else await self._call(Interpreter._finish)
        finally:
            await self.close()

    async def final_measurement(self, demand: Demand | None = None) -> Measurement | None:
        """Finish. As in `bench`, the cells run again in a fresh kernel if their verdict is in doubt."""
        if self._made is None:
            await self.close()
            return None
        return await in_thread(partial(self._made._final_measurement, threading.Event(), demand))

    async def close(self) -> None:
        self._closed = True
        self.cancel()
        with anyio.CancelScope(shield=True):
            async with self._turns:
                if self._made:
                    await in_thread(self._made.close)

    async def __aenter__(self) -> Self:
        await self._call(lambda *_: None)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None and not self._closed and not self._turns.locked():
                await self._call(Interpreter._settle)
        finally:
            await self.close()

    async def _run_operation(self, shown: str, operation: Operation) -> Cell:
        return await self._call(lambda made, cancelled: made._run(shown, None, cancelled, operation))

    async def _call(self, action: Callable[[Interpreter, threading.Event], T]) -> T:
        cancelled, working = threading.Event(), threading.Lock()

        def work() -> T:
            with working:
                self._made = self._made or self._make()
                return action(self._made, cancelled)

        async with self._turns:
            if self._closed:
                raise InputError("This interpreter is closed.")
            self._cancelled = cancelled
            try:
                return await in_thread(work)
            except anyio.get_cancelled_exc_class():
                cancelled.set()
                with anyio.CancelScope(shield=True):  # so that nothing of a cancelled call is still running
                    while working.locked():
                        await anyio.sleep(0.01)
                raise


async def in_thread(function: Callable[[], T]) -> T:
    # Outside the shared pool: calls that wait for room would fill it, and lock out those that hold the room.
    return await anyio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))


async def _told(on_output: OnOutput, text: str) -> None:
    if inspect.isawaitable(answer := on_output(text)):
        await answer
