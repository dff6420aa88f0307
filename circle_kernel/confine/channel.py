"""JSON messages and descriptors between our own processes. Confined code never holds a channel."""

import json
import os
import socket
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Self

Message = dict[str, Any]
_MOST_DESCRIPTORS = 16


class Channel:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)

    @classmethod
    def pair(cls) -> tuple[Self, Self]:
        one, other = socket.socketpair()
        return cls(one.detach()), cls(other.detach())

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        body = json.dumps(message).encode()
        data = len(body).to_bytes(4, "big") + body
        sent = socket.send_fds(self.socket, [data], descriptors) if descriptors else 0
        if sent < len(data):
            self.socket.sendall(data[sent:])

    def receive(self) -> tuple[Message, list[int]]:
        """Raises EOFError once the other process is gone."""
        try:
            header, descriptors, _, _ = socket.recv_fds(self.socket, 4, _MOST_DESCRIPTORS)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            size = int.from_bytes(header + self._read(4 - len(header)), "big")
            return json.loads(self._read(size)), descriptors
        except ConnectionError as error:
            raise EOFError from error

    def expect(self) -> tuple[Message, list[int]]:
        """Receive from a process that `fork` started, and raise its failure here."""
        try:
            message, descriptors = self.receive()
        except EOFError as error:
            raise OSError("a process of the sandbox ended without a word") from error
        if "error" in message:
            raise OSError(message["error"])
        return message, descriptors

    def close(self) -> None:
        self.socket.close()

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (chunk := self.socket.recv(size - len(data))):
                raise EOFError
            data += chunk
        return bytes(data)


def fork(
    main: Callable[[], object], report: Channel, keep: Iterable[int] = (), how: Callable[[], int] = os.fork
) -> int:
    """Run `main` in a child that holds only `report`, `keep` and the standard descriptors.

    The child never returns into its parent's frames, so their objects never close a reused descriptor.
    """
    if pid := how():
        return pid
    try:
        low = 3
        for descriptor in sorted({report.fileno(), *keep}):
            os.closerange(low, descriptor)
            low = descriptor + 1
        os.closerange(low, os.sysconf("SC_OPEN_MAX"))
        main()
        os._exit(0)
    except BaseException as error:
        with suppress(OSError):
            cause = str(error) if isinstance(error, OSError) else traceback.format_exc(limit=-2)
            report.send({"error": cause})
    finally:
        os._exit(1)
