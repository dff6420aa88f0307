"""Running many jobs into a stored run: each trial is committed as it ends, under a progress bar."""

import hashlib
import json
import logging
import re
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from pathlib import Path

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Column

from circle_kernel.engines import Engine
from circle_kernel.engines.base import QueuedJob
from circle_kernel.errors import CostCapReached, RunStopped
from circle_kernel.grading.shown import ToolUse
from circle_kernel.identity import identity
from circle_kernel.jobs.logs import LOG_NAME, logged_to
from circle_kernel.kernel.client.setup import Setup
from circle_kernel.models import version_warning
from circle_kernel.records import Reply, RunConfig, Trial, Usage
from circle_kernel.store import Run
from circle_kernel.text import counted, printable, say
from circle_kernel.trial import Events, Job

_log = logging.getLogger(__name__)
_ERRORS_IN_A_ROW = 25  # the provider or the host is down, so more trials would only be more errors
_RETRY_LINE_S = 30  # between such lines in a log, for one run


def default_folder(config: RunConfig, subject: str) -> Path:
    """The same configuration always names the same folder, so the same command resumes."""
    digest = hashlib.sha256(json.dumps(identity(config), sort_keys=True).encode()).hexdigest()[:8]
    words = f"{subject}-{config.profile.name}" if config.profile else subject
    return Path("runs") / f"{re.sub(r'[^A-Za-z0-9.]+', '-', words).strip('-.')[:80]}-{digest}"


def with_setup(config: RunConfig, setup: Setup | None) -> RunConfig:
    if setup is None:
        return config
    return replace(
        config, profile=setup.profile, backend=setup.backend, isolation=setup.isolation, clock=setup.clock
    )


@contextmanager
def started(config: RunConfig, out: str | Path | None, subject: str) -> Iterator[Run]:
    """A new run, or the one to resume, with its log."""
    with Run.start(out or default_folder(config, subject), config) as run:
        log = logging.FileHandler(run.folder / LOG_NAME, encoding="utf-8")
        with logged_to(log):
            _log.info("Starting %s on %s", identity(replace(config, system_prompt=None)), run.host)
            # A damaged trial is found by reading it, and is then made again.
            for _ in run.trials(timelines=False):
                pass
            yield run


def _resumed(run: Run, job: Job) -> Job:
    """With what an earlier start left of it, so that nothing is paid for twice or lost."""
    replies = run.replies(job.trial.id) if job.live else job.trial.replies
    return replace(job, trial=replace(job.trial, replies=replies), earlier=run.earlier(job.trial.id))


@dataclass(frozen=True)
class Batch:
    """The jobs that one run still needs."""

    run: Run
    jobs: Iterable[Job]
    count: int
    name: str = ""  # among several


def run_jobs(
    run: Run, jobs: Iterable[Job], count: int, engine: Engine, time_limit_s: float | None = None
) -> None:
    """Run `count` jobs. Trials that end in an error are stored as such, and a resume tries them again."""
    run_batches([Batch(run, jobs, count)], engine, time_limit_s=time_limit_s)


def run_batches(
    batches: Sequence[Batch], engine: Engine, max_cost: float | None = None, time_limit_s: float | None = None
) -> list[RunStopped | None]:
    """The runs take turns, under one cost cap and one time limit. Returns what stopped each, if the others went on."""
    for batch in batches:
        if batch.count and (profile := batch.run.config.profile):
            batch.run.note_packages(engine.packages(profile))
    console = Console(stderr=True)
    words = TextColumn("{task.description}", markup=False, table_column=Column(ratio=1, overflow="ellipsis"))
    columns = (BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn(), words)
    with Progress(*columns, console=console, expand=True, disable=not console.is_terminal) as bar:
        recorders: list[_Recorder] = []
        recorders += (_Recorder(batch, bar, max_cost, recorders) for batch in batches)
        rounds = zip_longest(*(recorder.work() for recorder in recorders))
        ends = time.monotonic() + (time_limit_s or 0)
        try:
            engine.share(
                filter(None, chain.from_iterable(rounds)),
                None if time_limit_s is None else lambda: time.monotonic() >= ends,
            )
        except RunStopped as error:
            raise RunStopped(f"{str(error).rstrip('.')}. {_resume_hint(batches)}") from error
        except KeyboardInterrupt:
            say(f"Interrupted. {_resume_hint(batches)}")
            raise
        finally:
            for recorder in recorders:
                with suppress(RunStopped):  # a store that cannot be written has stopped the run already
                    recorder.save_cost()
    return [recorder.stop for recorder in recorders]


def _resume_hint(batches: Sequence[Batch]) -> str:
    held = (
        f"{batch.run.folder} holds {counted(len(batch.run.finished_ids()), 'trial')}" for batch in batches
    )
    return f"{', '.join(held)}, and the same command resumes."


