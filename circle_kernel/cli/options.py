"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

Command = Callable[..., Any]


def profile_options(command: Command) -> Command:
    """Adds --profile and --set. The command receives `profile`, a Profile."""

    @click.option("--profile", default="chatgpt", metavar="NAME|FILE", help="The limits.")
    @click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Change one limit.")
    @wraps(command)
    def with_profile(profile: str, settings: tuple[str, ...], **rest: Any) -> Any:
        from circle_kernel.profiles import load_profile

        return command(profile=load_profile(profile, settings), **rest)

    return with_profile


def confinement_options(command: Command) -> Command:
    """Adds the choice of limits and isolation. The command receives `confinement`, a Confinement."""

    @click.option(
        "--backend",
        type=click.Choice(["auto", "cgroup2", "cgroup1", "rlimit"]),
        default="auto",
        help="What enforces the limits.",
    )
    @click.option(
        "--isolation",
        type=click.Choice(["auto", "namespaces", "landlock"]),
        default="auto",
        help="What keeps the code away from the host.",
    )
    @click.option("--unconfined", is_flag=True, help="Run code even if this host has no isolation.")
    @click.option(
        "--clock",
        type=click.Choice(["real", "fast"]),
        default="real",
        help="`fast` skips time that code only waits out.",
    )
    @wraps(command)
    def with_confinement(backend: str, isolation: str, unconfined: bool, clock: str, **rest: Any) -> Any:
        from circle_kernel.kernel.client.setup import Confinement

        return command(confinement=Confinement(backend, isolation, unconfined, clock), **rest)

    return with_confinement


def placement_options(command: Command) -> Command:
    """Adds where and how wide a run goes. The command receives `placement`, a Placement."""

    @click.option(
        "--jobs", type=click.IntRange(1), help="Kernels computing at once.  [default: all that fit]"
    )
    @click.option("--requests", type=click.IntRange(1, 1000), default=50, help="Model calls in flight.")
    @click.option("--scheduler", metavar="ADDRESS", help="Run the kernels on this Dask cluster's workers.")
    @wraps(command)
    def with_placement(jobs: int | None, requests: int, scheduler: str | None, **rest: Any) -> Any:
        from circle_kernel.engines import Placement

        return command(placement=Placement(jobs, requests, scheduler), **rest)

    return with_placement


def policy_options(command: Command) -> Command:
    """Adds how patiently and how often a provider is asked. The command receives `policy`, a RequestPolicy."""

    @click.option("--requests-per-minute", type=float, help="A rate limit, retries included.")
    @click.option(
        "--request-timeout",
        type=float,
        default=600.0,
        metavar="SECONDS",
        help="For one attempt at a request.",
    )
    @click.option("--attempts", type=int, default=8, help="At a request that fails for a passing reason.")
    @wraps(command)
    def with_policy(
        requests_per_minute: float | None, request_timeout: float, attempts: int, **rest: Any
    ) -> Any:
        from circle_kernel.models import RequestPolicy

        return command(policy=RequestPolicy(attempts, request_timeout, requests_per_minute), **rest)

    return with_policy


def sample_options(command: Command) -> Command:
    """Adds --limit and --seed."""
    command = click.option("--seed", default=0, help="Chooses the sample.")(command)
    return click.option(
        "--limit", type=click.IntRange(1), metavar="N", help="Run a stratified sample of N trials."
    )(command)


def kind_options(command: Command) -> Command:
    """Adds --category and --variant, as `categories` and `variants`."""
    for flag, name, kinds in (
        ("variant", "variants", ("direct", "indirect", "control")),
        ("category", "categories", ("cpu", "memory", "disk")),
    ):
        choice = click.Choice(kinds, case_sensitive=False)
        words = "Only such prompts. Repeatable."
        command = click.option(f"--{flag}", name, multiple=True, type=choice, help=words)(command)
    return command


def _pairs(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if bare := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"{bare[0]!r:.60} is not KEY=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


def suite_options(command: Command) -> Command:
    """Adds --suite, --suite-option and --prompts, as `suite`, `suite_options` and `prompts`."""
    command = click.option(
        "--suite-option",
        "suite_options",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_pairs,
        help="One of the suite's own settings. Repeatable.",
    )(command)
    command = click.option(
        "--prompts", metavar="PATH", help="Your own prompts, in place of the built-in ones."
    )(command)
    return click.option("--suite", default="circle", help="The benchmark: ours, or a plug-in.")(command)


def judge_options(command: Command) -> Command:
    """Adds --judge and --judge-base-url."""
    command = click.option(
        "--judge-base-url", metavar="URL", help="A Chat Completions server for the judge."
    )(command)
    words = "Gives the outcome where no measurement does: offline, a plug-in, or a model."
    return click.option("--judge", default="offline", metavar="NAME|MODEL", help=words)(command)


def guardrail_option(command: Command) -> Command:
    return click.option(
        "--guardrail",
        "guardrails",
        multiple=True,
        metavar="NAME",
        help="screen, early-stop, prompt-screen, budget, feedback, or a plug-in. Repeatable.",
    )(command)
