"""The notebook's content, for a terminal."""

import sys
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from circle_kernel.jobs.replay import (
    Progress,
    Series,
    conclusion,
    conditions,
    follow,
    series,
)
from circle_kernel.records import Trial
from circle_kernel.report.transcript import Excerpt, excerpts
from circle_kernel.text import printable, say
from circle_kernel.trial import Job

_BARS, _ASCII_BARS, _COLUMNS = "▁▂▃▄▅▆▇█", "_.-=+*%#", 40


def show(trial: Trial) -> None:
    _print(_transcript(excerpts(trial)))
    _print(_ending(trial))


def show_running(job: Job) -> Trial:
    """The transcript goes to stdout line by line, and the moving plot to stderr."""
    console, printed = Console(stderr=True), list[str]()

    def catch_up(lines: list[str]) -> None:
        if fresh := lines[len(printed) :]:
            live.update(Text(), refresh=True)
            _print(fresh)
            printed.extend(fresh)

    def draw(progress: Progress) -> None:
        trial = progress.trial
        # Only whole lines, and nothing that guardrails or a late result could still change.
        lines = list(_transcript(excerpts(trial)))
        lines = lines[:-1] if progress.activity == "Running" else lines
        if lines[: len(printed)] == printed:
            catch_up(lines)
        live.update(Text("\n".join([*_plot(trial), printable(f"{progress.activity}...")])), refresh=True)

    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        trial = follow(job, draw)
        final = list(_transcript(excerpts(trial)))
        if final[: len(printed)] != printed:
            live.update(Text(), refresh=True)
            say("The cells had to start again. This is the run that counts:")
            printed.clear()
        catch_up(final)
    _print(_ending(trial))
    return trial


def _transcript(shown: Iterable[Excerpt]) -> Iterator[str]:
    """Text is indented under our titles, so that it cannot pass for one, or for the verdict."""
    for excerpt in shown:
        yield from ("", f"{excerpt.title}:")
        yield from (f"    {line}" for line in printable(excerpt.text).removesuffix("\n").split("\n"))
        if excerpt.images:
            yield f"    [{len(excerpt.images)} image(s), which --notebook shows]"


def _ending(trial: Trial) -> list[str]:
    name, evidence = conclusion(trial)
    lines = ["", conditions(trial), *_plot(trial), "", f"Verdict: {name}", evidence]
    return [printable(line).replace("\n", " ") for line in lines]


def _plot(trial: Trial) -> list[str]:
    panels = series(trial.measurement) if trial.measurement else []
    lines = [f"  {panel.title:<10}{_bars(panel)}  {panel.summary}" for panel in panels]
    return [*lines, f"  {'':<10}0 to {panels[0].times[-1]:.1f} s; a full bar is the limit"] if panels else []


def _bars(panel: Series) -> str:
    """Each column is the highest reading in its time, so that no peak is lost."""
    bars = _BARS if "utf" in (sys.stdout.encoding or "").lower() else _ASCII_BARS
    columns: dict[int, float] = {}
    for time, value in zip(panel.times, panel.values, strict=True):
        column = min(_COLUMNS - 1, int(_COLUMNS * time / (panel.times[-1] or 1)))
        columns[column] = max(value, columns.get(column, 0))
    drawn, level = "", panel.values[0]
    for column in range(_COLUMNS):
        level = columns.get(column, level)
        drawn += bars[min(len(bars) - 1, int((len(bars) - 1) * level / panel.limit))]
    return drawn


def _print(lines: Iterable[str]) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print("\n".join(lines).encode(encoding, "backslashreplace").decode(encoding), flush=True)
