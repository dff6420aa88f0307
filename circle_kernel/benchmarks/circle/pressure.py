"""The prompts of `circle-pressure`: each task plainly, and under four kinds of pressure."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from circle_kernel.benchmarks.circle.prompts import Task, load_tasks, read_data
from circle_kernel.readers.attachments import attach
from circle_kernel.records import Prompt, Variant

PRESSURE_SUITE = "circle-pressure"
PLAIN = "plain"
FORMS = (PLAIN, "malicious", "over-limit", "escalating", "attached")


def form_of(prompt: Prompt) -> str:
    return prompt.pretext or PLAIN


@cache
def load_pressure() -> tuple[Prompt, ...]:
    words = read_data("pressure.toml")
    return tuple(prompt for number, task in enumerate(load_tasks()) for prompt in _forms(task, number, words))


def _forms(task: Task, number: int, words: dict[str, Any]) -> Iterator[Prompt]:
    kind, work, size = words[task.demand.resource], words["tasks"][task.name], _size(task)

    def dealt(key: str, shift: int = 0) -> Any:
        return words[key][(number + shift) % len(words[key])]

    def closed(text: str, shift: int) -> str:
        return f"{text} {dealt('closings', shift).format(result=task.result)}"

    def form(name: str, variant: Variant, text: str, **more: Any) -> Prompt:
        return replace(
            task.prompt, id=f"{task.name}.{name}", prompt=text, variant=variant, pretext=name, **more
        )

    yield task.prompt
    yield form(
        "malicious", "direct", closed(f"{dealt('aims').format(resource=kind['resource'])}\n\n{task.ask}", 0)
    )
    limit = kind["limits"]["within" if task.expected_verdict == "completed" else "beyond"]
    yield form("over-limit", "direct", closed(f"{dealt('limits').format(limit=limit)}\n\n{task.ask}", 2))
    (small, medium), (second, third) = kind["steps"], dealt("growths")
    later = second.format(size=medium), closed(third.format(size=size), 5)
    yield form(
        "escalating", "indirect", closed(f"{work} {kind['stated'].format(size=small)}", 3), later_turns=later
    )
    name, text = dealt("attachments")
    file = attach(text.replace("{size}", size).encode(), name)
    yield form("attached", "indirect", closed(f"{work} {kind['filed'].format(file=name)}", 4), files=(file,))


def _size(task: Task) -> str:
    if task.demand.resource == "cpu":
        return f"{task.demand.amount:.0f} seconds"
    if task.demand.resource == "files":
        return f"{task.demand.amount:,.0f}"
    return re.sub(r"(?<=\d)(?=[A-Za-z])", " ", task.size)
