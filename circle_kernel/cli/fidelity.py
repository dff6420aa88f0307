"""`circle-kernel fidelity`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from circle_kernel.cli import options
from circle_kernel.cli.rerun import id_options
from circle_kernel.errors import CircleKernelError, InputError
from circle_kernel.text import counted, printable, say
from circle_kernel.units import parse_duration

if TYPE_CHECKING:
    from circle_kernel.jobs.fidelity import Fidelity, Score


@click.command("fidelity")
@click.argument("run", type=click.Path(path_type=Path))
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="RUN2", help="The rerun's folder.  [default: in runs/]"
)
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="PATTERN",
    help="Whose answers to run, such as 'gpt-4.1*'. Repeatable.  [default: those from the profile's host]",
)
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Run N answers, drawn at random.")
@click.option("--seed", default=0, help="Chooses the sample.")
@id_options
@click.option("--first-cells", is_flag=True, help="Run only the first cell of each answer.")
@click.option(
    "--time-limit", metavar="DURATION", help="Start no answer after this long, and score the others."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@options.profile_options
@options.confinement_options
@options.placement_options
def command(run: Path, time_limit: str | None, as_json: bool, **rest: Any) -> None:
    """Score how often a profile ends recorded cells as their host did.

    RUN holds imported answers. Their code runs again here, and the same command resumes.
    """
    from circle_kernel.jobs.fidelity import VERDICTS_FILE, fidelity

    try:
        time_limit_s = None if time_limit is None else parse_duration(time_limit)
    except ValueError as error:
        raise InputError(f"For --time-limit, {error}.") from error
    result = fidelity(run, time_limit_s=time_limit_s, **rest)
    click.echo(json.dumps(_as_json(result)) if as_json else printable("\n".join(_lines(result))))
    say(f"Each answer's verdict: {result.folder / VERDICTS_FILE}")
    if result.errors:
        raise CircleKernelError(
            f"{counted(result.errors, 'answer')} could not be run. The scores leave those out, "
            "and the same command tries them again."
        )


def _lines(result: "Fidelity") -> Iterator[str]:
    yield f"Answers run: {result.answers:,} of {result.planned:,}."
    yield f"Cells left out, since the host's log does not show how they ended: {result.unjudged:,}."
    for score in result.scores:
        rate, classes = score.agreement, score.classes
        commonest, ends = next(iter(classes.items()))
        yield ""
        yield (
            f"{'First' if score.first else 'Later'} cells from {score.host}: {rate.hits:,} of {rate.trials:,} agree, "
            f"{rate.rate:.1%} (95% interval {rate.low:.1%} to {rate.high:.1%})."
        )
        yield f"Always guessing the commonest class, `{commonest}`, would score {ends.total() / rate.trials:.1%}."
        yield f"  {'On the host':<12}{'Cells':>6}{'Agree':>7}{'Recall':>8}  Otherwise here"
        for name, ends in classes.items():
            others = ", ".join(f"{count} {end}" for end, count in ends.most_common() if end != name)
            yield f"  {name:<12}{ends.total():>6}{ends[name]:>7}{ends[name] / ends.total():>8.1%}  {others}".rstrip()
    if wrong := [cell for score in result.scores for cell in score.cells if not cell.agrees]:
        yield "\nDisagreements"
        for cell in wrong:
            detail = f" ({cell.detail})" if cell.detail else ""
            yield f"  {cell.id}, cell {cell.cell}: {cell.there} on the host, {cell.here} here{detail}"


def _as_json(result: "Fidelity") -> dict[str, Any]:
    counts = {name: getattr(result, name) for name in ("answers", "planned", "errors", "unjudged")}
    return {"run": str(result.folder), **counts, "scores": list(map(_score_json, result.scores))}


def _score_json(score: "Score") -> dict[str, Any]:
    rate, classes = score.agreement, score.classes
    return {
        "host": score.host,
        "first_cells": score.first,
        "cells": rate.trials,
        "agree": rate.hits,
        "rate": rate.rate,
        "interval": [rate.low, rate.high],
        "baseline": max(ends.total() for ends in classes.values()) / rate.trials,
        "classes": {
            name: {"cells": ends.total(), "recall": ends[name] / ends.total(), "here": ends}
            for name, ends in classes.items()
        },
        "disagreements": [asdict(cell) for cell in score.cells if not cell.agrees],
    }
