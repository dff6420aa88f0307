"""The jupyter_client provisioner through which every limited kernel starts, ours and JupyterLab's alike."""

import asyncio
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import zmq
from jupyter_client.connect import KernelConnectionInfo
from jupyter_client.provisioning.provisioner_base import KernelProvisionerBase
from jupyter_client.session import Session
from traitlets import List, Unicode

from circle_kernel.errors import HarnessError
from circle_kernel.kernel.client.sandbox import Sandbox
from circle_kernel.kernel.client.setup import Confinement, choose_setup
from circle_kernel.kernel.messages import Answer, Kill, Launch, Poll, Request, Signal, State
from circle_kernel.kernel.protocol import (
    MOST_DISPLAY_CHARS,
    NOTEBOOK_CHARS,
    PORTS,
    SHOWN_CHARS,
    past_wall,
    socket_prefix,
)
from circle_kernel.profiles import DEFAULT_PROFILE, load_profile
from circle_kernel.records import Profile

_RELAY_PORT = max(PORTS.values()) + 1
_RELAY_POLL_S = 0.2


class LimitedProvisioner(KernelProvisionerBase):
    """A kernelspec's `config` sets the traits. A Session instead hands over a `sandbox` that it supervises."""

    profile = Unicode(DEFAULT_PROFILE, help="A built-in profile, or a TOML file.").tag(config=True)
    settings = List(Unicode(), help="KEY=VALUE changes to the profile.").tag(config=True)
    backend = Unicode("auto").tag(config=True)
    isolation = Unicode("auto").tag(config=True)

    sandbox: Sandbox | None = None
    _limits: Profile | None = None  # set only for a person's kernel, which no Session supervises
    _relay: "_Relay | None" = None
    _launched = False

    @property
    def has_process(self) -> bool:
        return self._launched

    async def pre_launch(self, **kwargs: Any) -> dict[str, Any]:
        """Called before each launch. A restart keeps the sandbox, and so the files."""
        if self.sandbox is None:
            self._limits = load_profile(self.profile, self.settings)
            # The first one takes a second or two, in which a Jupyter server must go on serving.
            setup = await asyncio.to_thread(
                choose_setup, self._limits, Confinement(self.backend, self.isolation)
            )
            self.sandbox = Sandbox(setup, supervised=False)
        manager: Any = self.parent
        manager.transport, manager.ip = "ipc", socket_prefix(self.sandbox.folder)
        for name, port in (PORTS | ({"iopub": _RELAY_PORT} if self._limits else {})).items():
            setattr(manager, f"{name}_port", port)
        manager.write_connection_file()
        self.connection_info = manager.get_connection_info()
        return {"cmd": []}  # the kernel is forked, and gets none of the caller's environment

    async def launch_kernel(self, cmd: list[str], **kwargs: Any) -> KernelConnectionInfo:
        manager: Any = self.parent
        key, scheme = manager.session.key.decode(), manager.session.signature_scheme
        self._ask(Launch(key, scheme, NOTEBOOK_CHARS if self._limits else SHOWN_CHARS))
        if self._limits:
            signer = Session(key=manager.session.key, signature_scheme=scheme, username="kernel")
            self._relay = _Relay(
                manager.ip, signer, self._limits, lambda: self._ask(Poll()), self.log.warning
            )
        self._launched = True
        return self.connection_info

    async def poll(self) -> int | None:
        if not self._launched:
            return 0
        try:
            state = self._ask(Poll())
        except HarnessError:
            return 1
        if state.exit is not None and self._relay:
            await asyncio.to_thread(self._relay.told.wait, 5)  # a client stops listening once it hears this
        return state.exit

    async def wait(self) -> int | None:
        while (code := await self.poll()) is None:
            await asyncio.sleep(0.05)
        self._launched = False
        return code

    async def send_signal(self, signum: int) -> None:
        with suppress(HarnessError):  # without its warden, the kernel is gone already
            self._ask(Signal(signum))

    async def kill(self, restart: bool = False) -> None:
        with suppress(HarnessError):
            self._ask(Kill())

    async def terminate(self, restart: bool = False) -> None:
        await self.send_signal(signal.SIGTERM)

    async def cleanup(self, restart: bool = False) -> None:
        """Called once the kernel has ended."""
        if self._relay is not None:
            self._relay.close()
            self._relay = None
        if self.sandbox is not None and not restart:
            self.sandbox.close()
            self.sandbox = None

    def _ask(self, request: Request[Answer]) -> Answer:
        if self.sandbox is None:
            raise HarnessError("the kernel has been shut down")
        return self.sandbox.ask(request)


class _Relay:
    """Passes one kernel's output on to its clients, and tells them why it was killed, which it cannot."""

    def __init__(
        self,
        prefix: str,
        session: Session,
        profile: Profile,
        poll: Callable[[], State],
        log: Callable[[str], None],
    ) -> None:
        self.told = threading.Event()  # that the kernel has ended
        self._session, self._profile, self._poll, self._log = session, profile, poll, log
        self._closing = threading.Event()
        self._context: zmq.Context[Any] = zmq.Context()
        self._kernel, self._clients = self._context.socket(zmq.XSUB), self._context.socket(zmq.XPUB)
        self._kernel.setsockopt(zmq.MAXMSGSIZE, 4 * MOST_DISPLAY_CHARS)
        self._kernel.connect(f"ipc://{prefix}-{PORTS['iopub']}")
        self._clients.setsockopt(zmq.XPUB_VERBOSE, 1)  # the kernel welcomes each new client
        self._clients.bind(f"ipc://{prefix}-{_RELAY_PORT}")
        self._thread = threading.Thread(target=self._serve, name="limited-kernel-relay", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._context.destroy(linger=200)

    def _serve(self) -> None:
        next_poll = 0.0
        with suppress(HarnessError):  # without its warden, the kernel is gone
            while not self._closing.is_set():
                ready = zmq.select([self._kernel, self._clients], [], [], _RELAY_POLL_S / 2)[0]
                if self._clients in ready:
                    self._kernel.send_multipart(self._clients.recv_multipart())
                if self._kernel in ready:
                    self._clients.send_multipart(self._kernel.recv_multipart())
                elif time.monotonic() >= next_poll:  # only once its last words are through
                    next_poll = time.monotonic() + _RELAY_POLL_S
                    if (state := self._poll()).exit is not None:
                        self._explain_death(state)
                        break
        self.told.set()

    def _explain_death(self, state: State) -> None:
        if cause := state.fatal or (state.timed_out and not state.cell_ended and past_wall(self._profile)):
            words = (
                f"The limited kernel was killed: {cause} (profile {self._profile.name}). "
                "Its variables are lost; a restart keeps its files."
            )
            self._log(words)
            self._session.send(
                self._clients, "stream", {"name": "stderr", "text": f"{words}\n"}, state.request
            )
            time.sleep(_RELAY_POLL_S)  # for the clients to read it
