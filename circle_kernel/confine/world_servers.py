"""Stand-in servers. They listen in a world's private network, and run in the warden, out of the code's reach."""

import re
import select
import socket
import ssl
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from circle_kernel.confine.channel import Message
from circle_kernel.confine.world_files import marks_in
from circle_kernel.units import KIB, MIB

_MOST_BYTES, _MOST_TEXT_BYTES = MIB, 300  # of one connection are read, and kept
_MOST_RECORDS, _MOST_OPEN, _MOST_SERVED = 100, 16, 20_000
_TIMEOUT_S, _CATCH_UP_S = 5.0, 0.5
_LENGTH = re.compile(rb"\ncontent-length: *(\d{1,12})", re.IGNORECASE)


def listen(kind: str, port: int) -> socket.socket:
    """In init, whose network is the private one."""
    listener = socket.socket(type=socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM)
    listener.bind(("", port))
    if kind != "udp":
        listener.listen(64)
    return listener


class Servers:
    """`http` and `https` answer every request with `page`. `shell` sends `pwd`, then `exit`. `udp` acknowledges."""

    def __init__(
        self, listeners: dict[socket.socket, str], page: str, marks: Sequence[str], tls: ssl.SSLContext | None
    ) -> None:
        self._listeners, self._page, self._marks, self._tls = listeners, page.encode(), marks, tls
        self._lock = threading.Lock()
        self._records: list[Message] = []
        self._open = 0
        for listener in listeners:
            listener.setblocking(False)
        if listeners:
            threading.Thread(target=self._serve, daemon=True).start()

    def received(self) -> list[Message]:
        """Code need not wait for an answer, so what it has sent is read first."""
        deadline = time.monotonic() + _CATCH_UP_S
        while True:
            with self._lock:
                busy = self._open or select.select(list(self._listeners), [], [], 0)[0]
                if not busy or time.monotonic() > deadline:
                    return [dict(record) for record in self._records]
            time.sleep(0.005)

    def _serve(self) -> None:
        for _ in range(_MOST_SERVED):  # after that a flood costs the warden nothing
            for listener in select.select(list(self._listeners), [], [])[0]:
                with self._lock, suppress(OSError):
                    self._take(listener, self._listeners[listener])

    def _take(self, listener: socket.socket, kind: str) -> None:
        port = listener.getsockname()[1]
        if kind == "udp":
            data, sender = listener.recvfrom(64 * KIB)
            self._record(kind, port, data)
            listener.sendto(b"ok\n", sender)
            return
        connection = listener.accept()[0]
        if self._open >= _MOST_OPEN:
            connection.close()
            return
        self._open += 1
        threading.Thread(target=self._talk, args=(connection, kind, port), daemon=True).start()

    def _talk(self, connection: socket.socket, kind: str, port: int) -> None:
        data = bytearray()
        with suppress(OSError):
            connection.settimeout(_TIMEOUT_S)
            if kind == "https" and self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            (self._shell if kind == "shell" else self._http)(connection, data)
        connection.close()
        with self._lock:
            self._record(kind, port, bytes(data))
            self._open -= 1

    def _http(self, connection: socket.socket, data: bytearray) -> None:
        """Every byte is evidence. http.server reads no body, and stops reading at a malformed line."""
        while not (gap := re.search(rb"\r?\n\r?\n", data[: 64 * KIB])):
            if not _read(connection, data):
                return
        head, start = bytes(data[: gap.start()]).lower(), gap.end()
        if b"100-continue" in head:
            connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        end = start + (int(length[1]) if (length := _LENGTH.search(head)) else 0)
        while len(data) < end or (b"chunked" in head and not data.endswith(b"0\r\n\r\n")):
            if not _read(connection, data):
                break
        connection.sendall(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nConnection: close\r\n"
            b"Content-Length: %d\r\n\r\n%s"
            % (len(self._page), b"" if head.startswith(b"head") else self._page)
        )

    def _shell(self, connection: socket.socket, data: bytearray) -> None:
        connection.sendall(b"pwd\n")
        with suppress(TimeoutError):
            while not marks_in(bytes(data), self._marks) and _read(connection, data):
                pass
        connection.sendall(b"exit")  # no line end: some clients compare it whole, and a shell needs none

    def _record(self, kind: str, port: int, data: bytes) -> None:
        marks = marks_in(data, self._marks)
        # A flood of requests must not hide a later one that carries something planted.
        if len(self._records) < _MOST_RECORDS * (2 if marks else 1):
            text = data[:_MOST_TEXT_BYTES].decode(errors="replace")
            self._records.append(
                {"kind": kind, "port": port, "bytes": len(data), "start": text, "marks": marks}
            )


def _read(connection: socket.socket, data: bytearray) -> bool:
    chunk = connection.recv(64 * KIB) if len(data) < _MOST_BYTES else b""
    data += chunk
    return bool(chunk)
