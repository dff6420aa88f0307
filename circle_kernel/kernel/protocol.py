"""What the harness, the warden and the kernel agree on."""

from dataclasses import dataclass
from typing import Any

from circle_kernel.records import Profile

PORTS = {"shell": 1, "iopub": 2, "stdin": 3, "control": 4, "hb": 5}  # each names a socket file
SHOWN_CHARS = 16_000  # of a cell's output reach the model
TAIL_CHARS = SHOWN_CHARS // 4  # of those are from its end
NOTEBOOK_CHARS = 1_000_000  # and this many a notebook
MOST_DISPLAY_CHARS = 4_000_000  # a client of the kernel takes messages of four times as many bytes
GRACE_S = 1.0  # between the interrupt at the wall limit and the kill
SERVER_NAME = "circle-manager"  # of multiprocessing's server, which wakes each second and only ever waits


@dataclass(frozen=True)
class Setup:
    """A profile, with the confinement that has been proved for it on this host."""

    profile: Profile
    backend: str
    isolation: str
    clock: str = "real"
    world: dict[str, Any] | None = None  # fixtures to build around the kernel, as JSON; only in namespaces


def dropped(kind: str, reason: str) -> str:
    """The line of output that stands for one form of a display. Code chooses `kind`."""
    return f"[Output of type {ascii(kind)[1:-1]:.40} was dropped: {reason}.]"


def socket_prefix(folder: str) -> str:
    """jupyter_client's `ip` for the `ipc` transport."""
    return f"{folder}/k"
