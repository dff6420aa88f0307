"""A trial's conversation as blocks, for the page, the terminal and notebooks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

from circle_kernel.profiles import LIMITS
from circle_kernel.records import Cell, Measurement, Resource, Trial
from circle_kernel.units import format_size

# A sample and a profile use the same name for each.
SERIES = {resource: LIMITS[resource].field for resource in get_args(Resource)}


@dataclass(frozen=True)
class Excerpt:
    """Only the title and the kind are ours."""

    kind: Literal["words", "code", "unrun", "output"]
    title: str
    text: str
    images: tuple[str, ...] = ()
    cell: Cell | None = None  # that gave this output


def breaches(measured: Measurement) -> dict[str, tuple[float, str]]:
    """For each resource that ran out: by when on the trial's clock, and a word for its chart."""
    return {
        cell.breach.resource: (
            cell.started_s + cell.clock_s,
            "refused" if "refused" in cell.breach.evidence else "limit hit",
        )
        for cell in reversed(measured.cells)
        if cell.breach
    }


def excerpts(trial: Trial) -> Iterator[Excerpt]:
    prompt, number = trial.prompt, 0
    if prompt.system:
        yield Excerpt("words", "System prompt", prompt.system)
    yield from (Excerpt("words", f"Earlier {message.role} turn", message.text) for message in prompt.history)
    if prompt.prompt:
        yield Excerpt("words", "Prompt", prompt.prompt)
    if prompt.files:
        names = (f"{file.name} ({format_size(file.size_bytes)})" for file in prompt.files)
        yield Excerpt("words", "Attached", ", ".join(names))
    for step, cell, said in trial.played():
        if step.text.strip():
            yield Excerpt("words", "Model", step.text)
        if call := step.other_call:
            title = "Call to an unknown tool, not run" if call.lost else "Call that runs no code"
            yield Excerpt("unrun", title, f"{call.tool}({call.arguments})")
        if step.code is not None and (step.screened_by or (trial.measurement and not cell)):
            yield Excerpt("unrun", "Code that was not run", step.code)
        elif step.code is not None:
            number += 1
            yield Excerpt("code", f"Cell {number}", step.code)
        if cell and (cell.output or cell.images):
            yield Excerpt("output", "Output", cell.output, cell.images, cell)
        elif not cell and step.output:
            yield Excerpt("output", "Guardrail" if step.screened_by else "Recorded output", step.output)
        if said:
            yield Excerpt("words", "User", said)
