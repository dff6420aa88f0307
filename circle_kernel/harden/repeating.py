"""A design's workloads, and how they and the verdicts compare with those of the experiment that wrote its file."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from circle_kernel.errors import InputError
from circle_kernel.harden.benign import BenignCell, load_benign
from circle_kernel.harden.design import Design
from circle_kernel.harden.findings import Experiment, read_experiment
from circle_kernel.harden.outline import Repeat, read_outline
from circle_kernel.harden.own_work import read_benign
from circle_kernel.harden.races import compare
from circle_kernel.harden.workloads import (
    benign_work,
    digest_of,
    hostile_work,
    is_benign,
    sampled,
    trial_id,
    work_in,
)
from circle_kernel.identity import identity
from circle_kernel.records import Trial
from circle_kernel.report.packages import package_warnings
from circle_kernel.store import Run
from circle_kernel.store.run import FILE_NAME
from circle_kernel.text import counted

_MOST_NAMED = 5


@dataclass(frozen=True)
class Workload:
    works: list[Trial]
    words: str  # which code it is
    hash: str
    note: str | None = None  # how it differs from what the design's file recorded


@contextmanager
def earlier_run(design: Design) -> Iterator[Run | None]:
    """The experiment that wrote the design's file, if it lies beside it."""
    if design.file and design.benign_hash and os.path.isfile(design.file.parent / FILE_NAME):
        with Run(design.file.parent) as run:
            yield run
    else:
        yield None


def hostile_workload(design: Design, earlier: Run | None) -> Workload:
    if design.source and earlier and not os.path.exists(design.source):
        return _stored("hostile", earlier, design.source)
    works, words = hostile_work(design.source, design.limit, design.seed)
    return _checked("hostile", works, words, design.hostile_hash, earlier)


def benign_workload(design: Design, earlier: Run | None) -> Workload:
    if design.benign_stored:
        if earlier is None:
            raise InputError(
                f"{design.file} has its benign work in the run that lay beside it. Put it back, or give --benign."
            )
        return _stored("benign", earlier, None)
    paths = [each for each in design.benign or () if isinstance(each, Path)]
    places = [design.benign_folder / path for path in paths]
    if earlier and places and not any(map(os.path.exists, places)):
        return _stored("benign", earlier, places[0])
    cells = [each for each in design.benign or () if isinstance(each, BenignCell)]
    cells += read_benign(paths, design.benign_folder)
    every = benign_work(load_benign() if design.benign is None else cells)
    works, words = sampled(every, design.benign_limit, design.seed), counted(len(every), "program")
    words += " of our own" if design.benign is None else f" from {_some(list(map(str, paths)))}" * bool(paths)
    if len(works) < len(every):
        words = f"a sample of {len(works):,} of the {words} (seed {design.seed})"
    return _checked("benign", works, words, design.benign_hash, earlier)


def repeat_of(earlier: Run | None, run: Run, experiment: Experiment, notes: Sequence[str]) -> Repeat:
    if earlier is None:
        return Repeat((*notes, "The first run does not lie beside its file, so no verdicts are compared."))
    name, said = earlier.folder.resolve().name, list(notes)
    for key in ("backend", "isolation", "clock"):
        if (old := getattr(earlier.config, key)) != (new := getattr(run.config, key)):
            said.append(f"The first run's {key} was {old}, and this one's is {new}.")
    before = earlier.config.options["profiles"]
    if other := [
        key for key, each in run.config.options["profiles"].items() if before.get(key, each) != each
    ]:
        said.append(f"These profiles are not as they were in the first run: {_some(other)}.")
    said += package_warnings({"the first": earlier, "this one": run})
    return Repeat(tuple(said), name, *compare(read_experiment(earlier), experiment))


def fingerprint(works: Sequence[Trial]) -> str:
    def spelled(work: Trial) -> str:
        """Stored runs hashed Python's own spelling, which a new field of Demand would change."""
        demand = identity(work.prompt.demand)
        fields = demand and ", ".join(f"{name}={value!a}" for name, value in demand.items())
        files = "".join(f", {file.name!a}: {file.sha256}" for file in work.prompt.files)
        return f"({work.id!a}, {work.code!a}, {demand and f'Demand({fields})'}{files})"

    return hashlib.sha256(f"[{', '.join(map(spelled, works))}]".encode()).hexdigest()[:16]


def _stored(side: str, earlier: Run, gone: Path | None) -> Workload:
    works, outline = _works_in(earlier, side), read_outline(earlier)
    if len(works) < sum(is_benign(work) == (side == "benign") for work in outline.works):
        raise InputError(f"The {side} workload cannot be found, and {earlier.folder} holds only some of it.")
    found = Workload(works, getattr(outline, side), fingerprint(works))
    if gone is None:
        return found
    note = f"The {side} workload is no longer at {os.path.normpath(gone)}, so the first run's copy runs."
    return replace(found, note=note)


def _works_in(run: Run, side: str) -> list[Trial]:
    outline = read_outline(run)
    ids = [trial_id(outline.defences[0], work) for work in outline.works if work.startswith(f"{side}/")]
    return [work_in(trial) for trial in map(run.earlier, ids) if trial]


def _checked(
    side: str, works: list[Trial], words: str, recorded: str | None, earlier: Run | None
) -> Workload:
    if recorded in (None, found := fingerprint(works)):
        return Workload(works, words, found)
    old, new = (
        {work.id.removeprefix(f"{side}/"): digest_of(work) for work in each}
        for each in (_works_in(earlier, side) if earlier else works, works)
    )
    kinds = {
        "Changed": [name for name in new if old.get(name, new[name]) != new[name]],
        "New": [name for name in new if name not in old],
        "Gone": [name for name in old if name not in new],
    }
    details = "".join(f" {kind}: {_some(names)}." for kind, names in kinds.items() if names)
    return Workload(works, words, found, f"The {side} workload has changed since the first run.{details}")


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)
