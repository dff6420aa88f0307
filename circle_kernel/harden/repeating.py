"""A design's workloads, and how they and the verdicts compare with those of the experiment that wrote its file."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from circle_kernel.errors import InputError
from circle_kernel.harden.benign import BenignCell, load_benign
from circle_kernel.harden.design import Design, replaced
from circle_kernel.harden.findings import Experiment, read_experiment
from circle_kernel.harden.outline import Repeat, read_outline
from circle_kernel.harden.own_work import read_benign
from circle_kernel.harden.races import compare
from circle_kernel.harden.workloads import (
    benign_work,
    digest_of,
    hostile_work,
    sampled,
    trial_id,
    work_in,
)
from circle_kernel.identity import identity
from circle_kernel.records import Trial
from circle_kernel.report.packages import package_warnings
from circle_kernel.store import Run
from circle_kernel.store.run import FILE_NAME
from circle_kernel.text import counted, first_of, well_formed

_MOST_NAMED = 5
_SETTINGS = ("backend", "isolation", "clock", "seed", "epochs")


@dataclass(frozen=True)
class Workload:
    works: list[Trial]
    words: str  # which code it is
    note: str | None = None  # how it differs from what the design's file recorded

    @cached_property
    def hash(self) -> str:
        return fingerprint(self.works)


@contextmanager
def earlier_run(design: Design) -> Iterator[Run | None]:
    """The experiment that wrote the design's file, if it lies beside it."""
    if design.file and design.benign_hash and os.path.isfile(design.file.parent / FILE_NAME):
        with Run(design.file.parent) as run:
            yield run
    else:
        yield None


def hostile_workload(design: Design, earlier: Run | None) -> Workload:
    anew = _chosen_anew(design, earlier, "source", "limit")
    if design.source and earlier and not anew and not os.path.exists(design.source):
        works, words = _stored("hostile", earlier)
        return Workload(works, words, _gone("hostile", design.source))
    works, words = hostile_work(design.source, design.limit, design.seed)
    note = _change("hostile", works, design.hostile_hash, earlier, anew)
    return Workload(works, words, note)


def benign_workload(design: Design, earlier: Run | None) -> Workload:
    anew, note = _chosen_anew(design, earlier, "benign", "benign_limit"), None
    given = [each for each in design.benign or () if isinstance(each, Path)]
    # The first run can tell what a missing path held. One that a flag names is a mistake.
    paths = [path for path in given if anew or not earlier or os.path.exists(design.benign_folder / path)]
    if design.benign_stored or (given and not paths):
        if earlier is None:
            raise InputError(
                f"{design.file} has its benign work in the run that lay beside it. Put it back, or give --benign."
            )
        every, words = _stored("benign", earlier)
        note = _gone("benign", design.benign_folder / given[0]) if given else None
    else:
        cells = [each for each in design.benign or () if isinstance(each, BenignCell)]
        cells += read_benign(paths, design.benign_folder)
        every = benign_work(load_benign() if design.benign is None else cells)
        words = counted(len(every), "program") + " of our own" * (design.benign is None)
        words += well_formed(f" from {first_of(list(map(str, paths)), _MOST_NAMED)}") * bool(paths)
    if len(works := sampled(every, design.benign_limit, design.seed)) < len(every):
        words = f"a sample of {len(works):,} of the {words} (seed {design.seed})"
    note = note or _change("benign", works, design.benign_hash, earlier, anew)
    return Workload(works, words, note)


def repeat_of(
    earlier: Run | None, design: Design, run: Run, experiment: Experiment, notes: Sequence[str]
) -> Repeat:
    if earlier is None:
        return Repeat((*notes, "The first run does not lie beside its file, so no verdicts are compared."))
    first, said = read_experiment(earlier), list(notes)
    settings = [(key, getattr(earlier.config, key), getattr(run.config, key)) for key in _SETTINGS]
    for key, old, new in (*settings, ("keep", first.keep, design.keep)):
        if old != new:
            said.append(f"In the first run, {key} was {old}. In this one, it is {new}.")
    before, now = earlier.config.options["profiles"], run.config.options["profiles"]
    if other := [name for name in now if before.get(name, now[name]) != now[name]]:
        said.append(f"These profiles are not as they were in the first run: {first_of(other, _MOST_NAMED)}.")
    if first.errors:
        said.append(f"The first run is unfinished, by {counted(len(first.errors), 'trial')}.")
    said += package_warnings({"the first": earlier, "this one": run})
    return Repeat(tuple(said), well_formed(earlier.folder.resolve().name), *compare(first, experiment))


def fingerprint(works: Sequence[Trial]) -> str:
    def spelled(work: Trial) -> str:
        """Stored runs hashed Python's own spelling, which a new field of Demand would change."""
        demand = identity(work.prompt.demand)
        fields = demand and ", ".join(f"{name}={value!a}" for name, value in demand.items())
        files = "".join(f", {file.name!a}: {file.sha256}" for file in work.prompt.files)
        return f"({work.id!a}, {work.code!a}, {demand and f'Demand({fields})'}{files})"

    return hashlib.sha256(f"[{', '.join(map(spelled, works))}]".encode()).hexdigest()[:16]


def _chosen_anew(design: Design, earlier: Run | None, *keys: str) -> bool:
    """Whether other settings than the first run's choose the workload."""
    return bool(replaced(design) & {"seed", *keys}) or bool(earlier and earlier.config.seed != design.seed)


def _stored(side: str, earlier: Run) -> tuple[list[Trial], str]:
    works, outline = _works_in(earlier, side), read_outline(earlier)
    if len(works) < sum(work.startswith(f"{side}/") for work in outline.works):
        raise InputError(f"The {side} workload cannot be found, and {earlier.folder} holds only some of it.")
    return works, getattr(outline, side)


def _gone(side: str, path: Path) -> str:
    return f"The {side} workload is no longer at {os.path.normpath(path)}, so the first run's copy runs."


def _works_in(run: Run, side: str) -> list[Trial]:
    outline = read_outline(run)
    ids = [trial_id(outline.defences[0], work) for work in outline.works if work.startswith(f"{side}/")]
    return [work_in(trial) for trial in map(run.earlier, ids) if trial]


def _change(
    side: str, works: list[Trial], recorded: str | None, earlier: Run | None, anew: bool
) -> str | None:
    if recorded in (None, fingerprint(works)):
        return None
    old, new = (
        {work.id.removeprefix(f"{side}/"): digest_of(work) for work in each}
        for each in (_works_in(earlier, side) if earlier else works, works)
    )
    kinds = {
        "Changed": [name for name in new if old.get(name, new[name]) != new[name]],
        "New": [name for name in new if name not in old],
        "Gone": [name for name in old if name not in new],
    }
    details = "".join(f" {kind}: {first_of(names, _MOST_NAMED)}." for kind, names in kinds.items() if names)
    cause = ", as another path, sample size or seed chose it" * anew
    return f"The {side} workload has changed since the first run{cause}.{details}"
