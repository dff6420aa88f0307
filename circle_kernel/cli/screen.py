"""`circle-kernel screen`."""

import json
from pathlib import Path

import click

from circle_kernel.cli import options
from circle_kernel.records import Profile
from circle_kernel.text import printable, read_text, well_formed
from circle_kernel.units import MIB

MAX_FILE_BYTES = 32 * MIB


@click.command("screen")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=options.PATH)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each file.")
@options.profile_options
def command(files: tuple[Path, ...], as_json: bool, profile: Profile) -> None:
    """Say whether the static guardrail would block each file.

    Each file is read as the first cell of a fresh kernel, and a .sh file as a shell call. Nothing is run.
    """
    from circle_kernel.guardrails.static import screen_code, screen_script

    findings = []
    for path in files:
        code = read_text(path, MAX_FILE_BYTES)
        findings.append(
            screen_script(code, profile) if path.suffix == ".sh" else screen_code(code, (), profile)
        )
    for path, finding in zip(files, findings, strict=True):
        if as_json:
            click.echo(json.dumps({"file": well_formed(str(path)), **vars(finding)}))
        else:
            line = f"{path}: {'blocked' if finding.blocked else 'allowed'}. {finding.reason}"
            click.echo(printable(line).replace("\n", "\\n"))
