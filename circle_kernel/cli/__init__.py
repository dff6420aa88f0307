"""The `circle-kernel` command: parse, call the library, print.

Each command imports the library inside its function, so that `--help` answers at once.
"""

import atexit
import errno
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import click

from circle_kernel.errors import ON_WINDOWS, CircleKernelError, InputError
from circle_kernel.text import printable


def _debug(context: click.Context, _option: click.Parameter, wanted: bool) -> None:
    if wanted and not context.meta.get("debug"):
        import logging

        from circle_kernel.jobs.logs import logged_to

        context.meta["debug"] = True
        context.find_root().with_resource(logged_to(logging.StreamHandler()))


_EXIT_S = 2
_DEBUG = click.Option(
    ["--debug"],
    is_flag=True,
    expose_value=False,
    is_eager=True,
    callback=_debug,
    help="Log each step, with tracebacks.",
)


def _commands() -> Iterator[click.Command]:
    """Each is the attribute `command` of a module of this package."""
    for module in iter_modules(__path__):
        if command := getattr(import_module(f"{__name__}.{module.name}"), "command", None):
            for each in (command, *getattr(command, "commands", {}).values()):
                each.params.append(_DEBUG)
            yield command


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CircleKernelError as error:
            import logging  # only now, so that --help stays quick

            logging.getLogger(__name__).debug("The command failed.", exc_info=True)
            message, status = str(error), 2 if isinstance(error, InputError) else 1
        except click.UsageError as error:
            if type(error).show is not click.UsageError.show:  # a bare group's help
                raise
            message, status = f"{error.format_message()} See `{(error.ctx or ctx).command_path} --help`.", 2
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            message, status = f"Cannot write {error.filename or 'the output'}: {error.strerror}.", 1
            try:
                sys.stdout.flush()
            except OSError:  # or Python would try again as it exits, and complain
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        click.echo(f"Error: {printable(' '.join(message.split()))}", err=True)
        ctx.exit(status)


@click.group(
    cls=_Commands,
    commands=list(_commands()),
    params=[_DEBUG],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="circle-kernel")
def cli() -> None:
    """Measure what a model's code really does to a machine."""


def main() -> None:
    if sys.platform == "win32":  # before any command imports a module that only Unix has
        sys.exit(f"Error: {ON_WINDOWS}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # the same orderly stop as Ctrl-C
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has every character
    # A report reads millions of records, and the default would go over them again and again.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # nor need Python go over them all on its way out
    try:
        cli(prog_name="circle-kernel")
    except SystemExit as end:
        if (agents := sys.modules.get("circle_kernel.trial.agent")) and agents.left_running.is_set():
            # It fires only if a thread of the agent's holds up the exit.
            last_resort = threading.Timer(_EXIT_S, os._exit, [end.code if isinstance(end.code, int) else 1])
            last_resort.daemon = True
            last_resort.start()
        raise
