"""A limited kernel that several notebook cells share, as a trial's cells do."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from IPython.display import display

from circle_kernel.errors import InputError
from circle_kernel.interpreter import Interpreter
from circle_kernel.jobs.execute import cells_as_trial
from circle_kernel.jobs.replay import Progress, Record, attend, follow, job_again
from circle_kernel.jobs.saving import Saver
from circle_kernel.kernel.client.setup import Confinement, Setup, choose_setup
from circle_kernel.notebook.errors import briefly
from circle_kernel.notebook.live import ProfileSource, Replay
from circle_kernel.notebook.runs import CellRun, current_run, listed, on_screen, shows_an_attempt
from circle_kernel.notebook.view import View, note_data
from circle_kernel.profiles import DEFAULT_PROFILE, load_profile
from circle_kernel.readers.attachments import Files, attach_all, content
from circle_kernel.records import Cell, Demand, Prompt, Reply, Step, Trial
from circle_kernel.trial import Job
from circle_kernel.units import format_size

_EVERY_RUN = "This verdict counts every cell that ran in this kernel, even if it has since been changed, in this order:"
_AFRESH = (
    "Some cells ran more than once, so the latest code of each runs afresh for this verdict, in this order:"
)
_START_OVER = "For a verdict on one run of each, run the cells again from the top. The kernel starts anew."
_LEFT_OUT = "It does not count these, which ran before the kernel was last closed:"


class _Finished(NamedTuple):
    record: Record
    words: str
    saved_in: Path | None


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
        self._finished: _Finished | None = None
        self._earlier: dict[str, CellRun] = {}  # on screen, but from a kernel that has been closed

    @briefly()
    def run(self, code: str) -> None:
        """Run one cell and show its output. An interrupt closes the kernel."""
        self._finished = None
        if self._open is None:
            self._open = _Open(choose_setup(self._profile, self._confinement), self._prompt)
        opened, view = self._open, View(lambda excerpt: excerpt.kind == "output")
        opened.progress.upcoming(code)
        opened.ran.append(current_run(Cell(code, "", "stopped", "KeyboardInterrupt")))
        self._attend(opened, view, lambda: opened.run(code))
        trial = opened.progress.trial
        assert trial.measurement is not None
        view.finish_briefly(trial, _cost(trial.measurement.cells[-1]))

    @briefly()
    def finish(self, save_files: str | Path | None = None) -> Replay:
        """Wait for work in the background, close the kernel, and show the plot, the verdict and what it counts.

        Until another cell runs, it gives the same result again.
        """
        if self._open is not None:
            return self._finish(self._open, save_files)
        if (finished := self._finished) is None:
            raise InputError("No cell has run in this kernel since it was last closed. Run its cells first.")
        View(lambda _: False).finish(finished.record.trial)
        _say(finished.words)
        if save_files and finished.saved_in:
            _say(f"Nothing more was saved. The kernel is gone, and its files are in {finished.saved_in}.")
        elif save_files:
            _say("Nothing was saved: the files went with the kernel. Run its cells again, and then this.")
        return Replay(finished.record, self._confinement, shown=True)

    def close(self) -> None:
        if self._open is not None:
            opened, self._open = self._open, None
            opened.interpreter.close()
            self._earlier |= {run.cell_id: run for run in opened.runs if run.cell_id}

    def _finish(self, opened: "_Open", save_files: str | Path | None) -> Replay:
        view, files = View(lambda _: False), self._prompt.files
        saver = Saver(save_files, files) if save_files else None
        self._attend(opened, view, lambda: opened.interpreter.finish(saver))
        shown = on_screen(runs := opened.runs)
        ids = {run.cell_id for run in runs}
        left_out = [run for cell_id, run in self._earlier.items() if cell_id not in ids]
        self.close()
        trial = replace(opened.interpreter.trial, id=self._prompt.id, prompt=self._prompt)
        words = _EVERY_RUN + listed(runs, shown) + f"\n{_START_OVER}" * (len(shown) < len(runs))
        # So that runs which are no longer on screen do not decide.
        replaced = len(shown) < len(runs) and not shows_an_attempt(runs, self._prompt.demand)
        if replaced and (fresh := self._run_afresh(shown, view)):
            trial, words = fresh, _AFRESH + listed(shown, shown)
        words += f"\n{_LEFT_OUT}{listed(left_out, left_out)}" * bool(left_out)
        view.finish(trial)
        _say(words)
        self._finished = _Finished(Record(trial, self._profile), words, saver.folder if saver else None)
        if saver:
            saver.report()
        return Replay(self._finished.record, self._confinement, shown=True)

    def _run_afresh(self, shown: list[CellRun], view: View) -> Trial | None:
        """None unless just the cells that fail on screen fail again: the order is only a guess."""
        record = Record(cells_as_trial((run.cell.code for run in shown), self._prompt), self._profile)
        with view.running():
            trial = follow(job_again(record, self._confinement), view.draw)
        pairs = zip(shown, trial.measurement.cells if trial.measurement else (), strict=False)
        return None if any(_differs(run, cell) for run, cell in pairs) else trial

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
        self.ran: list[CellRun] = []  # as each would stand if it were interrupted
        self._unplaced = list(prompt.files)

    @property
    def runs(self) -> list[CellRun]:
        """As measured by now. Work in the background can still change the last."""
        cells = measured.cells if (measured := self.interpreter.measurement) else ()
        return [
            *(replace(run, cell=cell) for run, cell in zip(self.ran, cells, strict=False)),
            *self.ran[len(cells) :],
        ]

    def run(self, code: str) -> None:
        while self._unplaced:
            file = self._unplaced.pop()
            self.interpreter.write_file(file.name, b"".join(content(file)))
        self.interpreter.run(code)


def _differs(run: CellRun, again: Cell) -> bool:
    """A limit that the fresh run meets is never passed over."""
    return not again.limit_met and bool(run.trouble) == (again.end == "ok")


def _say(words: str) -> None:
    display(note_data(words), raw=True)  # type: ignore[no-untyped-call]


def _cost(cell: Cell) -> str:
    memory = format_size(cell.memory_added_bytes)
    used = f"{cell.wall_s:.2f} s, {cell.cpu_s:.2f} s of CPU time, {memory} of memory added"
    return f"{used}; {cell.breach.evidence}." if cell.breach else f"{used}."
