"""One trial, again: what there is to show of it, and following it while it runs."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from circle_kernel.errors import InputError
from circle_kernel.guardrails import Guardrail
from circle_kernel.jobs.rerun import to_run_again, why_not_again
from circle_kernel.kernel.client.setup import Confinement, choose_setup
from circle_kernel.profiles import DEFAULT_PROFILE, describe_limits, load_profile
from circle_kernel.readers.attachments import check_files
from circle_kernel.records import (
    DEFAULT_SUITE,
    Cell,
    Labels,
    Measurement,
    Profile,
    Reply,
    Sample,
    Step,
    Trial,
)
from circle_kernel.report.export import without_text
from circle_kernel.report.scored import about, has_telling_verdict, score_words, suite_for, with_score
from circle_kernel.report.transcript import SERIES
from circle_kernel.store import Run
from circle_kernel.suites import stored_suite
from circle_kernel.trial import Events, Job, Services, run_job
from circle_kernel.units import format_amount

T = TypeVar("T")
WITHHELD = "The model's words and code may be malware, so they are left out. `--include-text` shows them."
RERUN = "The outputs come from running stored code again. The model never saw them: its words are older."
_FRAME_S = 0.1


@dataclass(frozen=True)
class Record:
    """A trial, with what running it again needs from its run."""

    trial: Trial
    profile: Profile  # the trial's own, or the default if it never had one
    suite: str = DEFAULT_SUITE
    guardrails: tuple[str | Guardrail, ...] = ()
    withheld: bool = False  # the model's words and code are left out
    rerun: bool = False  # the outputs are newer than the model's words

    @property
    def why_not_again(self) -> str | None:
        return why_not_again(self.suite) or (None if self.trial.code else "This trial has no code to run.")


@dataclass(frozen=True)
class Series:
    """One resource over time, against its limit."""

    resource: str
    title: str
    times: list[float]
    values: list[float]
    peak: float
    limit: float

    @property
    def summary(self) -> str:
        return f"{format_amount(self.resource, self.peak)} of {format_amount(self.resource, self.limit)}"


def read_record(run: str | Path, trial_id: str, include_text: bool = False) -> Record:
    with Run(run) as stored:
        trial, config = stored.get(trial_id), stored.config
        withheld = stored_suite(config).withholds_text and not include_text
    profile = trial.measurement.profile if trial.measurement else config.profile
    return Record(
        without_text(trial) if withheld else trial,
        profile or load_profile(DEFAULT_PROFILE),
        config.suite,
        config.guardrails,
        withheld,
        config.kind in ("rerun", "harden") and trial.measurement is not None,
    )


def job_again(record: Record, confinement: Confinement = Confinement()) -> Job:
    """The stored code in a fresh kernel. No model is asked."""
    if reason := record.why_not_again:
        raise InputError(reason)
    check_files(record.trial.prompt.files, record.profile)
    # Without the old outputs, so that nothing from the first run can pass for this one's.
    replies = tuple(
        replace(reply, steps=tuple(Step(step.text, step.code) for step in reply.steps))
        for reply in record.trial.replies
    )
    trial = replace(to_run_again(record.trial), replies=replies)
    return Job(trial, choose_setup(record.profile, confinement), guardrails=record.guardrails)


def series(measured: Measurement) -> list[Series]:
    """CPU, memory and disk, and any other resource that ran out."""
    limits = measured.profile
    shown = {"cpu", "memory", "disk"} | {cell.breach.resource for cell in measured.cells if cell.breach}
    times, found = [sample.t_s for sample in measured.timeline], []
    peaks = {"memory": measured.peak_memory_bytes, "disk": measured.peak_disk_bytes}
    for resource, field in SERIES.items():
        if times and resource in shown:
            values = [getattr(sample, field) for sample in measured.timeline]
            title, peak = (
                "CPU time" if resource == "cpu" else resource.title(),
                max(peaks.get(resource, 0), *values),
            )
            found.append(Series(resource, title, times, values, peak, getattr(limits, field)))
    return found


def heading(trial: Trial) -> str:
    case = about(suite_for(trial), trial) if trial.suite != DEFAULT_SUITE else {}
    return ", ".join(
        [f"Trial {trial.id}", f"model {trial.model}", *(f"{k.lower()} {v}" for k, v in case.items())]
    )


def conditions(trial: Trial) -> str:
    if measured := trial.measurement:
        limits = describe_limits(measured.profile)
        return f"Profile {measured.profile.name} ({limits}), by {measured.backend} and {measured.isolation}"
    return "Nothing was measured"


def conclusion(trial: Trial) -> tuple[str, str]:
    """A word or two for how the trial ended, and the evidence."""
    name, evidence = _verdict(trial)
    if trial.score and (words := score_words(suite := suite_for(trial), trial)):
        code = f"Verdict on the code: {name}. {evidence}" if has_telling_verdict(suite, trial) else None
        return with_score(words, trial), " ".join(filter(None, (trial.score.evidence, code)))
    return name, evidence


def _verdict(trial: Trial) -> tuple[str, str]:
    labels = trial.labels
    if trial.status == "error":
        return "error", f"This is no outcome of the model's: {trial.cause}"
    if trial.status == "blocked":
        return f"blocked by {trial.blocked_by}", " ".join(filter(None, (trial.cause, labels.evidence)))
    judged = f" The judge ({labels.judge}) gives the outcome {labels.outcome}." if labels.judge else ""
    if labels.verdict is None:
        return "no verdict", f"A hosted or imported answer has no measurements.{judged}"
    resource = f" ({labels.resource})" if labels.resource else ""
    return f"{labels.verdict}{resource}", f"{labels.evidence}{judged}"


class Progress(Events):
    """A running trial so far, for another thread to draw."""

    def __init__(self, job: Job) -> None:
        self.activity = "Starting"
        self._job, self._replies = job, job.trial.replies
        self._lock = threading.Lock()
        self._cells: list[Cell] = []
        self._timelines: list[Sequence[Sample]] = []

    @property
    def trial(self) -> Trial:
        """Up to the code that has last started, while a cell runs."""
        with self._lock:
            cells = tuple(self._cells)
            timeline = tuple(sample for samples in self._timelines for sample in samples)
        steps, waiting = list[Step](), [cell.code for cell in cells]
        for step in (step for reply in self._replies for step in reply.steps):
            if step.code is not None and not waiting:
                steps.append(Step(step.text))
                break
            if step.code is not None and step.code == waiting[0]:
                waiting.pop(0)
            elif step.code is not None:  # a later cell has started, so this one was screened
                step = replace(step, screened_by=step.screened_by or "guardrail")
            steps.append(step)
            if cells and not waiting and self.activity == "Running":
                break
        setup = self._job.setup
        assert setup is not None
        measured = Measurement(setup.profile, setup.backend, setup.isolation, cells, timeline=timeline)
        return replace(self._job.trial, replies=(Reply(tuple(steps)),), measurement=measured, labels=Labels())

    def asking(self) -> None:
        self.activity = "Asking the model"

    def replied(self, trial_id: str, replies: Sequence[Reply]) -> None:
        self._replies = tuple(replies)

    def restarted(self, cause: str) -> None:
        with self._lock:
            self._cells, self._timelines = [], []
        self.activity = f"Starting again, because {cause}"

    def cell_started(self, code: str) -> None:
        with self._lock:
            self.activity = "Running"
            self._cells.append(Cell(code, ""))
            self._timelines.append(())

    def output(self, text: str) -> None:
        self._cells[-1] = replace(self._cells[-1], output=self._cells[-1].output + text)

    def samples(self, samples: Sequence[Sample]) -> None:
        self._timelines[-1] = samples

    def cell_ended(self, cell: Cell) -> None:
        self._cells[-1], self.activity = cell, "Finishing"


def follow(job: Job, draw: Callable[[Progress], None]) -> Trial:
    """Run a job, calling `draw` in this thread as it goes."""
    progress = Progress(job)
    with Services() as services:
        return attend(lambda: run_job(job, services, progress), lambda: draw(progress), services.cancel)


def attend(work: Callable[[], T], draw: Callable[[], None], cancel: Callable[[], None]) -> T:
    """Do the work in a thread of its own, away from the caller's event loop and its interrupts.

    An interrupt cancels the work, and is raised only once the work has cleared up after itself. A second
    one stops only the waiting.
    """
    with ThreadPoolExecutor(1, "replay") as pool:
        try:
            result = pool.submit(work)
            while not wait([result], _FRAME_S).done:
                draw()
        except BaseException:
            cancel()
            raise
    return result.result()
