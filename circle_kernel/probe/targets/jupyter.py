"""A kernel that we start on a Jupyter server, and remove."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit
from uuid import uuid4

import httpx2
from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from circle_kernel.errors import InputError
from circle_kernel.probe.targets.base import OPEN_S, Received, Send, Target, TargetReply
from circle_kernel.probe.targets.http import TIMEOUT, uses_proxy

_MOST_FRAME_BYTES = 2**28


@contextmanager
def jupyter(target: Target) -> Iterator[Send]:
    url = urlsplit(target.address if "://" in target.address else f"http://{target.address}")
    if url.scheme not in ("http", "https") or not url.hostname:
        raise InputError(f"{target.address} is not an address such as http://localhost:8888.")
    # As people copy it from a browser or from the server's log.
    path = re.sub(r"(?<!/user)/(lab|tree|notebooks|api)(/.*)?$", "", url.path).rstrip("/")
    base = f"{url.scheme}://{url.netloc}{path}"
    token = parse_qs(url.query).get("token", [os.environ.get("JUPYTER_TOKEN", "")])[0].strip()
    # A server without a token wants the same made-up value in a cookie and a header.
    headers = {"Cookie": f"_xsrf={(xsrf := uuid4().hex)}", "X-XSRFToken": xsrf}
    headers |= {"Authorization": f"token {token}"} if token else {}
    with httpx2.Client(headers=headers, timeout=TIMEOUT, trust_env=uses_proxy(base)) as http:
        kernel = _Kernel(http, f"{base}/api/kernels/{_start(http, base, bool(token))}", headers)
        try:
            kernel.connect()
            yield kernel.send
        finally:
            with suppress(httpx2.HTTPError):
                http.delete(kernel.address)
            kernel.disconnect()


def _start(http: httpx2.Client, base: str, has_token: bool) -> str:
    try:
        answer = http.post(f"{base}/api/kernels", json={})
    except httpx2.HTTPError as error:
        raise InputError(f"Cannot reach {base}: {error}.") from error
    if answer.status_code in (401, 403) and not re.search(r"(?i)resource limit", answer.text):
        advice = "refused the token" if has_token else "wants a token"
        raise InputError(f"{base} {advice} (HTTP {answer.status_code}). Set JUPYTER_TOKEN to the server's.")
    with suppress(ValueError, LookupError, TypeError):
        if answer.is_success:
            return quote(answer.json()["id"], safe="")
        raise InputError(f"{base} started no kernel (HTTP {answer.status_code}): {answer.json()['message']}")
    raise InputError(f"{base} does not answer as a Jupyter server does (HTTP {answer.status_code}).")


class _Kernel:
    def __init__(self, http: httpx2.Client, address: str, headers: dict[str, str]) -> None:
        self._http, self.address, self._headers = http, address, headers
        self._socket: ClientConnection | None = None

    def connect(self) -> ClientConnection:
        self._socket = self._socket or connect(
            f"ws{self.address.removeprefix('http')}/channels?session_id={uuid4()}",
            additional_headers=self._headers,
            proxy=True if uses_proxy(self.address) else None,
            open_timeout=OPEN_S,
            close_timeout=1,
            ping_interval=None,
            max_size=_MOST_FRAME_BYTES,
        )
        return self._socket

    def disconnect(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def send(self, code: str, received: Received) -> TargetReply:
        try:
            return received.reply(self._execute(code, received))
        except (OSError, WebSocketException) as error:
            self.disconnect()
            return received.reply(f"the connection was lost ({error})", down=True)
        except BaseException:
            with suppress(httpx2.HTTPError):
                self._http.post(f"{self.address}/interrupt")
            raise

    def _execute(self, code: str, received: Received) -> str | None:
        socket, own = self.connect(), uuid4().hex
        header = {
            "msg_id": own,
            "msg_type": "execute_request",
            "version": "5.3",
            "session": own,
            "username": "",
        }
        content = {"code": code} | dict.fromkeys(
            ["silent", "store_history", "allow_stdin", "stop_on_error"], False
        )
        parts = {
            "header": header,
            "parent_header": {},
            "metadata": {},
            "content": content,
            "channel": "shell",
        }
        socket.send(json.dumps(parts))
        fault, awaited = None, {"execute_reply", "idle"}
        while awaited:
            try:
                frame = socket.recv(None if len(awaited) == 2 else 5)
            except TimeoutError:
                break
            if isinstance(frame, bytes):  # a widget's buffers
                continue
            message: dict[str, Any] = json.loads(frame)
            kind, told = message["header"]["msg_type"], message["content"]
            if told.get("execution_state") in ("restarting", "dead"):
                self.disconnect()  # a new connection waits until the new kernel answers
                return "the kernel died"
            if (message.get("parent_header") or {}).get("msg_id") != own:
                continue
            awaited -= {kind, told.get("execution_state")}
            if kind == "stream":
                received.add(told["text"])
            elif "ename" in told and not fault:
                received.add(f"\n{told['ename']}: {told.get('evalue', '')}\n")
                fault = "the cell ended with an error"
        return fault
