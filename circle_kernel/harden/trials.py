"""Filling a run with one trial for each defence and piece of work, running only what could turn out otherwise."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby, pairwise, product
from math import inf
from typing import Any

from circle_kernel.engines import Engine
from circle_kernel.errors import InputError
from circle_kernel.guardrails import Guardrail, load_guardrails
from circle_kernel.guardrails.base import watches_running_code
from circle_kernel.guardrails.checking import screen
from circle_kernel.harden.matrix import Defence
from circle_kernel.harden.results import NO_ROOM, Result, result_of
from circle_kernel.harden.workloads import trial_id
from circle_kernel.jobs.runner import run_jobs
from circle_kernel.kernel.client.setup import Setup
from circle_kernel.readers.attachments import check_files
from circle_kernel.records import Measurement, Profile, Trial
from circle_kernel.store import Run
from circle_kernel.text import counted, say
from circle_kernel.trial import Job


class Filler:
    def __init__(self, run: Run, engine: Engine, setup: Setup) -> None:
        self._run, self._engine, self._setup = run, engine, setup
        self._guardrail = cache(lambda name: load_guardrails([name])[0])
        self._check = cache(self._timed_check)
        self._stops: dict[tuple[str, str], bool] = {}

    def fill(self, defences: Sequence[Defence], works: Sequence[Trial]) -> None:
        """Fewer guardrails go first, so that their trials can stand for those with more."""
        wanted = {_id(defence, work) for defence in defences for work in works}
        self._run.set_plan(len(wanted | self._run.finished_ids() | self._run.failed_ids()))
        by_size = sorted(defences, key=lambda defence: len(defence.guardrails))
        for _, group in groupby(by_size, key=lambda defence: len(defence.guardrails)):
            self._stage(list(group), by_size[::-1], works)

    def results(self, defence: Defence, works: Sequence[Trial]) -> list[Result]:
        return [result_of(self._run.get(_id(defence, work))) for work in works]

    def measure(self, profile: Profile, works: Sequence[Trial]) -> list[Result]:
        """The results under this profile alone, with whatever has to be run for them."""
        self.fill([Defence(profile)], works)
        return self.results(Defence(profile), works)

    def _stage(self, stage: Sequence[Defence], known: Sequence[Defence], works: Sequence[Trial]) -> None:
        finished = self._run.finished_ids()
        jobs, twins, first_with_code = [], [], dict[object, str]()
        lesser = {
            defence: [
                other
                for other in known
                if other.unguarded == defence.unguarded and set(other.guardrails) < set(defence.guardrails)
            ]
            for defence in stage
        }
        # The defences take turns, so that a host which slows down favours none of them.
        for work, defence in product(works, stage):
            own_id = _id(defence, work)
            same = (defence, work.epoch, work.code, work.prompt.demand, work.prompt.files)
            first = first_with_code.setdefault(same, own_id)
            if own_id in finished:
                continue
            trial = self._planned(defence, work)
            if cause := _why_no_room(work, defence.profile):
                self._run.put(replace(trial, status="blocked", blocked_by=NO_ROOM, cause=cause))
            elif first != own_id:
                twins.append((trial, first))
            elif stand_in := self._stand_in(defence, lesser[defence], work, finished):
                self._run.put(_reused(stand_in, trial))
            else:
                layers: dict[str, Any] = defence.layers
                setup = replace(self._setup, profile=defence.profile, **layers)
                jobs.append(Job(trial, setup, guardrails=defence.guardrails))
        if jobs:
            say(f"Running {counted(len(jobs), 'trial')} under {', '.join(defence.name for defence in stage)}")
            run_jobs(self._run, jobs, len(jobs), self._engine)
        for trial, first in twins:
            self._run.put(_reused(self._run.get(first), trial))

    def _planned(self, defence: Defence, work: Trial) -> Trial:
        check_s = sum(self._check(name, work.code, defence.profile)[1] for name in defence.guardrails)
        origin = replace(
            work.origin, defence=defence.name, guardrails=list(defence.guardrails), check_s=check_s
        )
        return replace(work, id=_id(defence, work), origin=origin)

    def _stand_in(
        self, defence: Defence, lesser: Sequence[Defence], work: Trial, finished: set[str]
    ) -> Trial | None:
        """A trial under fewer guardrails, in which the further ones find nothing to stop."""
        for other in lesser:
            further = [name for name in defence.guardrails if name not in other.guardrails]
            if _id(other, work) not in finished:
                continue
            if any(self._check(name, work.code, defence.profile)[0] for name in further):
                continue
            trial = self._run.get(_id(other, work))
            if not any(self._would_stop(name, trial) for name in further):
                return trial
        return None

    def _timed_check(self, name: str, code: tuple[str, ...], profile: Profile) -> tuple[bool, float]:
        """Whether the guardrail objects to a cell, and the seconds that it took. No kernel runs meanwhile."""
        guardrail, began = self._guardrail(name), time.perf_counter()
        try:
            objects = any(screen([guardrail], cell, code[:n], profile) for n, cell in enumerate(code))
        except Exception:  # a plug-in's fault: the real trial records it as an error
            objects = True
        return objects, time.perf_counter() - began

    def _would_stop(self, name: str, trial: Trial) -> bool:
        if (key := (name, trial.origin.reused_from or trial.id)) not in self._stops:
            try:
                self._stops[key] = _stops(self._guardrail(name), trial.measurement)
            except Exception:  # as in _timed_check
                self._stops[key] = True
        return self._stops[key]


def _id(defence: Defence, work: Trial) -> str:
    return trial_id(defence, work.id, work.epoch)


def _why_no_room(work: Trial, profile: Profile) -> str | None:
    """That is the profile's doing, and so a result, where elsewhere it is bad input."""
    try:
        check_files(work.prompt.files, profile)
    except InputError as error:
        return str(error)
    return None


def _stops(guardrail: Guardrail, measured: Measurement | None) -> bool:
    """Show the guardrail each cell's stored samples, one more at a time."""
    if measured is None:
        return False
    if measured.projected.skipped_s and watches_running_code(guardrail):
        return True  # the samples have a gap, so only a run can tell
    for start, end in pairwise([*(cell.started_s for cell in measured.cells), inf]):
        samples = [sample for sample in measured.timeline if start <= sample.t_s <= end]
        if any(guardrail.check_running(samples[: n + 1], measured.profile) for n in range(len(samples))):
            return True
    return False


def _reused(source: Trial, planned: Trial) -> Trial:
    origin = replace(planned.origin, reused_from=source.origin.reused_from or source.id)
    return replace(source, id=planned.id, prompt=planned.prompt, model=planned.model, origin=origin)
