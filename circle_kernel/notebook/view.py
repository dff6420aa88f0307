"""The three outputs of a notebook cell that show a trial, redrawn in place while it runs."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from IPython.display import DisplayHandle

from circle_kernel.jobs.replay import Progress, conclusion
from circle_kernel.notebook import markup
from circle_kernel.notebook.plot import plot
from circle_kernel.records import Trial
from circle_kernel.report.transcript import Excerpt, excerpts
from circle_kernel.text import printable

_PROMISE = re.compile(r" Files are kept\. The next cell runs in a fresh kernel\.$")
_PLOT_GAP_S, _PLOT_SHARE = 0.4, 0.2  # drawing must not take the core from the code that it measures


class View:
    def __init__(self, shows: Callable[[Excerpt], bool] = lambda _: True) -> None:
        self._shows = shows
        self._outputs: list[tuple[Any, dict[str, Any]]] = []
        self._next_plot = time.monotonic() + _PLOT_GAP_S
        self._plot: tuple[dict[str, Any], dict[str, Any]] = {}, {}

    def draw(self, progress: Progress) -> None:
        trial, started = progress.trial, time.monotonic()
        if started >= self._next_plot:
            self._plot = plot(trial.measurement, until_s=2.0)
            self._next_plot = started + max(_PLOT_GAP_S, min(2, (time.monotonic() - started) / _PLOT_SHARE))
        self._show(trial, note_data(f"{progress.activity}…"))

    def finish(self, trial: Trial, closed: bool = False) -> None:
        """`closed` says that the kernel has just gone, whatever its last cell was promised."""
        if closed and (measured := trial.measurement) and measured.cells:
            last = replace(measured.cells[-1], output=_PROMISE.sub("", measured.cells[-1].output))
            trial = replace(trial, measurement=replace(measured, cells=(*measured.cells[:-1], last)))
        self._plot = plot(trial.measurement)
        self._show(trial, verdict_data(trial))

    def finish_briefly(self, trial: Trial, words: str) -> None:
        self._plot = {}, {}
        self._show(trial, note_data(words))

    @contextmanager
    def running(self) -> Iterator[None]:
        """So that a view which was cut short does not go on saying that it runs."""
        try:
            yield
        except BaseException:
            self._put(
                len(self._outputs) and 2, note_data("Stopped. The limited kernel and its files are gone.")
            )
            raise

    def _show(self, trial: Trial, ending: dict[str, Any]) -> None:
        self._put(0, transcript_data([excerpt for excerpt in excerpts(trial) if self._shows(excerpt)]))
        self._put(1, *self._plot)
        self._put(2, ending)

    def _put(self, place: int, data: dict[str, Any], metadata: dict[str, Any] | None = None) -> None:
        data = data or {"text/html": "", "text/plain": ""}
        if place >= len(self._outputs):
            handle: Any = DisplayHandle()  # type: ignore[no-untyped-call]
            handle.display(data, raw=True, metadata=metadata)
            self._outputs.append((handle, data))
        elif data != (shown := self._outputs[place])[1]:
            shown[0].update(data, raw=True, metadata=metadata)
            self._outputs[place] = shown[0], data


def transcript_data(shown: list[Excerpt]) -> dict[str, Any]:
    plain = "\n".join(f"{excerpt.title}:\n{printable(excerpt.text)}" for excerpt in shown)
    return {"text/html": markup.transcript(shown), "text/plain": plain}


def verdict_data(trial: Trial) -> dict[str, Any]:
    return {"text/html": markup.verdict(trial), "text/plain": printable(": ".join(conclusion(trial)))}


def note_data(words: str) -> dict[str, Any]:
    return {"text/html": markup.note(words), "text/plain": printable(words)}
