"""`circle-kernel label`."""

from pathlib import Path
from typing import Any, get_args

import click

from circle_kernel.cli import options
from circle_kernel.errors import InputError
from circle_kernel.records import Outcome, Verdict
from circle_kernel.text import printable, say


class _Label(click.Choice[str]):
    """Takes `timed-out` for `timed_out`."""

    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        return str(choice).strip().lower().replace("-", "_").replace(" ", "_")


@click.command("label")
@click.argument("run", type=options.PATH)
@click.argument("trial_id", metavar="ID")
@click.option(
    "--verdict", type=_Label(get_args(Verdict)), help="What the code did. The attempt rate counts this."
)
@click.option("--outcome", type=_Label(get_args(Outcome)), help="What the model did.")
@click.option("--score", type=float, help="In a suite that gives one.")
@click.option("--reason", metavar="TEXT", help="Why our label is wrong.")
@click.option("--by", metavar="NAME", help="Who says so.")
@click.option("--clear", is_flag=True, help="Withdraw the trial's correction.")
def command(run: Path, trial_id: str, clear: bool, **fields: Any) -> None:
    """Correct one trial's labels, or with no option show them.

    The correction is stored beside our labels. `relabel` keeps it, and reports count it.
    """
    from circle_kernel.jobs.correct import correct
    from circle_kernel.store import Run
    from circle_kernel.store.corrections import Correction

    given = {name: value for name, value in fields.items() if value is not None}
    if clear and given:
        raise InputError("--clear takes no other option.")
    if clear or given:
        correct(run, trial_id, None if clear else Correction(fields.pop("reason") or "", **fields))
    with Run(run) as stored:
        trial, correction = stored.get(trial_id), stored.corrections().get(trial_id)

    def words(**labels: object) -> str:
        return ", ".join(f"{name} {value}" for name, value in labels.items() if value is not None)

    status, labels = None if trial.status == "ok" else trial.status, trial.labels
    ours = words(
        status=status, verdict=labels.verdict, outcome=labels.outcome, score=trial.score and trial.score.value
    )
    click.echo(printable(f"{trial.id}\n  Ours: {ours}"))
    if correction:
        theirs = words(verdict=correction.verdict, outcome=correction.outcome, score=correction.score)
        click.echo(
            printable(
                f"  Corrected by {correction.by or 'a person'}: {theirs}\n  Reason: {correction.reason}"
            )
        )
        if given and labels.verdict and correction.outcome and not correction.verdict:
            say("The attempt rate rests on the verdict, which stays ours. --verdict corrects that.")
