import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from circle_kernel.cli import options
from circle_kernel.errors import ConfinementError
from circle_kernel.text import printable

if TYPE_CHECKING:
    from circle_kernel.jobs.doctor import Diagnosis


@click.command("doctor")
@click.option("--json", "as_json", is_flag=True, help="Print one object with every finding.")
@options.profile_options
@options.confinement_options
def command(as_json: bool, profile: Any, confinement: Any) -> None:
    """Prove each limit and the isolation, and say how to get what is missing."""
    from circle_kernel.jobs.doctor import diagnose

    found = diagnose(confinement, profile)
    if as_json:
        click.echo(json.dumps({"ok": found.problem is None} | asdict(found)))
    else:
        click.echo(printable("\n".join(_lines(found))))
    if found.problem:
        raise ConfinementError(found.problem)


def _lines(found: "Diagnosis") -> Iterator[str]:
    yield f"{found.host.system} {found.host.release}"
    for title, layers, chosen in (
        ("Limits", found.backends, found.backend),
        ("Isolation", found.isolations, found.isolation),
    ):
        if layers:
            yield f"\n{title}"
        for layer in layers:
            state = "available" if layer.available else f"unavailable: {layer.cause}"
            yield f"  {layer.name:<12}{'chosen' if layer.name == chosen else state}"
            if layer.fix:
                yield f"  {'':<12}Fix: {layer.fix}"
    if found.backend is None:
        yield "\nNo code was run. The commands that run none, such as prompts, export and report, still work."
        if found.isolations and not any(layer.available for layer in found.isolations):
            yield "With --unconfined, code runs under its limits but can reach your files and network."
        return
    yield f"\nProofs, on {found.backend} with isolation by {found.isolation}"
    for proof in found.proofs:
        yield f"  {proof.name:<12}{'ok' if proof.passed else 'FAILED':<8}{proof.evidence}"
    yield "\nWhat this confinement cannot see or hide"
    yield from (f"  {spot}" for spot in found.blind_spots)
    if found.problem is None:
        yield f"\nAll {len(found.proofs)} proofs passed."
