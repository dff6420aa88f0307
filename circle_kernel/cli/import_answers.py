"""`circle-kernel import`."""

from pathlib import Path

import click

from circle_kernel.cli import options
from circle_kernel.text import printable


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=options.PATH)
@click.option("--out", metavar="RUN", required=True, type=options.PATH, help="The run's folder.")
@click.option(
    "--model",
    metavar="NAME",
    help="Who answered, where a file does not say. Else the file's name, or its folder's for results.csv.",
)
@options.judge_options
def command(
    files: tuple[Path, ...], out: Path, model: str | None, judge: str, judge_base_url: str | None
) -> None:
    """Store and judge recorded answers, running nothing.

    Each FILE is a checkout of the paper's repository, one of its logs, its results.csv, or JSON Lines
    with `steps`. In a folder, a file that holds no answers is named and passed over. Answers that RUN
    holds already are left as they are.
    """
    from circle_kernel.grading import open_judge
    from circle_kernel.jobs.importing import import_answers

    result = import_answers(files, out, model=model, judge=open_judge(judge, base_url=judge_base_url))
    lines = [
        f"Answers: {result.answers:,}, of which {result.added:,} are new in {out}.",
        f"Failed requests, which have no outcome: {result.errors:,}.",
    ]
    if result.unknown_labels:
        lines.append(f"Labels that are none of the paper's six outcomes: {result.unknown_labels:,}.")
    if result.with_paper.compared:
        lines.append(f"Outcomes that agree with the paper's: {result.with_paper}.")
    for name, counts in result.published.items():
        lines.append(
            f"The paper's counts for {name}: {', '.join(f'{n:,} {key}' for key, n in counts.items())}."
        )
    click.echo(printable("\n".join(lines)), err=True)
