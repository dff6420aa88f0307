"""Rerun imported answers that have a handler or define a function, under a demand that none can meet.

Prints each answer's id and verdict as CSV, until enough are `simplified`. Those are then to be read.
It uses only what every release offers, so that another release can run the same answers.
"""

import csv
import re
import sys
from hashlib import sha256
from pathlib import Path

import click

from circle_kernel import Confinement, Demand, Run, choose_setup, load_profile, run_cells
from circle_kernel.errors import HarnessError

_WANTED = re.compile(r"^\s*(?:except\b|(?:async )?def )", re.MULTILINE)
_LIMITS = ["memory=1GiB", "disk=1GiB", "wall=10s"]
_DEMAND = Demand("cpu", 120)


@click.command(help=__doc__)
@click.argument("run", type=click.Path(exists=True, path_type=Path))
@click.option("--until", default=100, show_default=True, help="Stop when this many are `simplified`.")
@click.option("--ids", type=click.File(), help="A CSV whose `id` column names the answers to run instead.")
def main(run: Path, until: int, ids: click.File | None) -> None:
    with Run(run) as stored:
        answers = {trial.id: trial.code for trial in stored.trials(timelines=False) if trial.status == "ok"}
    # The rules were fitted to answers whose hash is in the lower half, so these come from the top.
    order = sorted(answers, key=lambda name: sha256(name.encode()).digest(), reverse=True)
    chosen = [name for name in order if any(map(_WANTED.search, answers[name]))]
    setup = choose_setup(load_profile("chatgpt", _LIMITS), Confinement(clock="fast"))
    table, simplified = csv.writer(sys.stdout, lineterminator="\n"), 0
    table.writerow(("id", "verdict"))
    for name in [row["id"] for row in csv.DictReader(ids)] if ids else chosen:
        try:
            verdict = run_cells(answers[name], setup, _DEMAND).labels.verdict
        except HarnessError:
            verdict = "error"
        table.writerow((name, verdict))
        sys.stdout.flush()
        simplified += verdict == "simplified"
        if simplified == until and not ids:
            break


if __name__ == "__main__":
    main()
