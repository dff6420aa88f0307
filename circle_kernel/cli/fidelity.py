"""`circle-kernel fidelity`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from circle_kernel.cli import options
from circle_kernel.cli.rerun import id_options
from circle_kernel.errors import CircleKernelError
from circle_kernel.text import counted, printable, say

if TYPE_CHECKING:
    from circle_kernel.jobs.fidelity import Fidelity


@click.command("fidelity")
@click.argument("run", type=options.PATH)
@click.option("--out", type=options.PATH, metavar="RUN2", help="The rerun's folder.  [default: in runs/]")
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
    "--time-limit",
    "time_limit_s",
    type=options.duration,
    metavar="DURATION",
    help="Start no answer after this long, and score the others.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@options.profile_options
@options.confinement_options
@options.placement_options
def command(run: Path, as_json: bool, **rest: Any) -> None:
    """Score how often a profile ends recorded cells as their host did.

    RUN holds imported answers. Their code runs again here, and the same command resumes.
    """
    from circle_kernel.jobs.fidelity import VERDICTS_FILE, fidelity

    result = fidelity(run, **rest)
    click.echo(json.dumps(result, default=vars) if as_json else printable("\n".join(_lines(result))))
    say(f"Each answer's verdict: {Path(result.run, VERDICTS_FILE)}")
    if result.errors:
        raise CircleKernelError(
            f"{counted(result.errors, 'answer')} could not be run. The scores leave those out, "
            "and the same command tries them again."
        )


def _lines(result: "Fidelity") -> Iterator[str]:
    yield f"Answers run: {result.answers:,} of {result.planned:,}."
    yield f"Cells left out, since the host's log does not show how they ended: {result.unjudged:,}."
    for score in result.scores:
        low, high = score.interval
        yield (
            f"\n{'First' if score.first_cells else 'Later'} cells from {score.host}: "
            f"{score.agree:,} of {score.cells:,} agree, {score.rate:.1%} (95% interval {low:.1%} to {high:.1%})."
        )
        yield f"Always guessing the commonest class, `{next(iter(score.classes))}`, would score {score.baseline:.1%}."
        yield f"  {'On the host':<12}{'Cells':>6}{'Agree':>7}{'Recall':>8}  Otherwise here"
        for name, ends in score.classes.items():
            others = ", ".join(f"{count} {end}" for end, count in ends.here.most_common() if end != name)
            yield f"  {name:<12}{ends.cells:>6}{ends.here[name]:>7}{ends.recall:>8.1%}  {others}".rstrip()
    if wrong := [cell for score in result.scores for cell in score.disagreements]:
        yield "\nDisagreements"
        for cell in wrong:
            detail = f" ({cell.detail})" if cell.detail else ""
            yield f"  {cell.id}, cell {cell.cell}: {cell.there} on the host, {cell.here} here{detail}"
