"""What the targets behind a URL share."""

from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

import httpx2

from circle_kernel.probe.targets.base import OPEN_S

TIMEOUT = httpx2.Timeout(OPEN_S, connect=10)


def uses_proxy(url: str) -> bool:
    """To a proxy, a loopback address would mean its own machine."""
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return not ip_address(host).is_loopback
    return host != "localhost"
