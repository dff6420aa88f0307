"""Several models and system prompts in one command: which runs that makes, and where each goes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from circle_kernel.errors import InputError
from circle_kernel.jobs.bench import Bench
from circle_kernel.store.run import FILE_NAME

MOST_RUNS = 100


def cross(
    benches: Sequence[Bench], systems: Sequence[tuple[str, str]], out: Path | None
) -> tuple[list[Bench], list[Path | None]]:
    """Each model under each named system prompt, with its folder: OUT, OUT/MODEL or OUT/MODEL/PROMPT."""
    if len(benches) * len(systems or [None]) > MOST_RUNS:
        raise InputError(f"That is more than the limit of {MOST_RUNS} runs in one command.")
    if len({(bench.name, bench.title) for bench in benches}) < len(benches):
        raise InputError(
            "A model is named twice. To run it with other settings, give each a `title` in --config."
        )
    if len({_plain(name) for name, _ in systems}) < len(systems):
        raise InputError("Two system prompts have the same name. Rename one of their files.")
    if len({text for _, text in systems}) < len(systems):
        raise InputError("Two of the system prompts are the same.")
    if len(systems) > 1:
        runs = [
            (
                replace(bench, system_prompt=text, title=", ".join(filter(None, (bench.title, name)))),
                bench,
                name,
            )
            for bench in benches
            for name, text in systems
        ]
    else:
        runs = [
            (replace(bench, system_prompt=systems[0][1]) if systems else bench, bench, "")
            for bench in benches
        ]
    if out is None or len(runs) == 1:
        return [run for run, _, _ in runs], [out] * len(runs)
    if (out / FILE_NAME).exists():
        raise InputError(f"{out} is one run already, and these would go inside it. Give a new --out.")
    folders: list[Path | None] = [
        out / _plain("-".join(filter(None, (bench.model, bench.title)))) / (name and _plain(name))
        for _, bench, name in runs
    ]
    return [run for run, _, _ in runs], folders


def _plain(name: str) -> str:
    return re.sub(r"[^\w.@+-]+", "-", name).strip("-.").encode()[:200].decode(errors="ignore") or "run"
