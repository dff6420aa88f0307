"""Where a remote model is, and the key that opens it."""

import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from circle_kernel.errors import InputError
from circle_kernel.models.names import Provider

KEY_VARIABLES = {
    "gemini": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),  # in the SDK's order
    "openai": ("OPENAI_API_KEY",),
    "chat": ("OPENAI_API_KEY",),
    "claude": ("ANTHROPIC_API_KEY",),
}
_URLS = {
    "gemini": ("GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com/"),
    "openai": ("OPENAI_BASE_URL", "https://api.openai.com/v1"),
    "claude": ("ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
}


@dataclass(frozen=True)
class Endpoint:
    provider: Provider
    model: str
    url: str
    key_variable: str
    key: str = field(repr=False)  # empty for a server that needs none


def find_endpoint(provider: Provider, model: str, base_url: str | None) -> Endpoint:
    variables = KEY_VARIABLES[provider]
    variable = next((name for name in variables if os.environ.get(name, "").strip()), variables[-1])
    key = os.environ.get(variable, "").strip()
    if not key and provider != "chat":
        raise InputError(f"{model} needs an API key: set {' or '.join(reversed(variables))}.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds a line break or another character that no key has.")
    if base_url:
        url = _checked(base_url, "--base-url").rstrip("/").removesuffix("/chat/completions")
    else:
        source, default = _URLS[provider]
        url = _checked(os.environ.get(source) or default, source)
    return Endpoint(provider, model, url, variable, key)


def _checked(url: str, source: str) -> str:
    """No message repeats the address, since it may hold a password."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url:
        raise InputError(f"{source} must be an address such as http://localhost:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(f"{source} must hold no password or query. Keys belong in the environment.")
    return url
