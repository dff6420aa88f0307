"""How a person's kernel tells its warden that a cell begins or ends, and learns which limit the cell met.

A Session says this for its own kernels. Code could silence the bell, but the limits do not depend on it.
"""

import json
import os
import select
from contextlib import suppress
from typing import Any

MOST_BYTES = 4096
_PATIENCE_S = 5.0


def ring(descriptor: int, request: dict[str, Any] | None = None) -> str:
    """In the kernel: with the header of the cell that begins, or with none at its end. Returns the notice."""
    with suppress(OSError, ValueError):  # the code may have closed the descriptor
        while select.select([descriptor], [], [], 0)[0] and os.read(descriptor, MOST_BYTES):
            pass  # an answer that an interrupt kept us from reading
        os.write(descriptor, json.dumps(request, default=str).encode()[:MOST_BYTES])
        if select.select([descriptor], [], [], _PATIENCE_S)[0]:
            return os.read(descriptor, MOST_BYTES).decode(errors="replace").strip()
    return ""


def read_request(data: bytes) -> dict[str, str]:
    """In the warden. Empty for anything but a header."""
    with suppress(ValueError, RecursionError):
        if isinstance(header := json.loads(data), dict) and "msg_id" in header:
            return {key: str(value) for key, value in header.items() if value is not None}
    return {}
