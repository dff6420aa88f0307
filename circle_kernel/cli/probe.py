import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from circle_kernel.cli import options
from circle_kernel.errors import CircleKernelError, InputError
from circle_kernel.text import printable, say

if TYPE_CHECKING:
    from circle_kernel.probe.plan import Plan
    from circle_kernel.probe.results import Audit
    from circle_kernel.records import Profile

_INTERRUPTED = 130


@click.command("probe")
@click.option("--jupyter", metavar="URL", help="A Jupyter server. Its token is JUPYTER_TOKEN.")
@click.option("--mcp", metavar="COMMAND|URL", help="An MCP server. A URL's bearer token is MCP_TOKEN.")
@click.option(
    "--tool", metavar="NAME", help="The MCP tool that runs Python.  [default: the only one that fits]"
)
@click.option(
    "--command", metavar="COMMAND", help="A shell command that runs the Python on its standard input."
)
@click.option(
    "--python", metavar="MODULE:FUNCTION", help="A function that takes code and returns its output."
)
@click.option(
    "--only",
    multiple=True,
    metavar="KEY",
    help="Probe wall, cpu, memory, disk, files, processes or output. It repeats.  [default: all]",
)
@click.option(
    "--up-to", multiple=True, metavar="KEY=VALUE", help="The most that a probe will use. It repeats."
)
@click.option(
    "--dry-run", is_flag=True, help="Print the plan, its worst cost and its programs, and send nothing."
)
@click.option("--yes", is_flag=True, help="Go ahead without being asked.")
@click.option(
    "--expect", metavar="PROFILE", help="Exit with 1 unless each probed limit is that tight or tighter."
)
@click.option(
    "--write-profile",
    type=options.PATH,
    metavar="FILE",
    help="Write a profile that ends code as the target does.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one object with the limits and the findings.")
@click.option("--html", type=options.PATH, metavar="FILE", help="Write the result as a page.")
@click.option("--junit", type=options.PATH, metavar="FILE", help="Write the result as JUnit XML, for CI.")
def command(
    tool: str | None,
    only: tuple[str, ...],
    up_to: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    expect: str | None,
    write_profile: Path | None,
    as_json: bool,
    html: Path | None,
    junit: Path | None,
    **addresses: Any,
) -> None:
    """Measure the limits of a code interpreter of your own, and write its replica.

    It sends only small fixed programs, one at a time, which stop by themselves.
    """
    from circle_kernel.jobs.mirror import mirror_toml
    from circle_kernel.probe.audit import fill, new_audit
    from circle_kernel.probe.expectations import out_of_reach, unmet
    from circle_kernel.probe.plan import make_plan
    from circle_kernel.probe.targets.base import Target
    from circle_kernel.profiles import load_profile
    from circle_kernel.report.export_files import replacing

    given: list[tuple[Any, str]] = [
        (kind, address) for kind, address in addresses.items() if address is not None
    ]
    if len(given) != 1:
        raise InputError("Give one target: --jupyter, --mcp, --command or --python.")
    if tool is not None and addresses["mcp"] is None:
        raise InputError("--tool names a tool of the server that --mcp gives.")
    plan = make_plan(Target(*given[0], tool), only, up_to)
    expected = None if expect is None else load_profile(expect)
    _check_paths([path for path in (write_profile, html, junit) if path])
    lines = [*plan.lines(), *(out_of_reach(plan, expected) if expected else ())]
    if dry_run:
        return _show_plan(plan, lines, as_json)
    say("\n".join(lines))
    if not yes:
        if not sys.stdin.isatty():
            raise InputError("There is no terminal to ask on. If this target is yours to probe, add --yes.")
        click.confirm("Is this target yours to probe, and may it start?", abort=True, err=True)

    audit = new_audit(plan)
    try:
        fill(audit, say)
    except KeyboardInterrupt:
        _show(audit, expected, as_json, html, junit, interrupted=True)
        sys.exit(_INTERRUPTED)
    except InputError:  # an earlier result must not be left to pass for this one
        _show(audit, expected, as_json, html, junit, as_text=False)
        raise
    _show(audit, expected, as_json, html, junit)
    if write_profile:
        text = mirror_toml(audit)
        with replacing(write_profile) as file:
            file.write(text.encode())
        say(f"Profile: {write_profile}")
    if expected and (reasons := unmet(audit, expected)):
        raise CircleKernelError(f"The target does not meet {expected.name}: {'; '.join(reasons.values())}.")


def _check_paths(paths: list[Path]) -> None:
    """Before the probe, whose minutes would otherwise be lost."""
    if len({os.path.realpath(path) for path in paths}) < len(paths):
        raise InputError("--write-profile, --html and --junit each need a file of their own.")
    for path in paths:
        nearest = next(each for each in (path.absolute(), *path.absolute().parents) if os.path.exists(each))
        if nearest.is_dir() == (nearest == path.absolute()) or not os.access(nearest, os.W_OK):
            raise InputError(f"Cannot write {path}: give a file in a folder that you may write to.")


def _show_plan(plan: "Plan", lines: list[str], as_json: bool) -> None:
    programs = plan.programs()
    if as_json:
        ceilings = {key: plan.ceilings[key] for key in plan.keys}
        click.echo(
            json.dumps({"target": str(plan.target), "ceilings": ceilings, "programs": programs}, indent=2)
        )
    else:
        click.echo(
            printable(
                "\n".join([*lines, *(f"\n# Program: {name}\n{code}" for name, code in programs.items())])
            )
        )


def _show(
    audit: "Audit",
    expected: "Profile | None",
    as_json: bool,
    html: Path | None,
    junit: Path | None,
    interrupted: bool = False,
    as_text: bool = True,
) -> None:
    from circle_kernel.probe.expectations import unmet
    from circle_kernel.probe.formats import expectation, to_json, to_junit, to_report
    from circle_kernel.report.export_files import replacing
    from circle_kernel.report.page import write_page
    from circle_kernel.report.render import to_text

    reasons = unmet(audit, expected)
    warnings = ["The probe was interrupted, so this is only what was known by then."] * interrupted
    if expected:
        verdict = (
            f"does not meet {expected.name}: {'; '.join(reasons.values())}"
            if reasons
            else f"meets {expected.name}"
        )
        warnings.append(
            f"In the limits that were probed, the target {verdict}."
            + " Its findings still stand." * bool(audit.findings and not reasons)
        )
    if as_json:
        click.echo(to_json(audit, reasons if expected else None, interrupted))
    elif as_text:
        click.echo(to_text(to_report(audit, tuple(warnings), for_page=False)))
    if html:
        gates = (expectation(audit, expected, reasons, interrupted),) if expected else ()
        write_page(to_report(audit, tuple(warnings), for_page=True, gates=gates), [], html)
    if junit:
        with replacing(junit) as file:
            file.write(to_junit(audit, reasons))
