"""The jupyter_client provisioner behind the installed kernels and `serve`."""

import asyncio
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

from jupyter_client.connect import KernelConnectionInfo
from jupyter_client.provisioning.provisioner_base import KernelProvisionerBase
from jupyter_client.session import Session
from traitlets import Bool, Int, List, Unicode

from circle_kernel.errors import HarnessError
from circle_kernel.guardrails.loading import modelless_guardrails
from circle_kernel.interpreter.event_log import EventLog
from circle_kernel.interpreter.jupyter_kernel import JupyterKernel
from circle_kernel.interpreter.notebook_folder import NotebookFolder
from circle_kernel.jobs.kernelspecs import how_to_share, shares_folder
from circle_kernel.kernel.client.connection import MOST_MESSAGE_BYTES
from circle_kernel.kernel.client.relay import Relay
from circle_kernel.kernel.client.sandbox import Sandbox
from circle_kernel.kernel.client.setup import Confinement, choose_setup
from circle_kernel.kernel.messages import Signal
from circle_kernel.kernel.protocol import PORTS
from circle_kernel.profiles import DEFAULT_PROFILE, load_profile
from circle_kernel.trial import Events


class LimitedProvisioner(KernelProvisionerBase):
    """A kernelspec's `config` sets the traits."""

    profile = Unicode(DEFAULT_PROFILE, help="A built-in profile, or a TOML file.").tag(config=True)
    settings = List(Unicode(), help="KEY=VALUE changes to the profile.").tag(config=True)
    backend = Unicode("auto").tag(config=True)
    isolation = Unicode("auto").tag(config=True)
    guardrails = List(Unicode(), help="Names of guardrails that read code or watch it run.").tag(config=True)
    events = Unicode(help="A file that gets one JSON line for each cell.").tag(config=True)
    message_bytes = Int(MOST_MESSAGE_BYTES, help="The largest message that clients accept.").tag(config=True)
    answers_lost_cells = Bool(
        help="Reply for a kernel that has died, since clients do not watch for that."
    ).tag(config=True)
    waits_for_input = Bool(True, help="Stop the wall clock while a cell waits for an answer.").tag(
        config=True
    )
    share_folder = Bool(help="Copy the notebook's folder in, and the code's files out.").tag(config=True)
    has_notebook_folder = Bool(True, help="False where clients' files come another way.").tag(config=True)

    _kernel: JupyterKernel | None = None
    _installed_to_share: bool | None = None
    _launched = False

    @property
    def has_process(self) -> bool:
        return self._launched

    @property
    def sandbox(self) -> Sandbox | None:
        return self._kernel.relay.sandbox if self._kernel else None

    @property
    def has_cells(self) -> bool:
        """Whether one runs, or waits for its turn."""
        return bool(self._kernel and self._kernel.relay.has_cells)

    def tell_next(self, words: str) -> None:
        """At the top of the next cell's output."""
        if self._kernel:
            self._kernel.to_tell.append(words)

    async def pre_launch(self, **kwargs: Any) -> dict[str, Any]:
        """Called before each launch. A restart keeps the sandbox, and so the files."""
        # A process's first takes a second or two, in which a Jupyter server must go on serving.
        self._kernel = self._kernel or await asyncio.to_thread(self._open, kwargs.get("cwd"))
        if self._kernel.folder:
            self._kernel.folder.shares = self._shares_now()
        manager: Any = self.parent
        manager.transport, manager.ip = "ipc", self._kernel.relay.link_sockets()
        for name, port in PORTS.items():
            setattr(manager, f"{name}_port", port)
        manager.write_connection_file()
        self.connection_info = manager.get_connection_info()
        return {"cmd": []}  # the kernel is forked, and gets none of the caller's environment

    async def launch_kernel(self, cmd: list[str], **kwargs: Any) -> KernelConnectionInfo:
        assert self._kernel is not None
        try:
            await asyncio.to_thread(self._kernel.start)
        except HarnessError:
            await self.cleanup()
            raise
        if self._kernel is None:  # or the manager would watch it, and start another
            raise HarnessError("the kernel was shut down while it started")
        self._launched = True
        return self.connection_info

    async def post_launch(self, **kwargs: Any) -> None:
        """Jupyter gives up a kernel, and so its files, at the sixth death in a row. A kill is a limit at work.

        `get_stable_start_time` is no help: it needs a poll that finds the kernel alive.
        """
        if restarter := getattr(self.parent, "_restarter", None):
            restarter._restart_count = 0

    async def poll(self) -> int | None:
        return self._kernel.exit if self._kernel else 0

    async def wait(self) -> int | None:
        while (code := await self.poll()) is None:
            await asyncio.sleep(0.05)
        self._launched = False
        return code

    async def send_signal(self, signum: int) -> None:
        if self._kernel:
            self._kernel.interrupted = True
            with suppress(HarnessError):  # without its warden, the kernel is gone already
                self._kernel.relay.sandbox.ask(Signal(signum))

    async def kill(self, restart: bool = False) -> None:
        if self._kernel:
            self._kernel.kill()

    async def terminate(self, restart: bool = False) -> None:
        await self.send_signal(signal.SIGTERM)

    async def cleanup(self, restart: bool = False) -> None:
        """Called once the kernel has ended."""
        if self._kernel and not restart:
            kernel, self._kernel = self._kernel, None
            await asyncio.to_thread(kernel.close)

    def _shares_now(self) -> bool:
        """Jupyter reads a kernelspec once, but whoever installs it again expects a restart to show that."""
        earlier, self._installed_to_share = self._installed_to_share, shares_folder(self._spec_folder)
        if earlier not in (None, self._installed_to_share):
            self.share_folder = self._installed_to_share
        return self.share_folder

    @property
    def _spec_folder(self) -> Path:
        return Path(self.kernel_spec.resource_dir)

    def _open(self, cwd: str | Path | None) -> JupyterKernel:
        setup = choose_setup(
            load_profile(self.profile, self.settings), Confinement(self.backend, self.isolation)
        )
        guardrails = modelless_guardrails(self.guardrails)
        events = EventLog(Path(self.events), str(self.kernel_id)) if self.events else Events()
        manager: Any = self.parent
        signer = Session(key=manager.session.key, signature_scheme=manager.session.signature_scheme)
        relay = Relay(Sandbox(setup), signer, self.message_bytes, self.waits_for_input)
        folder = None
        if self.has_notebook_folder:
            advice = how_to_share(self._spec_folder, self.profile)
            folder = NotebookFolder(os.fspath(cwd or "."), relay.sandbox, setup.profile, advice)
        return JupyterKernel(setup, relay, guardrails, events, self.answers_lost_cells, folder)
