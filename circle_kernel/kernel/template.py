"""The warm template: a process with no keys and the slow imports done, from which every sandbox is forked."""

import gc
import signal
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module

from circle_kernel.confine.channel import Channel, fork

# The package is not visible inside a sandbox, so all of ours that a kernel uses is loaded here too.
_PRELOADED = (
    "circle_kernel.kernel.warden.server",
    "circle_kernel.kernel.inside.app",
    "numpy.random",
    "pandas",
    "ipykernel.debugger",
    "IPython.extensions.storemagic",
    "IPython.core.completerlib",
    "IPython.core.debugger",
    "IPython.core.logger",
    "IPython.terminal.debugger",
    "multiprocessing.synchronize",
    "pdb",
    "IPython.core.oinspect",
    "tornado.platform.asyncio",
)


def main(harness: Channel) -> None:
    sys.modules["debugpy"] = None  # type: ignore[assignment]  # it is slow to load, and needs a network
    warden, app, *_ = (import_module(name) for name in _PRELOADED)
    app.prepare_shell()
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


if __name__ == "__main__":
    main(Channel(int(sys.argv.pop())))
