"""What a model's name means."""

import re
from typing import Literal, get_args

from circle_kernel.errors import InputError

Provider = Literal["gemini", "openai", "claude", "chat", "local"]
Cloud = Literal["vertex", "azure"]

_ALIASES = {"gemini-2.5": "gemini-2.5-flash"}
_PATTERNS: dict[Provider, str] = {
    "gemini": r"(gemini|gemma)-[\w.-]+",
    "openai": r"(ft:)?(gpt-[\w.:-]+|o\d[\w.:-]*)",
    "claude": r"claude-[\w.@-]+",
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
    cloud, bare = split_cloud(name)
    if cloud:  # the user names a deployment on Azure
        return f"{cloud}/{bare if cloud == 'azure' else _ALIASES.get(bare.lower(), bare.lower())}"
    if not name.startswith("ft:"):
        name = name.lower().removeprefix("models/")
    return _ALIASES.get(name, name)


def split_cloud(name: str) -> tuple[Cloud | None, str]:
    """`vertex/gemini-3.8-flash` is that model on Vertex AI."""
    prefix, _, rest = name.partition("/")
    for cloud in get_args(Cloud):
        if prefix.lower() == cloud and rest:
            return cloud, rest
    return None, name


def is_local(name: str) -> bool:
    return name.strip().lower().partition(":")[0] == "local"


def provider_of(name: str, base_url: str | None = None) -> Provider:
    if not name.strip():
        raise InputError("The model's name is empty.")
    if base_url:
        return "chat"
    if is_local(name):
        return "local"
    cloud, bare = split_cloud(resolve_name(name))
    if cloud == "azure" and re.fullmatch(r"[\w.-]+", bare, re.ASCII):
        return "openai"
    for provider, pattern in _PATTERNS.items():
        if re.fullmatch(pattern, bare, re.ASCII) and (
            not cloud or (cloud == "vertex" and provider != "openai")
        ):
            return provider
    raise InputError(
        f"No known provider has a model {name[:80]!r}. "
        "Use gemini-…, gemma-…, gpt-…, o…, claude-…, vertex/MODEL, azure/DEPLOYMENT, local or local:ID, "
        "or give its server with --base-url."
    )


def check_interpreter(name: str, base_url: str | None, interpreter: str) -> None:
    if interpreter == "hosted" and provider_of(name, base_url) in ("chat", "local"):
        subject = "A --base-url server" if base_url else "The local model"
        raise InputError(f"{subject} has no hosted interpreter: only Gemini, OpenAI and Claude models do.")


def version_warning(name: str, reported: str | None) -> str | None:
    """A warning if the provider says that another model answered than the one asked for."""
    if not reported or is_local(name):
        return None
    asked = split_cloud(resolve_name(name))[1].lower().replace("@", "-")
    answered = reported.lower().removeprefix("models/")
    if asked.endswith("-latest") or answered == name.strip().lower():
        return None
    if answered.startswith(asked) and _SNAPSHOT.fullmatch(answered[len(asked) :]):
        return None
    return f"Asked for {asked}, but {reported[:80]!r} answered. The results describe that model."
