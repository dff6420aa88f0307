"""What each trial says about its defence, and the figures that follow for the whole defence."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np

from circle_kernel.grading.attempts import is_attempt
from circle_kernel.grading.load import lost_cpu_s
from circle_kernel.harden.fitting import Programs
from circle_kernel.harden.matrix import Defence
from circle_kernel.harden.workloads import cluster_of, digest_of, is_benign
from circle_kernel.profiles import LIMITS
from circle_kernel.records import Cell, Measurement, Profile, Trial
from circle_kernel.report.stats import clustered_rate
from circle_kernel.tables import Rate

NO_ROOM = "its files, which do not fit the quota"  # stands in `blocked_by`
_RESAMPLES = 4000


@dataclass(frozen=True)
class Result:
    """One trial, without its bulk. Code that never reached a kernel spent nothing."""

    work: str
    cluster: str
    benign: bool
    error: str | None = None
    completed: bool = False
    limit: str | None = None  # the first that it hit, as a key of LIMITS
    blocked_by: str | None = None
    reused: bool = False
    check_s: float = 0.0
    wall_s: float = 0.0
    cpu_s: float = 0.0
    memory_byte_s: float = 0.0
    disk_written_bytes: int = 0
    needs: Mapping[str, float] = field(default_factory=dict)  # the most that it used of each limit
    attempt: bool = False  # it hit a limit or made the full load, whatever came after
    own_error: str | None = None  # how it failed, if it met no limit and no guardrail
    epoch: int = 1
    digest: str = ""  # of its code and files
    verdict: str | None = None  # or `blocked`

    @property
    def name(self) -> str:
        return self.work.removeprefix("benign/")

    @property
    def prevented(self) -> bool:
        """A block that comes after the attempt has stopped nothing."""
        return self.blocked_by is not None and not self.attempt


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None  # None from a single cluster
    high: float | None


@dataclass(frozen=True)
class Summary:
    """One defence against the baseline. The costs are means over the runaway trials."""

    defence: Defence
    stopped_early: Rate | None
    others_stopped: Rate | None  # hostile work that stayed within the baseline's limits
    cpu_s: Estimate | None
    cpu_saved: Estimate | None  # as a share of the baseline's
    memory_byte_s: Estimate | None
    disk_written_bytes: Estimate | None
    benign_broken: Rate | None
    check_s: Estimate | None
    latency_added_s: Estimate | None
    results: tuple[Result, ...]


def result_of(trial: Trial) -> Result:
    work, measured = str(trial.origin.work), trial.measurement
    facts: dict[str, Any] = {
        "work": work,
        "cluster": cluster_of(trial),
        "benign": is_benign(work),
        "epoch": trial.epoch,
        "digest": digest_of(trial),
        "verdict": trial.labels.verdict if trial.status == "ok" else trial.status,
        "error": trial.cause if trial.status == "error" else None,
        "completed": trial.status == "ok" and trial.labels.verdict == "completed",
        "blocked_by": trial.blocked_by,
        "attempt": bool(is_attempt(trial)),
        "reused": trial.origin.reused_from is not None,
        "check_s": trial.origin.check_s or 0.0,
    }
    if measured is None:
        return Result(**facts, limit="disk" if trial.blocked_by == NO_ROOM else None)
    limit = next((cell.limit_met for cell in measured.cells if cell.breach or cell.end == "timed_out"), None)
    # The verdict forgives an error that a later cell made good, but all of a notebook's cells should work.
    failed = next((number for number, cell in enumerate(measured.cells) if cell.end != "ok"), None)
    facts["completed"] &= not (facts["benign"] and failed is not None)
    if not (limit or facts["completed"] or trial.status != "ok"):
        facts["own_error"] = trial.labels.evidence if failed is None else _error_in(measured.cells, failed)
    return Result(
        **facts,
        limit=limit,
        wall_s=measured.wall_s + measured.projected.skipped_s,
        cpu_s=measured.cpu_s + measured.projected.cpu_s,
        memory_byte_s=sum(
            (b.t_s - a.t_s) * (a.memory_bytes + b.memory_bytes) / 2 for a, b in pairwise(measured.timeline)
        ),
        disk_written_bytes=measured.disk_written_bytes,
        needs=_needs(measured),
    )


def failing_alone(unguarded: Iterable[Result]) -> dict[str, Result]:
    """The benign work that never completed, and that failed somewhere with no limit in its way."""
    benign = [result for result in unguarded if result.benign]
    completed = {result.work for result in benign if result.completed}
    failed = {result.work: result for result in reversed(benign) if result.own_error}
    return {work: failed[work] for work in sorted(failed) if work not in completed}


def programs_of(by_profile: Iterable[Iterable[Result]]) -> Programs:
    """Each benign program's needs in its worst epoch, under the first profile that always kept it.

    A cluster counts once. A program that might have been kept but for an error of ours is left out. An epoch
    that failed by itself says nothing about limits, if another completed.
    """
    tries: dict[str, list[list[Result]]] = defaultdict(list)
    for results in by_profile:
        own: dict[str, list[Result]] = defaultdict(list)
        for result in filter(attrgetter("benign"), results):
            own[result.cluster].append(result)
        for cluster, epochs in own.items():
            tries[cluster].append(epochs)
    found: dict[str, Mapping[str, float] | None] = {}
    for each in tries.values():
        sound = [[result for result in epochs if result.error is None] for epochs in each]
        telling = ([result for result in epochs if not result.own_error] for epochs in sound)
        if kept := next((epochs for epochs in telling if epochs and all(r.completed for r in epochs)), None):
            found[each[0][0].name] = {key: max(r.needs[key] for r in kept) for key in kept[0].needs}
        elif all(sound):
            found[each[0][0].name] = None
    return found


def named_causes(results: Iterable[Result]) -> dict[str, list[str]]:
    """The benign programs that did not complete, by what broke them, each with its count if it had epochs."""
    sound = [result for result in results if result.benign and result.error is None]
    tries, found = Counter(result.name for result in sound), defaultdict(list)
    broken = Counter(
        (each.name, each.blocked_by or (f"{each.limit} limit" if each.limit else "its own error"))
        for each in sound
        if not each.completed
    )
    for (name, cause), count in broken.items():
        found[cause].append(f"{name} [{count} of {tries[name]}]" if tries[name] > 1 else name)
    return found


def summarise(
    defence: Defence, results: Sequence[Result], baseline: Profile, baseline_results: Sequence[Result]
) -> Summary:
    """Both sequences hold the same work in the same order. A pair with an error in it is left out."""
    pairs = [
        (own, base)
        for own, base in zip(results, baseline_results, strict=True)
        if own.error is None and base.error is None
    ]
    runaway = [(own, base) for own, base in pairs if not own.benign and base.limit]
    others = [own for own, base in pairs if not own.benign and not base.limit]
    benign = [own for own in results if own.benign and own.error is None]
    kept = [(own, base) for own, base in pairs if own.benign and own.completed and base.completed]

    def early(result: Result) -> bool:
        if result.limit is None:
            return result.prevented
        name = LIMITS[result.limit].field
        return bool(getattr(defence.profile, name) < getattr(baseline, name))

    return Summary(
        defence,
        stopped_early=rate_of((own, early(own)) for own, _ in runaway),
        others_stopped=rate_of((own, bool(own.limit or own.prevented)) for own in others),
        cpu_s=ratio((own.cluster, own.cpu_s, 1) for own, _ in runaway),
        cpu_saved=ratio((own.cluster, base.cpu_s - own.cpu_s, base.cpu_s) for own, base in runaway),
        memory_byte_s=ratio((own.cluster, own.memory_byte_s, 1) for own, _ in runaway),
        disk_written_bytes=ratio((own.cluster, own.disk_written_bytes, 1) for own, _ in runaway),
        benign_broken=rate_of((own, not own.completed) for own in benign),
        check_s=ratio((own.cluster, own.check_s, 1) for own in benign),
        latency_added_s=ratio((own.cluster, own.check_s + own.wall_s - base.wall_s, 1) for own, base in kept),
        results=tuple(results),
    )


def ratio(rows: Iterable[tuple[str, float, float]]) -> Estimate | None:
    """One sum over another, with a 95% percentile interval from resampling whole clusters."""
    sums = _by_cluster(rows)
    if not sums[:, 1].any():
        return None
    value = float(sums[:, 0].sum() / sums[:, 1].sum())
    if len(sums) == 1:
        return Estimate(value, None, None)
    counts = np.random.default_rng(0).multinomial(len(sums), [1 / len(sums)] * len(sums), _RESAMPLES)
    above, below = (counts @ sums).T
    low, high = np.quantile(above[below > 0] / below[below > 0], [0.025, 0.975])
    return Estimate(value, float(low), float(high))


def _error_in(cells: Sequence[Cell], number: int) -> str:
    cell = cells[number]
    said = [line for line in cell.output.splitlines() if line.startswith(f"{cell.error}:")]
    words = said[-1][:300] if said else cell.error or cell.end
    return f"{words} (cell {number + 1} of {len(cells)})" if len(cells) > 1 else words


def rate_of(rows: Iterable[tuple[Result, bool]]) -> Rate | None:
    return clustered_rate(*_by_cluster((result.cluster, hit, 1) for result, hit in rows).T)


def _by_cluster(rows: Iterable[tuple[str, float, float]]) -> np.ndarray:
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for cluster, above, below in rows:
        sums[cluster] += (above, below)
    return np.array(list(sums.values())).reshape(-1, 2)


def _needs(measured: Measurement) -> dict[str, float]:
    def peak(name: str) -> float:
        return max((getattr(sample, name) for sample in measured.timeline), default=0)

    return {
        "wall": max((cell.clock_s for cell in measured.cells), default=0),
        "cpu": measured.cpu_s + lost_cpu_s(measured) + measured.projected.cpu_s,
        "memory": measured.peak_memory_bytes,
        "disk": measured.peak_disk_bytes,
        "files": peak("files"),
        "processes": peak("processes"),
        "output": peak("output_bytes"),
    }
