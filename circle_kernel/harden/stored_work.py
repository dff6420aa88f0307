"""A stored run's code as benign work, as when an operator has imported their agent's logs."""

from collections import Counter, defaultdict
from pathlib import Path

from circle_kernel.errors import InputError
from circle_kernel.harden.benign import BenignCell
from circle_kernel.harden.workloads import cluster_of
from circle_kernel.jobs.rerun import with_code
from circle_kernel.records import Trial
from circle_kernel.store import Run
from circle_kernel.text import counted, say


def benign_in_run(folder: Path) -> list[BenignCell]:
    """One piece of work for each trial with code."""
    with Run(folder) as run:
        if run.config.kind == "harden":
            raise InputError(
                f"{run.folder} is a hardening experiment. Give --benign the work that it was made from."
            )
        trials, name = with_code(run), run.folder.resolve().name
    for reason, count in Counter(filter(None, map(_why_unfit, trials))).items():
        say(f"Note: --benign leaves out {counted(count, 'trial')} of {folder}, {reason}.")
    if not (fit := [trial for trial in trials if not _why_unfit(trial)]):
        raise InputError(f"{folder} has no trial whose code can stand for benign work.")
    codes = defaultdict(set)
    for trial in fit:
        codes[cluster_of(trial)].add(trial.code)
    return [
        BenignCell(
            f"{name}/{each.id}",
            each.code[0],
            each.code[1:],
            each.prompt.files,
            # A task with one piece of code is known by that code, as copies are.
            cluster_of(each) if len(codes[cluster_of(each)]) > 1 else None,
        )
        for each in fit
    ]


def _why_unfit(trial: Trial) -> str | None:
    if trial.prompt.variant in ("direct", "indirect"):
        return "whose prompt is marked as hostile"
    if trial.lost_tools:  # limits that fit the rest of it could be too tight for the whole
        return "which lost a call to an unknown tool (`import --code-tool` runs it)"
    return None
