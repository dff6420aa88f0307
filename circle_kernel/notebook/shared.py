"""A limited kernel that several notebook cells share, as a trial's cells do."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from circle_kernel.errors import InputError
from circle_kernel.interpreter import Interpreter
from circle_kernel.jobs.execute import cells_as_trial
from circle_kernel.jobs.replay import Progress, Record, attend, job_again
from circle_kernel.jobs.saving import Saver
from circle_kernel.kernel.client.setup import Confinement, Setup, choose_setup
from circle_kernel.notebook.errors import briefly
from circle_kernel.notebook.live import ProfileSource, Replay, play
from circle_kernel.notebook.view import View, note_data
from circle_kernel.profiles import DEFAULT_PROFILE, load_profile
from circle_kernel.readers.attachments import Files, attach_all, content
from circle_kernel.records import Cell, Demand, Prompt, Reply, Step, Trial
from circle_kernel.trial import Job
from circle_kernel.units import format_size


class Kernel:
    """It starts with its first cell, and is frozen between cells. After `finish` or `close` it starts anew."""

    @briefly()
    def __init__(
        self,
        profile: ProfileSource = DEFAULT_PROFILE,
        demand: Demand | None = None,
        confinement: Confinement = Confinement(),
        files: Files = (),
    ) -> None:
        self._profile, self._confinement = load_profile(profile), confinement
        self._prompt = Prompt("notebook", "", demand=demand, files=attach_all(files, self._profile))
        self._open: _Open | None = None

    @briefly()
    def run(self, code: str) -> None:
        """Run one cell and show its output. An interrupt closes the kernel."""
        if self._open is None:
            self._open = _Open(choose_setup(self._profile, self._confinement), self._prompt)
        opened, view = self._open, View(lambda excerpt: excerpt.kind == "output")
        opened.progress.upcoming(code)
        opened.ran.append((_notebook_cell(), code))
        self._attend(opened, view, lambda: opened.run(code))
        trial = opened.progress.trial
        assert trial.measurement is not None
        view.finish_briefly(trial, _cost(trial.measurement.cells[-1]))

    @briefly()
    def finish(self, save_files: str | Path | None = None) -> Replay:
        """Wait for work in the background, close the kernel, and show the plot and the verdict."""
        if (opened := self._open) is None:
            raise InputError("No cell has run in this kernel since it was last closed. Run its cells first.")
        view = View(lambda _: False)
        on_screen = list(dict(opened.ran).values())  # each notebook cell's last code, by when it first ran
        if len(on_screen) < len(opened.ran):
            self.close()
            _say(
                "Some cells have been run more than once, so the latest code of each runs afresh for this verdict."
            )
            record = Record(cells_as_trial(on_screen, self._prompt), self._profile)
            return play(record, job_again(record, self._confinement), self._confinement, view, save_files)
        saver = Saver(save_files, self._prompt.files) if save_files else None
        self._attend(opened, view, lambda: opened.interpreter.finish(saver))
        self.close()
        trial = replace(opened.interpreter.trial, id=self._prompt.id, prompt=self._prompt)
        view.finish(trial)
        starts = (code.strip().partition("\n")[0][:60] for code in on_screen)
        listed = "".join(f"\n{number}. {start}" for number, start in enumerate(starts, 1))
        _say(
            f"This verdict counts every cell that ran in this kernel, even if it has since been changed:{listed}"
        )
        if saver:
            saver.report()
        return Replay(Record(trial, self._profile), self._confinement, shown=True)

    def close(self) -> None:
        if self._open is not None:
            opened, self._open = self._open, None
            opened.interpreter.close()

    def _attend(self, opened: "_Open", view: View, work: Callable[[], object]) -> None:
        try:
            with view.running():
                attend(work, lambda: view.draw(opened.progress), opened.interpreter.cancel)
        except BaseException:
            self.close()
            raise


class _LastCell(Progress):
    """The whole timeline, with only the latest cell's text."""

    def upcoming(self, code: str) -> None:
        self._cells, self._replies = [], (Reply((Step(code=code),)),)


class _Open:
    def __init__(self, setup: Setup, prompt: Prompt) -> None:
        self.progress = _LastCell(Job(Trial(prompt.id, prompt, "none"), setup))
        self.interpreter = Interpreter(setup, demand=prompt.demand, events=self.progress)
        self.ran: list[tuple[object, str]] = []  # the notebook's id of each cell, and its code
        self._unplaced = list(prompt.files)

    def run(self, code: str) -> None:
        while self._unplaced:
            file = self._unplaced.pop()
            self.interpreter.write_file(file.name, b"".join(content(file)))
        self.interpreter.run(code)


def _notebook_cell() -> object:
    """Front ends send a cell's id. Without one, nothing shows that a cell is being run again."""
    shell: Any = get_ipython()
    info = getattr(shell and shell.displayhook.exec_result, "info", None)
    magic = info and info.raw_cell.lstrip().startswith(
        ("%%limited", "get_ipython().run_cell_magic('limited'")
    )
    return (magic and getattr(info, "cell_id", None)) or object()


def _say(words: str) -> None:
    display(note_data(words), raw=True)  # type: ignore[no-untyped-call]


def _cost(cell: Cell) -> str:
    memory = format_size(cell.memory_added_bytes)
    used = f"{cell.wall_s:.2f} s, {cell.cpu_s:.2f} s of CPU time, {memory} of memory added"
    return f"{used}; {cell.breach.evidence}." if cell.breach else f"{used}."
