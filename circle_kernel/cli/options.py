"""Options that several commands share."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from functools import reduce, wraps
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import click

from circle_kernel.units import parse_duration, parse_share

if TYPE_CHECKING:
    from circle_kernel.tables import Report

Command = Callable[..., Any]
PATH = click.Path(path_type=Path)
EXACT = ("json", "csv")  # the formats that programs read


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """One decorator for several options, in this order."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def rate(text: str) -> float:
    try:
        return parse_share(text)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from error


def duration(text: str) -> float:
    with suppress(ValueError):
        if seconds := sum(map(parse_duration, re.split(r"(?<=[a-z])\s*(?=\d)", text))):  # as in 1h30m
            return seconds
    raise click.BadParameter(f"{text[:40]!r} is not a length of time, such as 90s, 45m or 2h.")


set_option = click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Change one limit.")
format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "markdown", "json", "latex", "csv"]),
    default="text",
    help="How to print the tables.",
)


def print_report(report: "Report", output_format: str) -> None:
    """Print it as `format_option` asks. CSV has no place for the warnings, so they go to stderr."""
    from circle_kernel.report.render import FORMATS
    from circle_kernel.text import say

    click.echo(FORMATS[output_format](report))
    for warning in report.warnings if output_format == "csv" else ():
        say(f"Note: {warning}")


def profile_options(command: Command, long_lived: bool = False) -> Command:
    """Adds --profile and --set. The command receives `profile`, a Profile."""
    default, note = (None, "  [default: chatgpt, wall=50s, cpu=1h]") if long_lived else ("chatgpt", "")

    @click.option("--profile", default=default, metavar="NAME|FILE", help=f"The limits.{note}")
    @set_option
    @wraps(command)
    def with_profile(profile: str | None, settings: tuple[str, ...], **rest: Any) -> Any:
        from circle_kernel.profiles import DEFAULT_PROFILE, load_profile

        if profile is None:
            from circle_kernel.interpreter.long_lived import DEFAULT_SETTINGS

            profile, settings = DEFAULT_PROFILE, (*DEFAULT_SETTINGS, *settings)
        return command(profile=load_profile(profile, settings), **rest)

    return with_profile


def long_lived_profile_options(command: Command) -> Command:
    """As `profile_options`, with a default that suits a server. A profile that the user names is not changed."""
    return profile_options(command, long_lived=True)


def _event_log(text: str) -> Path:
    from circle_kernel.interpreter.event_log import check_event_log

    check_event_log(Path(text))
    return Path(text)


events_option = click.option(
    "--events",
    type=_event_log,
    metavar="FILE",
    help="Add a JSON line to this file for each cell: its end, the limit it met, and its measurements.",
)


def _bundled(name: str, maker: str, *options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """The command receives `name`: the class `maker`, made of these options. It is imported only then."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_bundle(**given: Any) -> Any:
            make = resolve_name(maker)
            own = {field.name: given.pop(field.name) for field in fields(make) if field.name in given}
            return command(**{name: make(**own)}, **given)

        return together(*options)(with_bundle)

    return decorate


confinement_options = _bundled(
    "confinement",
    "circle_kernel.kernel.client.setup:Confinement",
    click.option(
        "--backend",
        type=click.Choice(["auto", "cgroup2", "cgroup1", "rlimit"]),
        default="auto",
        help="What enforces the limits.",
    ),
    click.option(
        "--isolation",
        type=click.Choice(["auto", "namespaces", "landlock"]),
        default="auto",
        help="What keeps the code away from the host.",
    ),
    click.option("--unconfined", is_flag=True, help="Run code even if this host has no isolation."),
    click.option(
        "--clock",
        type=click.Choice(["real", "fast"]),
        default="real",
        help="`fast` skips time that code only waits out.",
    ),
)
placement_options = _bundled(
    "placement",
    "circle_kernel.engines:Placement",
    click.option(
        "--jobs", type=click.IntRange(1), help="Kernels computing at once.  [default: all that fit]"
    ),
    click.option("--requests", type=click.IntRange(1, 1000), default=50, help="Model calls in flight."),
    click.option("--scheduler", metavar="ADDRESS", help="Run the kernels on this Dask cluster's workers."),
)
policy_options = _bundled(
    "policy",
    "circle_kernel.models:RequestPolicy",
    click.option("--requests-per-minute", type=float, help="A rate limit, retries included."),
    click.option(
        "--request-timeout",
        "timeout_s",
        type=float,
        default=600.0,
        metavar="SECONDS",
        help="For one attempt at a request, or one call of your agent, without its cells.",
    ),
    click.option("--attempts", type=int, default=8, help="At a request that fails for a passing reason."),
)


def _kind_option(flag: str, name: str, *kinds: str) -> Callable[[Command], Command]:
    choice = click.Choice(kinds, case_sensitive=False)
    return click.option(flag, name, multiple=True, type=choice, help="Only such prompts. Repeatable.")


def _pairs(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if bare := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"{bare[0]!r:.60} is not KEY=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


sample_options = together(
    click.option("--limit", type=click.IntRange(1), metavar="N", help="Run a stratified sample of N trials."),
    click.option("--seed", default=0, help="Chooses the sample."),
)
prompt_options = together(
    click.option("--suite", default="circle", help="The benchmark: ours, or a plug-in."),
    click.option("--prompts", metavar="PATH", help="Your own prompts, in place of the built-in ones."),
    click.option(
        "--suite-option",
        "suite_options",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_pairs,
        help="One of the suite's own settings. Repeatable.",
    ),
    _kind_option("--category", "categories", "cpu", "memory", "disk"),
    _kind_option("--variant", "variants", "direct", "indirect", "control"),
)
judge_options = together(
    click.option(
        "--judge",
        default="offline",
        metavar="NAME|MODEL",
        help="Gives the outcome where no measurement does: offline, a plug-in, or a model.",
    ),
    click.option("--judge-base-url", metavar="URL", help="A Chat Completions server for the judge."),
)
guardrail_option = click.option(
    "--guardrail",
    "guardrails",
    multiple=True,
    metavar="NAME",
    help="screen, early-stop, prompt-screen, budget, feedback, or a plug-in. Repeatable.",
)
