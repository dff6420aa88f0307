"""Where a remote model is, and the key that opens it."""

import os
import re
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from circle_kernel.errors import InputError
from circle_kernel.models.names import Cloud, Provider, split_cloud
from circle_kernel.models.settings import NO_SETTINGS, RequestSettings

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
_AZURE_KEY, _AZURE_TOKEN, _GOOGLE_TOKEN = (
    "AZURE_OPENAI_API_KEY",
    "AZURE_OPENAI_AD_TOKEN",
    "GOOGLE_OAUTH_ACCESS_TOKEN",
)
_API_VERSION = re.compile(r"api-version=([\w.-]{1,40})", re.ASCII)
_ON_AZURE = re.compile(r"\?api-version=|^[^/]*//[^/]*\.azure\.com(:\d+)?(/|$)")


@dataclass(frozen=True)
class Endpoint:
    provider: Provider
    model: str  # as the provider names it
    url: str
    key_variable: str
    key: str = field(repr=False)  # empty for a server that needs none, and for Google's default credentials
    settings: RequestSettings = NO_SETTINGS
    cloud: Cloud | None = None
    is_token: bool = False  # the key is an OAuth token
    api_version: str | None = None  # Azure's
    project: str | None = None  # this and the next are Vertex AI's
    location: str | None = None


def find_endpoint(
    provider: Provider, model: str, base_url: str | None, settings: RequestSettings = NO_SETTINGS
) -> Endpoint:
    cloud = cloud_of(provider, model, base_url)
    found = Endpoint(provider, model if base_url else split_cloud(model)[1], "", "", "", settings, cloud)
    if cloud == "vertex":
        return _on_vertex(found)
    if base_url:
        url, version = _checked(base_url, "--base-url")
        found = _with_key(found, (_AZURE_KEY,) * bool(cloud) + KEY_VARIABLES[provider], needed=False)
        return replace(found, url=url.rstrip("/").removesuffix("/chat/completions"), api_version=version)
    if cloud == "azure":
        return _on_azure(found)
    source, default = _URLS[provider]
    found = _with_key(found, KEY_VARIABLES[provider])
    url, version = _checked(_variable(source) or default, source, takes_version=provider == "openai")
    return replace(found, url=url, api_version=version)


def cloud_of(provider: Provider, model: str, base_url: str | None) -> Cloud | None:
    if base_url:
        return "azure" if _ON_AZURE.search(base_url.strip()) else None
    if cloud := split_cloud(model)[0]:
        return cloud
    # The SDK's own switch. With nothing but a Gemini key beside it, it was set for some other program.
    switch = _variable("GOOGLE_GENAI_USE_ENTERPRISE") or _variable("GOOGLE_GENAI_USE_VERTEXAI")
    usable = any(map(_variable, ("GOOGLE_CLOUD_PROJECT", "GOOGLE_API_KEY", "GOOGLE_VERTEX_BASE_URL")))
    return "vertex" if provider == "gemini" and switch.lower() in ("true", "1") and usable else None


def is_own_server(provider: Provider, url: str) -> bool:
    """Whether this is the server of the environment's account: the one that it names, or else the provider's."""
    source, default = _URLS[provider]
    try:
        return _origin(url) == _origin(_variable(source) or default)
    except ValueError:
        return False


def uses_openai_key(url: str) -> bool:
    """Whether this server, which is not where OpenAI's models are, would be sent OPENAI_API_KEY."""
    return not is_own_server("openai", url) and not (cloud_of("chat", "", url) and _variable(_AZURE_KEY))


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url.strip())
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _on_azure(found: Endpoint) -> Endpoint:
    source = "AZURE_OPENAI_ENDPOINT"
    if not _variable(source):
        raise InputError(f"azure/{found.model} needs {source}, such as https://NAME.openai.azure.com.")
    url, version = _checked(_variable(source), source)
    version = version or _variable("OPENAI_API_VERSION") or None
    resource = re.sub(r"/openai(/.*)?$", "", url.rstrip("/"))  # the portal shows the whole path of a request
    found = _with_key(found, (_AZURE_TOKEN, _AZURE_KEY))
    url = f"{resource}/openai" if version not in (None, "v1", "preview") else f"{resource}/openai/v1"
    return replace(found, url=url, api_version=version, is_token=found.key_variable == _AZURE_TOKEN)


def _on_vertex(found: Endpoint) -> Endpoint:
    gemini = found.provider == "gemini"
    project = _variable("GOOGLE_CLOUD_PROJECT") or (
        "" if gemini else _variable("ANTHROPIC_VERTEX_PROJECT_ID")
    )
    location = _variable("GOOGLE_CLOUD_LOCATION") or _variable("CLOUD_ML_REGION") or "global"
    if not re.fullmatch(r"[a-z0-9-]+", location) or not re.fullmatch(r"[\w.:-]*", project, re.ASCII):
        raise InputError("GOOGLE_CLOUD_PROJECT and GOOGLE_CLOUD_LOCATION must be ids, such as us-central1.")
    keys = KEY_VARIABLES["gemini"][: 1 if project else None] if gemini else ()
    found = _with_key(found, (_GOOGLE_TOKEN, *keys), needed=False)
    is_token = found.key_variable == _GOOGLE_TOKEN or not gemini
    if found.key and not is_token:  # a key names its project itself
        project, location = "", "global"
    elif not project:
        advice = ", or a key in GOOGLE_API_KEY" if gemini else ""
        raise InputError(f"{found.model} on Vertex AI needs GOOGLE_CLOUD_PROJECT{advice}.")
    host = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}.get(
        location, f"{location}-aiplatform"
    )
    source = "GOOGLE_VERTEX_BASE_URL" if gemini else "ANTHROPIC_VERTEX_BASE_URL"
    default = f"https://{host}.googleapis.com/{'' if gemini else 'v1'}"
    url = _checked(_variable(source) or default, source, takes_version=False)[0]
    return replace(found, url=url, is_token=is_token, project=project or None, location=location)


def _with_key(found: Endpoint, variables: tuple[str, ...], needed: bool = True) -> Endpoint:
    if (chosen := found.settings.api_key_env) == "" and not needed:
        return replace(found, key_variable="a variable that --api-key-env names")
    if chosen and not _variable(chosen):  # it is not repeated, since it may be the key itself
        raise InputError("The variable that --api-key-env names is empty or not set.")
    variable = chosen or next(filter(_variable, variables), variables[-1])
    key = _variable(variable)
    if not key and needed:
        raise InputError(f"{found.model} needs an API key: set {' or '.join(reversed(variables))}.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds a line break or another character that no key has.")
    return replace(found, key_variable=variable, key=key)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _checked(url: str, source: str, takes_version: bool = True) -> tuple[str, str | None]:
    """The address, and its `api-version`. No message repeats it, since it may hold a password."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url:
        raise InputError(f"{source} must be an address such as http://localhost:8000/v1.")
    version = _API_VERSION.fullmatch(parts.query) if takes_version else None
    if "@" in parts.netloc or (parts.query and not version) or parts.fragment:
        but = " but api-version" if takes_version else ""
        raise InputError(f"{source} must hold no password or query{but}. Keys belong in the environment.")
    return url.partition("?")[0], version[1] if version else None
