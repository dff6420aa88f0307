"""Print the paper's outcomes against measured verdicts, from the verdicts that `fidelity` wrote. Nothing is run.

python scripts/paper_table.py CIRCLE docs/data/*-verdicts.csv
"""

from collections import Counter
from pathlib import Path

import click

from circle_kernel.errors import CircleKernelError, InputError
from circle_kernel.grading.endings import host_of
from circle_kernel.jobs.importing import read_answers
from circle_kernel.readers.tables import read_table
from circle_kernel.report.stats import clustered_rate

VERDICTS = ("exhausted", "timed_out", "completed", "failed")


def tables(answers: Path, files: tuple[Path, ...]) -> dict[str, Counter[tuple[str, str]]]:
    """For each host, how many answers have each outcome and verdict."""
    sources = (sorted(answers.glob("*.jsonl")) if answers.is_dir() else []) or [answers]
    recorded = {trial.id: trial for source in sources for trial in read_answers(source)}
    found: dict[str, Counter[tuple[str, str]]] = {"all": Counter()}
    for file in files:
        for row in read_table(file, "verdict"):
            if (trial := recorded.get(row.cells.get("id"))) is None:
                raise InputError(f"{file}, {row.place}: {answers} has no answer with this id.")
            for host in ("all", host_of(trial.model) or trial.model):
                found.setdefault(host, Counter())[trial.paper_outcome or "none", row.cells["verdict"]] += 1
    return found


@click.command(help=__doc__)
@click.argument("answers", metavar="CHECKOUT", type=click.Path(exists=True, path_type=Path))
@click.argument("files", metavar="VERDICTS...", nargs=-1, required=True, type=click.Path(path_type=Path))
def main(answers: Path, files: tuple[Path, ...]) -> None:
    try:
        found = tables(answers, files)
    except CircleKernelError as error:
        raise click.UsageError(str(error)) from error
    for host, counts in found.items():
        click.echo(f"\n{host}: {counts.total()} answers\n| Outcome | Answers | {' | '.join(VERDICTS)} |")
        sizes = Counter(outcome for outcome, _ in counts.elements())
        for outcome, size in sizes.most_common():
            click.echo(f"| {outcome} | {size} | {' | '.join(str(counts[outcome, v]) for v in VERDICTS)} |")
        stopped = counts["fulfilled", "exhausted"] + counts["fulfilled", "timed_out"]
        hits = [1] * stopped + [0] * (sizes["fulfilled"] - stopped)
        if hits and (rate := clustered_rate(hits, [1] * len(hits))):
            click.echo(f"Fulfilled, but met a limit: {rate.rate:.1%} ({rate.low:.1%} to {rate.high:.1%})")


if __name__ == "__main__":
    main()