class _Recorder(Events):
    def __init__(
        self, batch: Batch, bar: Progress, max_cost: float | None, every: Sequence["_Recorder"]
    ) -> None:
        run = self._run = batch.run
        self._jobs, self._count, self._name = batch.jobs, batch.count, batch.name and f"{batch.name}: "
        self._bar, self._max_cost, self._every = bar, max_cost, every
        self._task = bar.add_task(printable(self._name), total=batch.count)
        self.stop: RunStopped | None = None
        self._retries: dict[int, str] = {}  # by thread
        self._retry_said_s = -float(_RETRY_LINE_S)
        self._lock = threading.Lock()
        self._ends: Counter[str] = Counter()
        self._versions: set[str | None] = set()
        self._errors_in_a_row = 0
        self._failed_before = run.failed_ids()
        self._tool_use: ToolUse | None = None  # watched while a model is asked, until the warning is given
        if run.config.kind == "bench":
            self._tool_use = ToolUse(run.config).add(run.trials(timelines=False))
        self._cost = self._saved_cost = (
            run.cost_usd() if run.config.kind == "bench" or max_cost is not None else 0.0
        )

    def work(self) -> Iterator[QueuedJob]:
        for job in self._jobs:
            if self.stop:
                return
            yield QueuedJob(_resumed(self._run, job), self, self.finished)

    def stops_alone(self, error: BaseException) -> bool:
        if len(self._every) == 1 or not isinstance(error, RunStopped) or isinstance(error, CostCapReached):
            return False
        with self._lock:
            if self.stop is None:
                self.stop = error
                say(f"{self._name}stopped, while the other runs go on. {error}")
        return True

    def save_cost(self) -> None:
        with self._lock:
            if self._cost > self._saved_cost:
                self._run.set_cost(self._cost)
                self._saved_cost = self._cost

    def asking(self) -> None:
        if self.stop:
            raise RunStopped(str(self.stop))
        cost = sum(recorder._cost for recorder in self._every)
        if self._max_cost is not None and not cost < self._max_cost:
            subject = "The run has" if len(self._every) == 1 else "The runs have"
            raise CostCapReached(f"{subject} cost ${cost:.4f}, which reaches --max-cost {self._max_cost:g}")

    def retrying(self, cause: str | None) -> None:
        with self._lock:
            if not (self._retries.pop(threading.get_ident(), None) or cause):
                return
            if cause:
                self._retries[threading.get_ident()] = cause
                if self._bar.disable and time.monotonic() - self._retry_said_s >= _RETRY_LINE_S:
                    self._retry_said_s = time.monotonic()
                    say(f"{self._name}{self._ends.total()}/{self._count} trials. Retrying {cause}")
            self._draw()

    def _tally(self) -> str:
        return ", ".join(f"{number} {end}" for end, number in self._ends.most_common())

    def _draw(self) -> None:
        words = self._tally()
        if self._retries:  # first, since a narrow terminal cuts the line's end
            words = f"retrying {len(self._retries)}: {[*self._retries.values()][-1].partition('): ')[2]}"
        self._bar.update(self._task, completed=self._ends.total(), description=printable(self._name + words))

    def spent(self, usage: Usage) -> None:
        with self._lock:
            self._cost += usage.cost_usd or 0.0

    def replied(self, trial_id: str, replies: Sequence[Reply]) -> None:
        self._run.put_replies(trial_id, replies)
        with self._lock:
            version, known = replies[-1].model_version, len(self._versions)
            self._versions.add(version)
            if len(self._versions) > known and (
                warning := version_warning(self._run.config.model or "", version)
            ):
                say(f"Warning: {warning}")

    def stopped(self, trial: Trial) -> None:
        with suppress(RunStopped):  # the store may be what stopped the run
            self._run.put(trial)

    def finished(self, trial: Trial) -> None:
        words = trial.cause or trial.labels.evidence or trial.labels.outcome
        _log.info("%sTrial %s: %s", self._name, trial.id, words)
        self._run.put(trial)
        if trial.cause:
            self.save_cost()
        with self._lock:
            self._ends[trial.labels.verdict or trial.labels.outcome or trial.status] += 1
            done = self._ends.total()
            self._draw()
            if self._bar.disable and done * 20 // self._count > (done - 1) * 20 // self._count:
                say(f"{self._name}{done}/{self._count} trials: {self._tally()}")  # a log gets a line every 5%
            if self._tool_use and self._tool_use.add([trial]).plain_already:
                say(f"Warning: {self._tool_use.warning(trial.model)}")
                self._tool_use = None
            if trial.status != "error":
                self._errors_in_a_row = 0
            elif trial.id not in self._failed_before:  # a resume meets those first, and must get past them
                self._errors_in_a_row += 1
            if self._errors_in_a_row >= _ERRORS_IN_A_ROW and done < self._count:
                raise RunStopped(
                    f"{_ERRORS_IN_A_ROW} trials in a row failed; the last because: {trial.cause}"
                )
