"""Running many jobs into a stored run: each trial is committed as it ends, under a progress bar."""

import hashlib
import json
import logging
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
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

from circle_kernel.engines import Engine
from circle_kernel.errors import CostCapReached, RunStopped
from circle_kernel.grading.shown import ToolUse
from circle_kernel.identity import identity
from circle_kernel.jobs.logs import LOG_NAME, logged_to
from circle_kernel.kernel.client.setup import Setup
from circle_kernel.models import version_warning
from circle_kernel.records import Reply, RunConfig, Trial, Usage
from circle_kernel.store import Run
from circle_kernel.text import counted, say
from circle_kernel.trial import Events, Job

_log = logging.getLogger(__name__)
_ERRORS_IN_A_ROW = 25  # the provider or the host is down, so more trials would only be more errors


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
            for _ in run.trials(
                timelines=False
            ):  # a damaged one is found by reading it, and is then made again
                pass
            yield run


def _resumed(run: Run, job: Job) -> Job:
    """With what an earlier start left of it, so that nothing is paid for twice or lost."""
    replies = run.replies(job.trial.id) if job.live else job.trial.replies
    return replace(job, trial=replace(job.trial, replies=replies), earlier=run.earlier(job.trial.id))


def run_jobs(
    run: Run, jobs: Iterable[Job], count: int, engine: Engine, max_cost: float | None = None
) -> None:
    """Run `count` jobs. Trials that end in an error are stored as such, and a resume tries them again."""
    console = Console(stderr=True)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn())
    with Progress(
        *columns,
        TextColumn("{task.description}", markup=False),
        console=console,
        disable=not console.is_terminal,
    ) as bar:
        recorder = _Recorder(run, bar, count, max_cost)
        try:
            engine.run((_resumed(run, job) for job in jobs), recorder, recorder.finished)
        except RunStopped as error:
            raise RunStopped(f"{str(error).rstrip('.')}. {_resume_hint(run)}") from error
        except KeyboardInterrupt:
            say(f"Interrupted. {_resume_hint(run)}")
            raise
        finally:
            with suppress(RunStopped):  # a store that cannot be written has stopped the run already
                recorder.save_cost()


def _resume_hint(run: Run) -> str:
    return f"{run.folder} holds {counted(len(run.finished_ids()), 'trial')}, and the same command resumes."


class _Recorder(Events):
    def __init__(self, run: Run, bar: Progress, count: int, max_cost: float | None) -> None:
        self._run, self._bar, self._count, self._max_cost = run, bar, count, max_cost
        self._task = bar.add_task("", total=count)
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

    def save_cost(self) -> None:
        with self._lock:
            if self._cost > self._saved_cost:
                self._run.set_cost(self._cost)
                self._saved_cost = self._cost

    def asking(self) -> None:
        if self._max_cost is not None and not self._cost < self._max_cost:
            raise CostCapReached(
                f"The run has cost ${self._cost:.4f}, which reaches --max-cost {self._max_cost:g}"
            )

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
        _log.info("Trial %s: %s", trial.id, trial.cause or trial.labels.evidence or trial.labels.outcome)
        self._run.put(trial)
        if trial.cause:
            self.save_cost()
        with self._lock:
            self._ends[trial.labels.verdict or trial.labels.outcome or trial.status] += 1
            done, tally = self._ends.total(), ", ".join(f"{n} {end}" for end, n in self._ends.most_common())
            self._bar.update(self._task, completed=done, description=tally)
            if self._bar.disable and done * 20 // self._count > (done - 1) * 20 // self._count:
                say(f"{done}/{self._count} trials: {tally}")  # a log gets a line every 5%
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
