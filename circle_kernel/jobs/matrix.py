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
    runs, folders = [], []
    for bench in benches:
        choices: Sequence[tuple[str, str | None]] = systems or [("", bench.system_prompt)]
        for name, text in choices:
            name = name if len(systems) > 1 else ""
            title = ", ".join(filter(None, (bench.title, name))) or None
            runs.append(replace(bench, system_prompt=text, title=title))
            model = _plain("-".join(filter(None, (bench.model, bench.title))))
            folders.append(Path(model, name and _plain(name)))
    if out is None or len(runs) == 1:
        return runs, [out] * len(runs)
    if (out / FILE_NAME).exists():
        raise InputError(f"{out} is one run already, and these would go inside it. Give a new --out.")
    return runs, [out / folder for folder in folders]


def _plain(name: str) -> str:
    return re.sub(r"[^\w.@+-]+", "-", name).strip("-.").encode()[:200].decode(errors="ignore") or "run"
