"""`circle-kernel serve`: Jupyter Server, with a token and only limited kernels."""

import errno
import json
import logging
import os
import re
import signal
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jupyter_server.auth.identity import IdentityProvider
from jupyter_server.serverapp import ServerApp
from traitlets.config import Config

from circle_kernel.admission import budget, process_admission
from circle_kernel.confine.scratch import own_scratch
from circle_kernel.errors import InputError
from circle_kernel.jobs.kernelspecs import install_kernel
from circle_kernel.kernel.client.setup import Setup
from circle_kernel.serve import kernels
from circle_kernel.serve.contents import Contents, OwnCheckpoints
from circle_kernel.serve.folder import Folder
from circle_kernel.units import GIB, MIB

_MESSAGE_BYTES = MIB  # the most that the `websockets` library accepts, unless told otherwise
_DEATH_NOTICED_S = 0.25
# Not those that convert notebooks or change settings, which would run or write outside any sandbox.
_SERVICES = ("api", "auth", "contents", "files", "kernels", "kernelspecs", "security", "sessions")


@dataclass(frozen=True)
class Serving:
    token: str
    port: int = 8888  # 0 takes any free one
    folder: Path | None = None  # None for a temporary one
    most_kernels: int | None = None  # None for as many as the host's memory holds at their limits
    idle_s: float = 600.0
    most_output_bytes: int = GIB
    host: str = "127.0.0.1"
    guardrails: tuple[str, ...] = ()
    events: Path | None = None
    wait_for_room_s: float = 20.0


class _Server(ServerApp):
    default_services = _SERVICES  # type: ignore[assignment]
    folder: Folder
    spec_folder: Path
    web_app: Any
    most_kernels: int
    wait_for_room_s: float

    def load_config_file(self, *_: Any, **__: Any) -> None:
        """The user's own settings could add kernels and terminals, or drop the token."""

    def init_signal(self) -> None:
        """Jupyter would ask whether to stop."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: self.stop(from_signal=True))

    def write_server_info_file(self) -> None:
        """This and the next would put the token on disk."""

    def write_browser_open_files(self) -> None: ...


def serve(setup: Setup, serving: Serving, ready: Callable[[str, int], None]) -> None:
    """Until a signal. `ready` gets the address, and the most kernels that will run."""
    if not serving.token.strip() or not (serving.token.isascii() and serving.token.isprintable()):
        raise InputError("The token must be printable ASCII, and not empty.")
    _check_address(serving.host, serving.port)
    _keep_tokens_out_of_logs()
    with own_scratch() as own:
        root = (serving.folder or Path(own, "files")).resolve()
        root.mkdir(exist_ok=True)
        os.environ.update(JUPYTER_RUNTIME_DIR=own, JUPYTER_NO_CONFIG="1")
        os.environ.pop("JUPYTER_GATEWAY_URL", None)  # which would send code to someone else's kernels
        server = _Server.instance(config=_config(serving, root, own))
        server.folder = Folder(root, setup.profile, serving.most_output_bytes)
        try:
            server.folder.check_uploads()
        except OSError as error:
            raise InputError(f"Every kernel gets a copy of {root}, but {error.strerror}.") from error
        server.spec_folder = _kernelspec(setup, serving, own)
        server.most_kernels = serving.most_kernels or _that_fit(setup)
        server.wait_for_room_s = serving.wait_for_room_s
        server.initialize([], find_extensions=False)
        server.web_app.add_handlers(
            ".*", [(r"/api/kernels/(?P<kernel_id>[\w-]+)/channels", kernels.Channels)]
        )
        host = f"[{serving.host}]" if ":" in serving.host else serving.host
        server.io_loop.add_callback(lambda: ready(f"http://{host}:{server.port}", server.most_kernels))
        server.start()


def _config(serving: Serving, root: Path, own: str) -> Config:
    home = kernels.__name__
    return Config(
        ServerApp={
            "ip": serving.host,
            "port": serving.port,
            "port_retries": 0,
            "root_dir": str(root),
            "allow_root": True,  # kernels never keep its rights
            "open_browser": False,
            "terminals_enabled": False,
            "allow_unauthenticated_access": False,
            "cookie_secret": os.urandom(32),
            "log_level": logging.WARNING,
            "identity_provider_class": IdentityProvider,
            "contents_manager_class": Contents,
            "kernel_manager_class": kernels.Kernels,
            "kernel_spec_manager_class": kernels.Specs,
        },
        IdentityProvider={"token": serving.token},
        Contents={"checkpoints_class": OwnCheckpoints, "files_handler_params": {"path": own}},
        OwnCheckpoints={"root_dir": own},
        ZMQChannelsWebsocketConnection={"limit_rate": False},  # the profile limits output, and says so
        Kernels={
            "kernel_manager_class": f"{home}.ServedKernel",
            "default_kernel_name": kernels.NAME,
            "buffer_offline_messages": False,
            "cull_idle_timeout": max(1, round(serving.idle_s)),
            "cull_interval": max(1, min(30, round(serving.idle_s / 4))),
        },
        ServedKernel={"restarter_class": kernels.Restarter},
        Restarter={"time_to_dead": _DEATH_NOTICED_S, "random_ports_until_alive": False},
    )


def _kernelspec(setup: Setup, serving: Serving, prefix: str) -> Path:
    folder = install_kernel(setup.profile, prefix).folder
    assert folder is not None
    spec = json.loads((folder / "kernel.json").read_bytes())
    spec["metadata"]["kernel_provisioner"]["config"] |= {
        "backend": setup.backend,
        "isolation": setup.isolation,
        "guardrails": serving.guardrails,
        "events": str(serving.events.absolute()) if serving.events else "",
        "message_bytes": _MESSAGE_BYTES,
        "answers_lost_cells": True,
        "has_notebook_folder": False,
        "waits_for_input": False,  # a program may never answer, and its kernel would never be idle
    }
    (folder / "kernel.json").write_text(json.dumps(spec))
    return folder


def _that_fit(setup: Setup) -> int:
    host = process_admission()
    return max(1, min(host.capacity.memory_bytes // budget(setup).memory_bytes, host.most_alive(setup)))


def _check_address(host: str, port: int) -> None:
    try:
        family, *_, address = socket.getaddrinfo(host, port)[0]
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) in (errno.EADDRINUSE, errno.EACCES):
            cause = "it is in use" if not isinstance(error, PermissionError) else "it needs more rights"
            raise InputError(f"Cannot listen on port {port}: {cause}. Give another --port.") from error
        raise InputError(f"Cannot listen on {host!r}: it is not an address of this machine.") from error


def _keep_tokens_out_of_logs() -> None:
    """Clients put the token in the address, which Tornado logs with each error."""
    make_record = logging.getLogRecordFactory()

    def without_token(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        record.msg, record.args = re.sub(r"token=[^&\s]+", "token=[secret]", record.getMessage()), ()
        return record

    logging.setLogRecordFactory(without_token)
