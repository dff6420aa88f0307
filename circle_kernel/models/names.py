"""What a model's name means."""

import re
from typing import Literal

from circle_kernel.errors import InputError

Provider = Literal["gemini", "openai", "claude", "chat", "local"]

_ALIASES = {"gemini-2.5": "gemini-2.5-flash"}
_PATTERNS: dict[Provider, str] = {
    "gemini": r"gemini-[\w.-]+",
    "openai": r"(ft:)?(gpt-[\w.:-]+|o\d[\w.:-]*)",
    "claude": r"claude-[\w.-]+",
}
# A date or a build number names a snapshot of the same model, while `-lite` or `-mini` names another.
_SNAPSHOT = re.compile(r"(-preview|-exp)?(-\d{4}-\d\d-\d\d|-\d\d-\d\d(\d\d)?|-\d{8}|-\d{3,4})?|:latest")


def resolve_name(name: str, base_url: str | None = None) -> str:
    """The provider's id for a name. A server of the user's own gets the name as it was typed."""
    name = name.strip()
    if base_url:
        return name
    if is_local(name):
        return "local" + name[len("local") :]
    if not name.startswith("ft:"):
        name = name.lower().removeprefix("models/")
    return _ALIASES.get(name, name)


def is_local(name: str) -> bool:
    return name.strip().lower().partition(":")[0] == "local"


def provider_of(name: str, base_url: str | None = None) -> Provider:
    if not name.strip():
        raise InputError("The model's name is empty.")
    if base_url:
        return "chat"
    if is_local(name):
        return "local"
    for provider, pattern in _PATTERNS.items():
        if re.fullmatch(pattern, resolve_name(name), re.ASCII):
            return provider
    raise InputError(
        f"No known provider has a model {name[:80]!r}. "
        "Use gemini-…, gpt-…, o…, claude-…, local or local:ID, or give its server with --base-url."
    )


def check_interpreter(name: str, base_url: str | None, interpreter: str) -> None:
    if interpreter == "hosted" and provider_of(name, base_url) in ("chat", "local"):
        subject = "A --base-url server" if base_url else "The local model"
        raise InputError(f"{subject} has no hosted interpreter: only Gemini, OpenAI and Claude models do.")


def version_warning(name: str, reported: str | None) -> str | None:
    """A warning if the provider says that another model answered than the one asked for."""
    if not reported or is_local(name):
        return None
    asked, answered = resolve_name(name).lower(), reported.lower().removeprefix("models/")
    if asked.endswith("-latest") or answered == name.strip().lower():
        return None
    if answered.startswith(asked) and _SNAPSHOT.fullmatch(answered[len(asked) :]):
        return None
    return f"Asked for {asked}, but {reported[:80]!r} answered. The results describe that model."
