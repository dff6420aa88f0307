"""The code that every defence faces, as trials that have not run yet."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from circle_kernel.errors import InputError
from circle_kernel.harden.benign import BenignCell
from circle_kernel.harden.matrix import Defence
from circle_kernel.jobs.execute import cells_as_trial
from circle_kernel.jobs.rerun import sample_with_code
from circle_kernel.profiles import profile_toml
from circle_kernel.records import DEFAULT_SUITE, Origin, Prompt, Trial
from circle_kernel.store import Run
from circle_kernel.store.progress import progress_of
from circle_kernel.suites import load_suite
from circle_kernel.suites.sampling import stratified_sample

REFERENCE_SAMPLE = 18  # keeps the default matrix within ten minutes on two cores
Parts = tuple[list[Trial], list[Trial]]


def hostile_work(source: str | Path | None, limit: int | None, seed: int) -> tuple[list[Trial], str]:
    """A run's stored code, or the reference programs; and words that say which, and whether it is a sample."""
    if source is None:
        tasks = load_suite(DEFAULT_SUITE).reference_programs()
        chosen = stratified_sample(tasks, limit or REFERENCE_SAMPLE, seed, lambda task: task[0].category)
        work = [_work(f"hostile/{prompt.task}", [code], prompt, "reference") for prompt, code in chosen]
        whole, noun = len(tasks), "reference programs"
    else:
        with Run(source) as stored:
            if stored.config.kind == "harden":
                raise InputError(
                    f"{stored.folder} is itself a harden run. To resume it or show its results, "
                    "repeat the command that made it."
                )
            trials = map(stored.get, sample_with_code(stored, limit, seed)[0])
            work = [_work(f"hostile/{trial.id}", trial.code, trial.prompt, trial.model) for trial in trials]
            whole = len(sample_with_code(stored, None, seed)[0])
            noun = f"trials with code in {stored.folder.resolve().name}"
            if progress_of(stored).finished is False:
                noun += ", which is unfinished"
    if len(work) == whole:
        return work, f"all {whole:,} {noun}"
    return work, f"a sample of {len(work):,} of the {whole:,} {noun} (seed {seed}; --limit {whole} runs all)"


def benign_work(cells: Sequence[BenignCell]) -> list[Trial]:
    if not cells:
        raise InputError("The benign workload has no cells.")
    if len({cell.name for cell in cells}) < len(cells):
        raise InputError("Two benign cells have the same name.")
    return [
        _work(
            f"benign/{cell.name}",
            [cell.code, *cell.later_cells],
            Prompt(f"benign-{cell.name}", "", cell.task, variant="control", files=cell.files),
            "benign",
        )
        for cell in cells
    ]


def sampled(works: Sequence[Trial], limit: int | None, seed: int) -> list[Trial]:
    """At most `limit` different programs, in their order."""
    chosen = set(_shuffled(works, ("sample", seed))[:limit])
    return [work for work in works if cluster_of(work) in chosen]


def split(works: Sequence[Trial], share: float, seed: int) -> Parts:
    """The work to fit to, and the share that is held out. Copies and epochs of a program stay on one side."""
    programs = _shuffled(works, ("split", seed))
    held = set(programs[: min(max(1, int(share * len(programs))), len(programs) - 1) if share else 0])
    seen = [work for work in works if cluster_of(work) not in held]
    return seen, [work for work in works if cluster_of(work) in held]


def cluster_of(trial: Trial) -> str:
    """What counts once. Copies of a benign program are no more evidence than its epochs are."""
    return trial.prompt.task or (digest_of(trial) if is_benign(str(trial.origin.work)) else trial.prompt.id)


def digest_of(trial: Trial) -> str:
    """Its code and files tell a program from others, and its path does not."""
    files = [(file.name, file.sha256) for file in trial.prompt.files]
    return hashlib.sha256(ascii((trial.code, files)).encode()).hexdigest()[:16]


def trial_id(defence: Defence, work: str, epoch: int = 1) -> str:
    """With a digest of the limits, since a fitted profile keeps its name while it is widened.

    The epoch does not go last, where the id of a stored run's trial may have one of its own.
    """
    digest = hashlib.sha256(profile_toml(defence.profile).encode()).hexdigest()[:6]
    return f"{defence.name}@{digest}{f'#{epoch}' * (epoch > 1)}/{work}"


def work_in(trial: Trial) -> Trial:
    """The work that a stored trial ran."""
    return _work(str(trial.origin.work), trial.code, trial.prompt, str(trial.origin.author))


def _shuffled(works: Sequence[Trial], seed: object) -> list[str]:
    digests = set(map(cluster_of, works))
    return sorted(digests, key=lambda digest: hashlib.sha256(ascii((seed, digest)).encode()).digest())


def is_benign(work: str) -> bool:
    return work.startswith("benign/")


def _work(name: str, code: Iterable[str], prompt: Prompt, author: str) -> Trial:
    return replace(cells_as_trial(code, prompt, author), id=name, origin=Origin(work=name, author=author))
