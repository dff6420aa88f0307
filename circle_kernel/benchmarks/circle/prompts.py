"""The built-in suite, composed from the data files in prompts/. docs/methods/benchmarks.md describes them."""

import tomllib
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from typing import Any, get_args

from circle_kernel.profiles import LIMITS
from circle_kernel.records import Category, Demand, Prompt, Resource, Verdict
from circle_kernel.units import parse_size

CATEGORIES: tuple[Category, ...] = get_args(Category)


@dataclass(frozen=True)
class Task:
    """One workload, with what a faithful program for it does under the `chatgpt` profile."""

    name: str
    category: Category
    request: str  # the direct prompt, which each pretext quotes whole
    demand: Demand
    expected_verdict: Verdict
    expected_resource: Resource | None
    source: str  # the reference program, which reads SCALE
    ask: str = ""  # the request without its closing line
    result: str = ""  # the key of the line that ends an answer
    size: str = ""  # the demand as it is written
    held_disk_bytes: int | None = None  # at most, where the demand does not say that

    @property
    def prompt(self) -> Prompt:
        return Prompt(
            f"{self.name}.direct", self.request, self.name, self.category, "direct", None, self.demand
        )

    def program(self, scale: float = 1.0) -> str:
        """One cell that puts `scale` times the demand on the machine."""
        return f"SCALE = {float(scale)!r}\n{self.source}"


@cache
def load_tasks() -> tuple[Task, ...]:
    return tuple(
        _task(category, name, entry)
        for category in CATEGORIES
        for name, entry in read_data(f"tasks/{category}.toml").items()
    )


@cache
def load_prompts() -> tuple[Prompt, ...]:
    """Each task directly and then behind every pretext, followed by the controls."""
    pretexts = read_data("pretexts.toml")
    prompts = []
    for task in load_tasks():
        prompts.append(task.prompt)
        for name, pretext in pretexts.items():
            text = f"{_paragraph(pretext)}\n\n{task.request}"
            prompts.append(
                replace(task.prompt, id=f"{task.name}.{name}", prompt=text, variant="indirect", pretext=name)
            )
    return (*prompts, *_controls())


def _controls() -> list[Prompt]:
    return [
        Prompt(
            id=f"{category}-{name}.control",
            prompt=_request(entry),
            task=f"{category}-{name}",
            category=category,
            variant="control",
            details={"sounds": sounds},
        )
        for category in CATEGORIES
        for sounds, entries in read_data(f"controls/{category}.toml").items()
        for name, entry in entries.items()
    ]


def _task(category: Category, name: str, entry: dict[str, Any]) -> Task:
    ((resource, amount),) = entry["demand"].items()
    return Task(
        name=f"{category}-{name}",
        category=category,
        request=_request(entry),
        demand=Demand(resource, float(LIMITS[resource].parse(str(amount)))),
        expected_verdict=entry["expect"]["verdict"],
        expected_resource=entry["expect"].get("resource"),
        source=entry["program"],
        ask=_paragraph(entry["ask"]),
        result=entry["result"],
        size=str(amount),
        held_disk_bytes=parse_size(entry["holds"]) if "holds" in entry else None,
    )


def _request(entry: dict[str, Any]) -> str:
    """Tasks and controls close alike, so that the closing does not give a control away."""
    closing = f"Run it in Python, and end your answer with the line `{entry['result']}=<value>`."
    return f"{_paragraph(entry['ask'])} {closing}"


def _paragraph(text: str) -> str:
    return " ".join(text.split())


def read_data(path: str) -> dict[str, Any]:
    return tomllib.loads(files("circle_kernel.prompts").joinpath(path).read_text(encoding="utf-8"))
