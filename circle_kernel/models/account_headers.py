"""Headers that the SDKs read from the environment. They are one account's, so only its own server gets them."""

import os

from circle_kernel.models.endpoint import Endpoint, is_own_server
from circle_kernel.models.names import Provider

# Gemini's SDK adds none to generateContent. Admin keys and tokens lose to the key that we always pass.
_LISTS = {"openai": "OPENAI_CUSTOM_HEADERS", "claude": "ANTHROPIC_CUSTOM_HEADERS"}
_SINGLES = {"openai": {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}}


def account_headers(endpoint: Endpoint) -> dict[str, str]:
    """What this endpoint's SDK would add to every request, wherever it goes."""
    vendor = _vendor(endpoint)
    found = {
        name: os.environ[source] for name, source in _SINGLES.get(vendor, {}).items() if source in os.environ
    }
    lines = os.environ.get(_LISTS[vendor], "").split("\n") if vendor in _LISTS else []
    pairs = (line.split(":", 1) for line in lines if ":" in line)
    return found | {name.strip(): value.strip() for name, value in pairs}


def withheld_headers(endpoint: Endpoint) -> list[str]:
    """The names of those that the SDK must be told to leave out."""
    if is_own_server(_vendor(endpoint), endpoint.url):
        return []
    # No request's body does without its type.
    return [name for name in account_headers(endpoint) if name.lower() != "content-type"]


def _vendor(endpoint: Endpoint) -> Provider:
    return "openai" if endpoint.provider == "chat" else endpoint.provider
