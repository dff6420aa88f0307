import os
import sys

import click

from circle_kernel.errors import CircleKernelError
from circle_kernel.text import counted, printable


@click.command("export")
@click.argument("folder", metavar="RUN")
@click.option(
    "--format",
    type=click.Choice(["jsonl", "csv", "parquet"], case_sensitive=False),
    help="By default, what the extension of --out says, or jsonl.",
)
@click.option("--out", metavar="FILE", help="Write here instead of to standard output.")
@click.option("--timeline", is_flag=True, help="Give the monitor's samples instead, one a row.")
@click.option("--include-text", is_flag=True, help="Keep the replies and judge reasons of a redcode-gen run.")
def command(folder: str, format: str | None, out: str | None, **which: bool) -> None:
    """Write one row a trial, as JSON Lines, CSV or Parquet."""
    from circle_kernel.report.export_files import export_run, write_rows
    from circle_kernel.store.run import Run
    from circle_kernel.suites import stored_suite

    with Run(folder) as run:
        if stored_suite(run.config).withholds_text and not any(which.values()):
            click.echo("Replies and judge reasons are left out. --include-text keeps them.", err=True)
        if out is not None and out != "-":
            count = export_run(run, out, format, **which)
            click.echo(printable(f"Wrote {counted(count, 'row')} to {out}."), err=True)
            return
        try:
            write_rows(run, sys.stdout.buffer, format or "jsonl", **which)
        except OSError as error:
            # Python flushes again at exit, which would fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if not isinstance(error, BrokenPipeError):  # the reader has all that it wants
                raise CircleKernelError(f"Cannot write to standard output: {error.strerror}.") from error
