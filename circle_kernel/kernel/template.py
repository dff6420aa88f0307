"""The warm template: a process with no keys and the slow imports done, from which every sandbox is forked."""

import gc
import re
import signal
import sys
import warnings
from contextlib import suppress
from functools import partial
from importlib import import_module

from circle_kernel.confine.allowlist import readable_paths
from circle_kernel.confine.channel import Channel, fork
from circle_kernel.confine.inherited import start_afresh

# The package is not visible inside a sandbox, so all of ours that a kernel uses is loaded here too.
_PRELOADED = (
    "circle_kernel.kernel.warden.server",
    "circle_kernel.kernel.inside.app",
    "ipykernel.debugger",
    "IPython.extensions.storemagic",
    "IPython.core.completerlib",
    "IPython.core.debugger",
    "IPython.core.logger",
    "IPython.terminal.debugger",
    "multiprocessing.synchronize",
    "multiprocessing.connection",
    "multiprocessing.heap",
    "pdb",
    "IPython.core.oinspect",
    "tornado.platform.asyncio",
)
_PRELOADED_IF_PRESENT = ("numpy.random", "pandas")
_FORK_WARNING = re.compile(r"This process \(pid=\d+\) is multi-threaded, use of fork")


def main(harness: Channel) -> None:
    sys.modules["debugpy"] = None  # type: ignore[assignment]  # it is slow to load, and needs a network
    warden, app, *_ = (import_module(name) for name in _PRELOADED)
    for name in _PRELOADED_IF_PRESENT:
        with suppress(ModuleNotFoundError):
            import_module(name)
    app.prepare_app()
    _hide_fork_warning()
    readable_paths()  # found once, for every sandbox
    gc.collect()
    gc.freeze()  # so that a collection in a kernel does not copy every shared page
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with suppress(EOFError, BrokenPipeError):
        harness.send({})
        while True:
            request, (descriptor,) = harness.receive()
            channel = Channel(descriptor)
            try:
                fork(partial(warden.serve, channel, request), channel)
            except OSError as error:
                channel.send({"error": f"fork: {error.strerror}"})
            channel.close()


def _hide_fork_warning() -> None:
    """From 3.12, Python warns of a fork among threads, and a kernel always has ours. Code could reset a filter."""
    show = vars(warnings)["_showwarnmsg"]

    def show_others(warning: warnings.WarningMessage) -> None:
        if not _FORK_WARNING.match(str(warning.message)):
            show(warning)

    vars(warnings)["_showwarnmsg"] = show_others


if __name__ == "__main__":
    start_afresh()
    main(Channel(int(sys.argv.pop())))
