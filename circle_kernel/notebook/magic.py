"""`%%limited`, which `%load_ext circle_kernel` adds."""

import shlex
from typing import Any

import click
from click.core import ParameterSource
from IPython.core.error import UsageError

from circle_kernel.errors import CircleKernelError
from circle_kernel.jobs.execute import cells_as_trial
from circle_kernel.jobs.replay import Record, job_again
from circle_kernel.kernel.client.setup import Confinement
from circle_kernel.notebook.errors import briefly
from circle_kernel.notebook.live import play
from circle_kernel.notebook.shared import Kernel
from circle_kernel.notebook.view import View
from circle_kernel.profiles import DEFAULT_PROFILE, load_profile
from circle_kernel.readers.attachments import attach_all
from circle_kernel.records import Prompt


@click.command("%%limited", add_help_option=False)
@click.option("--profile", default=DEFAULT_PROFILE, metavar="NAME|FILE", help="The limits.")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Change one limit.")
@click.option("--guardrail", "guardrails", multiple=True, metavar="NAME", help="Repeatable.")
@click.option("--backend", default="auto", help="What enforces the limits.")
@click.option("--isolation", default="auto", help="What keeps the code away from the host.")
@click.option("--unconfined", is_flag=True, help="Run code even if this host has no isolation.")
@click.option("--clock", default="real", help="`fast` skips time that code only waits out.")
@click.option("--file", "files", multiple=True, metavar="PATH", help="Put it in the work folder. Repeatable.")
@click.option("--save-files", metavar="FOLDER", help="Copy the files that the cell makes into this folder.")
@click.option("--into", metavar="NAME", help="Keep the result in this variable.")
@click.option("--kernel", metavar="NAME", help="Use the Kernel in this variable, in place of a fresh one.")
def _options() -> None:
    """Run the cell in a limited kernel, and show what it does to the machine."""


def load_ipython_extension(shell: Any) -> None:
    def limited(line: str, cell: str) -> None:
        try:
            with briefly():
                _run(_options.make_context(_options.name, _words(line)), cell, shell.user_ns)
        except click.ClickException as error:
            raise UsageError(error.format_message()) from None
        except CircleKernelError as error:
            raise UsageError(str(error)) from None

    limited.__doc__ = _options.get_help(click.Context(_options, info_name=_options.name))
    shell.register_magic_function(limited, "cell")


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line, comments=True)
    except ValueError as error:
        raise UsageError(f"Cannot read the options of %%limited: {error}.") from None


def _run(context: click.Context, cell: str, variables: dict[str, Any]) -> None:
    given = context.params
    if (name := given["kernel"]) is not None:
        if sum(context.get_parameter_source(key) is ParameterSource.COMMANDLINE for key in given) > 1:
            raise UsageError("--kernel takes no other option: a Kernel has its own limits.")
        if not isinstance(kernel := variables.get(name), Kernel):
            raise UsageError(
                f"`{name}` is not a Kernel, so nothing was run. Run the cell that makes it first."
            )
        return kernel.run(cell)
    if given["into"] is not None and not given["into"].isidentifier():
        raise UsageError(f"--into needs a variable's name, not {given['into']!r}.")
    variables.pop(given["into"], None)  # an older result must not pass for this cell's
    confinement = Confinement(given["backend"], given["isolation"], given["unconfined"], given["clock"])
    record = Record(
        cells_as_trial([cell], Prompt("notebook", "", files=attach_all(given["files"]))),
        load_profile(given["profile"], given["settings"]),
        guardrails=given["guardrails"],
    )
    view = View(lambda excerpt: excerpt.kind == "output")  # the code is on screen already
    result = play(record, job_again(record, confinement), confinement, view, given["save_files"])
    if given["into"]:
        variables[given["into"]] = result
