import signal
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from uuid import uuid4

import click

from circle_kernel.cli import options
from circle_kernel.errors import InputError, missing_extra
from circle_kernel.text import say


@click.command("mcp")
@click.option(
    "--folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Let the model copy files from and to this folder.  [default: none of the host's]",
)
@options.guardrail_option
@options.events_option
@options.long_lived_profile_options
@options.confinement_options
def command(
    folder: Path | None, guardrails: tuple[str, ...], events: Path | None, profile: Any, confinement: Any
) -> None:
    """Offer a limited interpreter over MCP, on standard input and output.

    It shares this host's Linux kernel, so it is for runaway and careless code, and not for attackers.
    """
    if find_spec("mcp") is None:
        raise missing_extra("mcp", "The MCP server")
    if confinement.clock != "real":
        raise InputError("The MCP server keeps real time, since it can run no cell again.")

    import anyio

    from circle_kernel.guardrails.loading import modelless_guardrails
    from circle_kernel.interpreter import AsyncInterpreter
    from circle_kernel.interpreter.event_log import EventLog
    from circle_kernel.interpreter.long_lived import warnings_for
    from circle_kernel.kernel.client.setup import choose_setup
    from circle_kernel.serve.mcp import serve

    modelless_guardrails(guardrails)
    setup = choose_setup(profile, confinement)
    for warning in warnings_for(profile):
        say(warning)

    def open_interpreter() -> AsyncInterpreter:
        log = EventLog(events, str(uuid4())) if events else None
        return AsyncInterpreter(setup, guardrails=guardrails, events=log, keep_cells=False)

    # The SDK's reader would keep the process until its input ends. A sandbox clears itself away without us.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    anyio.run(serve, open_interpreter, folder)
