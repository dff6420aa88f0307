"""A kernel for callers that bring one cell at a time, held to the same rules as a trial's."""

import threading
from collections.abc import Callable
from typing import TypeVar

from circle_kernel.errors import HarnessError
from circle_kernel.records import Cell, Demand, Measurement
from circle_kernel.trial.interpreter import Interpreter
from circle_kernel.trial.job import Events
from circle_kernel.trial.starvation import unstarved

T = TypeVar("T")


class Stepwise:
    """After starvation, the earlier cells run again in a fresh kernel."""

    def __init__(self, open_kernel: Callable[[bool], Interpreter]) -> None:
        self._open, self._lock = open_kernel, threading.Lock()
        self._kernel = open_kernel(False)
        self._cells: list[str] = []
        self._fault: HarnessError | None = None

    def run(self, code: str) -> Cell:
        cell = self._step(lambda kernel: kernel.run(code))
        self._cells.append(code)
        return cell

    def measure(self, demand: Demand | None) -> Measurement | None:
        if self._lock.locked():
            raise HarnessError("The sample was cut short while a cell ran, so it has no verdict.")
        self._step(lambda kernel: kernel.finish(demand))
        return self._kernel.measurement

    def close(self) -> None:
        with self._lock:
            self._kernel.close()

    def _step(self, action: Callable[[Interpreter], T]) -> T:
        def attempt(again: bool) -> T:
            if again:
                self._kernel.close()
                self._kernel = self._open(True)
                for code in self._cells:
                    self._kernel.run(code)
            result = action(self._kernel)
            self._kernel.rest()
            return result

        with self._lock:
            if self._fault:  # a caller that swallowed it must not get a verdict on half a trial
                raise self._fault
            try:
                return unstarved(attempt, Events())
            except HarnessError as error:
                self._fault = error
                self._kernel.close()
                raise
