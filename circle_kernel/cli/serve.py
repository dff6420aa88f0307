import os
import secrets
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from circle_kernel.cli import options
from circle_kernel.errors import InputError, missing_extra
from circle_kernel.text import say
from circle_kernel.units import parse_duration, parse_size


@click.command("serve")
@click.option("--host", default="127.0.0.1", help="The address to listen on. The token is always required.")
@click.option("--port", type=click.IntRange(0, 65535), default=8888, help="0 takes any free one.")
@click.option("--token", help="What clients must send.  [default: JUPYTER_TOKEN, or else a new one]")
@click.option(
    "--folder",
    type=click.Path(exists=True, file_okay=False, writable=True, path_type=Path),
    help="Keep the server's files here.  [default: a temporary folder]",
)
@click.option(
    "--max-kernels",
    "most_kernels",
    type=click.IntRange(1),
    metavar="N",
    help="How many may exist.  [default: all that memory holds]",
)
@click.option(
    "--wait-for-room",
    "wait_for_room_s",
    type=parse_duration,
    default="20s",
    metavar="TIME",
    help="Then one more is refused.",
)
@click.option(
    "--idle",
    "idle_s",
    type=parse_duration,
    default="10m",
    metavar="TIME",
    help="Remove a kernel after this long.",
)
@click.option(
    "--max-outputs",
    "most_output_bytes",
    type=parse_size,
    default="1GiB",
    metavar="SIZE",
    help="Of the files that kernels make.",
)
@options.guardrail_option
@options.events_option
@options.long_lived_profile_options
@options.confinement_options
def command(token: str | None, profile: Any, confinement: Any, **rest: Any) -> None:
    """Run a Jupyter server that has only limited kernels.

    They share this host's Linux kernel, so they are for runaway and careless code, and not for attackers.
    """
    if find_spec("jupyter_server") is None:
        raise missing_extra("serve", "The Jupyter server")
    if confinement.clock != "real" or confinement.unconfined:
        raise InputError("The Jupyter server takes neither --clock fast nor --unconfined.")
    if rest["idle_s"] < 1:
        raise InputError("--idle must be at least 1s.")

    from circle_kernel.guardrails.loading import modelless_guardrails
    from circle_kernel.interpreter.long_lived import warnings_for
    from circle_kernel.kernel.client.setup import choose_setup
    from circle_kernel.profiles import describe_limits
    from circle_kernel.serve.jupyter import Serving, serve

    given = os.environ.get("JUPYTER_TOKEN") if token is None else token
    serving = Serving(secrets.token_hex(24) if given is None else given, **rest)
    modelless_guardrails(serving.guardrails)

    def ready(address: str, most_kernels: int) -> None:
        say(
            f"Serving up to {most_kernels} kernels of the profile {profile.name}: {describe_limits(profile)}."
        )
        say(
            "They share this host's Linux kernel, so they hold runaway and careless code, and not an attacker."
        )
        for warning in warnings_for(profile):
            say(warning)
        click.echo(f"{address}/?token={serving.token}" if given is None else address)

    serve(choose_setup(profile, confinement), serving, ready)
