"""Naming the proxies that the environment sets, so that their faults are not taken for the server's."""

import os
from urllib.request import getproxies

import httpx2

from circle_kernel.errors import InputError
from circle_kernel.text import printable


def check_proxies() -> None:
    """The HTTP clients set up every proxy as they open, even one that NO_PROXY then passes by."""
    for scheme, address in getproxies().items():
        if scheme in ("http", "https", "all"):
            try:
                httpx2.HTTPTransport(proxy=address if "://" in address else f"http://{address}", verify=False)
            except ImportError:
                raise InputError(f"To use {proxy_name(scheme)}, run `pip install socksio`.") from None
            except (ValueError, httpx2.InvalidURL):  # their messages can quote a password
                raise InputError(
                    f"Cannot use {proxy_name(scheme)}: give http://, https://, socks5:// or socks5h://, "
                    "then a host and a port, or unset it."
                ) from None


def proxy_name(scheme: str) -> str:
    """The proxy for addresses of this scheme and its variable, without any user or password."""
    proxies = getproxies()
    scheme = scheme if scheme in proxies else "all"
    address, variable = proxies.get(scheme, ""), f"{scheme}_proxy"
    kind, separator, _ = address.partition("://")
    if "@" in address:
        address = (kind + separator if kind.isalnum() else "") + address.rpartition("@")[2]
    return printable(f"the proxy {address} ({variable if os.environ.get(variable) else variable.upper()})")
