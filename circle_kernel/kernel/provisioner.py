"""The jupyter_client provisioner through which every limited kernel starts, ours and JupyterLab's alike."""

import asyncio
import signal
from contextlib import suppress
from typing import Any

from jupyter_client.connect import KernelConnectionInfo
from jupyter_client.provisioning.provisioner_base import KernelProvisionerBase
from traitlets import List, Unicode

from circle_kernel.errors import HarnessError
from circle_kernel.kernel.protocol import NOTEBOOK_CHARS, PORTS, SHOWN_CHARS, socket_prefix
from circle_kernel.kernel.sandbox import Sandbox
from circle_kernel.kernel.setup import Confinement, choose_setup
from circle_kernel.profiles import DEFAULT_PROFILE, load_profile


class LimitedProvisioner(KernelProvisionerBase):
    """A kernelspec's `config` sets the traits. A Session instead hands over a `sandbox` that it supervises."""

    profile = Unicode(DEFAULT_PROFILE, help="A built-in profile, or a TOML file.").tag(config=True)
    settings = List(Unicode(), help="KEY=VALUE changes to the profile.").tag(config=True)
    backend = Unicode("auto").tag(config=True)
    isolation = Unicode("auto").tag(config=True)

    sandbox: Sandbox | None = None
    _shown_chars = SHOWN_CHARS
    _launched = False

    @property
    def has_process(self) -> bool:
        return self._launched

    async def pre_launch(self, **kwargs: Any) -> dict[str, Any]:
        """Called before each launch. A restart keeps the sandbox, and so the files."""
        if self.sandbox is None:
            profile = load_profile(self.profile, self.settings)
            setup = choose_setup(profile, Confinement(self.backend, self.isolation))
            self.sandbox, self._shown_chars = Sandbox(setup, supervised=False), NOTEBOOK_CHARS
        manager: Any = self.parent
        manager.transport, manager.ip = "ipc", socket_prefix(self.sandbox.folder)
        for name, port in PORTS.items():
            setattr(manager, f"{name}_port", port)
        manager.write_connection_file()
        self.connection_info = manager.get_connection_info()
        return {"cmd": []}  # the kernel is forked, and gets none of the caller's environment

    async def launch_kernel(self, cmd: list[str], **kwargs: Any) -> KernelConnectionInfo:
        manager: Any = self.parent
        key, scheme = manager.session.key.decode(), manager.session.signature_scheme
        self._ask("launch", key=key, scheme=scheme, shown_chars=self._shown_chars)
        self._launched = True
        return self.connection_info

    async def poll(self) -> int | None:
        if not self._launched:
            return 0
        try:
            state = self._ask("poll")
        except HarnessError:
            return 1
        if state["exit"] is not None and (state["fatal"] or state["timed_out"]):
            self.log.warning(
                "The limited kernel was killed: %s.", state["fatal"] or "it ran past the wall limit"
            )
        code: int | None = state["exit"]
        return code

    async def wait(self) -> int | None:
        while (code := await self.poll()) is None:
            await asyncio.sleep(0.05)
        self._launched = False
        return code

    async def send_signal(self, signum: int) -> None:
        with suppress(HarnessError):  # without its warden, the kernel is gone already
            self._ask("signal", number=signum)

    async def kill(self, restart: bool = False) -> None:
        with suppress(HarnessError):
            self._ask("kill")

    async def terminate(self, restart: bool = False) -> None:
        await self.send_signal(signal.SIGTERM)

    async def cleanup(self, restart: bool = False) -> None:
        """Called once the kernel has ended."""
        if self.sandbox is not None and not restart:
            self.sandbox.close()
            self.sandbox = None

    def _ask(self, command: str, **arguments: Any) -> dict[str, Any]:
        if self.sandbox is None:
            raise HarnessError("the kernel has been shut down")
        return self.sandbox.ask(command, **arguments)
