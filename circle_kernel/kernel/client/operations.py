"""A cell that runs a program or moves a file, in place of code. The kernel's answers are as untrusted as its output."""

import json
import os
from contextlib import suppress
from typing import Any
from uuid import uuid4

from circle_kernel.kernel.extras import OPERATION_HOOK, PIECE_BYTES


class Operation:
    """`request` has a `kind`, and the arguments of that method in `kernel/inside/operations.py`."""

    def __init__(self, request: dict[str, Any], given: bytes = b"", kept_bytes: int = 0) -> None:
        token = uuid4().hex
        self.code = f"__import__('sys').{OPERATION_HOOK}({token!r})"
        self.opening = [token.encode(), json.dumps(request).encode()]
        self.result: dict[str, Any] | None = None  # None if the cell was ended first
        self._unsent, self._kept_bytes = memoryview(given), kept_bytes
        self._streams = {b"out": bytearray(), b"err": bytearray()}

    @property
    def stdout(self) -> bytes:
        """Its end, if there was more than `kept_bytes`."""
        return bytes(self._streams[b"out"])

    @property
    def stderr(self) -> bytes:
        return bytes(self._streams[b"err"])

    def answer(self, frames: list[bytes]) -> list[bytes] | None:
        """The kernel waits for this before it sends more."""
        if len(frames) != 3 or frames[0] != self.opening[0]:
            return None
        token, kind, data = frames
        piece = b""
        if kind == b"in":
            piece, self._unsent = bytes(self._unsent[:PIECE_BYTES]), self._unsent[PIECE_BYTES:]
        elif (stream := self._streams.get(kind)) is not None:
            stream += data
            del stream[: max(0, len(stream) - self._kept_bytes)]
        else:
            with suppress(ValueError, TypeError, RecursionError):
                self.result = dict(json.loads(data))
        return [token, piece]

    def check(self, path: str) -> None:
        """Raises what the kernel met, as the usual class, such as FileNotFoundError."""
        if self.result and "errno" in self.result:
            if isinstance(number := self.result["errno"], int) and 0 < number < 256:
                raise OSError(number, os.strerror(number), path)
            raise ValueError(str(self.result.get("words"))[:200])
