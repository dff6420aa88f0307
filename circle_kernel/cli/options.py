"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from circle_kernel.text import printable

Command = Callable[..., Any]


def say(message: str) -> None:
    """A message for the person, on stderr."""
    click.echo(printable(message), err=True)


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

    @click.option("--backend", type=click.Choice(["auto", "cgroup2", "cgroup1", "rlimit"]), default="auto",
                  help="What enforces the limits.")
    @click.option("--isolation", type=click.Choice(["auto", "namespaces", "landlock"]), default="auto",
                  help="What keeps the code away from the host.")
    @click.option("--unconfined", is_flag=True, help="Run code even if this host has no isolation.")
    @click.option("--clock", type=click.Choice(["real"]), default="real", help="The kernel's clock.")
    @wraps(command)
    def with_confinement(backend: str, isolation: str, unconfined: bool, clock: str, **rest: Any) -> Any:
        from circle_kernel.kernel.setup import Confinement

        return command(confinement=Confinement(backend, isolation, unconfined, clock), **rest)

    return with_confinement
