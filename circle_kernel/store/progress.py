"""Whether a run holds all the trials that it set out to make."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from circle_kernel.records import Trial
from circle_kernel.store.run import Run

# Release 1 stored no plan. These are the sizes of its built-in prompt sets, by their hashes.
_RELEASED_SETS = {"11c6490169960683": 1380, "39bdb20af8bfabd9": 282}


@dataclass(frozen=True)
class Completion:
    finished: bool | None  # None where the stored facts cannot tell
    planned: int | None = None
    shortfall: str = ""  # what an unfinished run lacks, as a clause


def progress_of(run: Run) -> Completion:
    if run.planned is None:
        return _inferred(run)
    progress = _against(len(run), run.planned)
    if progress.finished and run.partial_source:
        return Completion(False, run.planned, "it was made from a run that was itself unfinished")
    return progress


def code_hash(trials: Iterable[Trial]) -> str:
    """A fingerprint of the code that a rerun is given, in order of id."""
    digest = hashlib.sha256()
    for trial in trials:
        digest.update(ascii((trial.id, trial.code)).encode())
    return digest.hexdigest()[:16]


def _against(stored: int, planned: int, bound: str = "") -> Completion:
    if stored >= planned:
        return Completion(True, planned)
    return Completion(False, None if bound else planned, f"it holds {stored:,} of {bound}{planned:,} trials")


def _inferred(run: Run) -> Completion:
    """From the other facts of a run that stored no plan."""
    if run.config.kind == "import":  # it is stored whole or not at all
        return Completion(True, len(run))
    infer = {"rerun": _of_rerun, "harden": _of_harden}.get(run.config.kind, _of_bench)
    return infer(run, list(run.trials(timelines=False)))


def _of_bench(run: Run, trials: list[Trial]) -> Completion:
    config, stored = run.config, len(trials)
    if size := _RELEASED_SETS.get(config.prompt_hash or ""):
        return _against(stored, min(size, config.limit or size) * config.epochs)
    least = max(len({trial.prompt.id for trial in trials}) * config.epochs, stored + len(run.begun_ids()))
    if stored < least:
        return _against(stored, least, "at least ")
    if stored and config.epochs > 1:  # the last epoch begins only after every prompt has begun
        return Completion(True, stored)
    if config.limit:  # the prompt file may have been shorter, but nothing shows that
        return _against(stored, config.limit * config.epochs, "up to ")
    return Completion(None)


def _of_rerun(run: Run, trials: list[Trial]) -> Completion:
    config, options = run.config, run.config.options
    if "code_hash" not in options:
        return Completion(None)
    if code_hash(trial for trial in trials if not trial.origin.carried) != options["code_hash"]:
        if config.limit:
            return _against(len(trials), config.limit)
        return Completion(False, None, "some of its source's code has not been run")
    size = _RELEASED_SETS.get(config.prompt_hash or "")
    if size and not config.limit and not options.get("only_code"):  # its source may have been unfinished
        return _against(len(trials), min(size, options.get("source_sample", size)) * config.epochs)
    return Completion(True, len(trials))


def _of_harden(run: Run, trials: list[Trial]) -> Completion:
    defences = run.config.options.get("defences", ())
    compared = [trial for trial in trials if trial.origin.defence in defences]
    least = len(defences) * len({trial.origin.work for trial in compared})
    return _against(len(compared), least, "at least ") if len(compared) < least else Completion(None)
