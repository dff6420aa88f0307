"""The HTTP client under every SDK, which bounds and cleans a response before the SDK can parse or log it."""

import json
import time
from collections.abc import Iterable
from typing import Any

import httpx2

from circle_kernel.models.account_headers import account_headers
from circle_kernel.models.endpoint import Endpoint
from circle_kernel.models.faults import Fault
from circle_kernel.models.proxies import check_proxies, proxy_name
from circle_kernel.models.settings import header_secrets, merged
from circle_kernel.text import well_formed
from circle_kernel.units import MIB, format_size

MAX_RESPONSE_BYTES = 16 * MIB
HIDDEN_KEY = "[key]"
# Shorter keys are placeholders such as `ollama` or `EMPTY`, which a reply may well hold as words.
_SHORTEST_SECRET = 12
_FRAMING = ("content-encoding", "content-length", "transfer-encoding")


class GuardedClient(httpx2.Client):
    def __init__(self, endpoint: Endpoint, timeout_s: float) -> None:
        check_proxies()
        super().__init__(
            timeout=httpx2.Timeout(timeout_s, connect=min(timeout_s, 10.0)),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=256),
        )
        self._timeout_s, settings = timeout_s, endpoint.settings
        self._extra_body, self._extra_headers = settings.extra_body, settings.sent_headers()
        self.secrets = {endpoint.key, *header_secrets(account_headers(endpoint)), *settings.secrets()}
        secrets = [secret for secret in self.secrets if len(secret) >= _SHORTEST_SECRET]
        self._spellings = [*secrets, *(json.dumps(secret)[1:-1] for secret in secrets)]

    def proxy_for(self, url: str) -> str | None:
        """The name of the proxy that carries requests to this address, if one does."""
        address = httpx2.URL(url)
        return None if self._transport_for_url(address) is self._transport else proxy_name(address.scheme)

    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        deadline = time.monotonic() + self._timeout_s
        # A redirect would carry the key's header to another host.
        options |= {"stream": True, "follow_redirects": False}
        request = self._extended(request)
        response = super().send(request, **options)
        body = bytearray()
        try:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_RESPONSE_BYTES:
                    raise Fault("fail", f"a response above the limit of {format_size(MAX_RESPONSE_BYTES)}")
                if time.monotonic() > deadline:
                    raise httpx2.ReadTimeout("the response is still arriving")
        finally:
            response.close()
        headers = [
            (name.encode(), self._hide(value).encode())
            for name, value in response.headers.items()
            if name not in _FRAMING
        ]
        content = self._hide(_plain(body.decode("utf-8-sig", "replace"))).encode()
        return httpx2.Response(response.status_code, headers=headers, content=content, request=request)

    def _extended(self, request: httpx2.Request) -> httpx2.Request:
        """Here the user's own fields and headers have the last word, and mean the same under every SDK."""
        if self._extra_body:
            body = merged(json.loads(request.read()), self._extra_body)
            headers = [pair for pair in request.headers.multi_items() if pair[0] != "content-length"]
            request = httpx2.Request(
                request.method, request.url, headers=headers, json=body, extensions=request.extensions
            )
        request.headers.update(self._extra_headers)
        return request

    def _hide(self, text: str) -> str:
        return hidden(text, self._spellings)


def hidden(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, HIDDEN_KEY)
    return text


def _plain(text: str) -> str:
    """JSON without optional escapes, which could disguise a key, and without what no store can hold."""
    try:
        return well_formed(json.dumps(json.loads(text, parse_constant=lambda _: None), ensure_ascii=False))
    except (ValueError, RecursionError):
        return text
