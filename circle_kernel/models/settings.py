"""What a request holds besides the conversation, and which provider takes which part of it."""

import hashlib
import json
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from circle_kernel.errors import InputError
from circle_kernel.models.names import Provider
from circle_kernel.text import well_formed

HIDDEN = "[hidden]"
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
# Gemini 2 takes a budget of thinking tokens, where later models take a level.
GEMINI_2_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 8192, "high": 24_576}

_MOST_BODY_DEPTH = 32
# They hold what is being measured, or would change the form of the response.
_OUR_FIELDS = (
    "model messages input contents system instructions systemInstruction system_instruction tools stream"
)
_OUR_HEADERS = ("host", "content-length", "content-type", "content-encoding", "transfer-encoding")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]{1,200}", re.ASCII)
_VARIABLE = re.compile(r"\$\{(\w+)\}", re.ASCII)
_SECRET_HEADER = re.compile(
    "auth|key|token|secret|cookie|passw|credential|signature|session|jwt", re.IGNORECASE
)
_SECRET_FIELD = re.compile(
    r"(api|access|private|^)[_-]?keys?$|(^|auth|access|api|bearer|session|refresh|hf)[_-]?token$"
    r"|secret|password|authorization|credential",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class RequestSettings:
    """None leaves a setting to the provider. The fields are flags of `circle-kernel bench`."""

    temperature: float | None = None
    top_p: float | None = None
    reasoning_effort: str | None = None
    max_tokens: int | None = None
    extra_body: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)  # `${NAME}` is expanded
    api_key_env: str | None = None  # the variable that holds the key; empty to send none
    price: tuple[float, float] | None = None  # US dollars for a million tokens, in and out

    def __post_init__(self) -> None:
        if self.temperature is not None and not 0 <= self.temperature < math.inf:
            raise InputError("--temperature must be 0 or more.")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise InputError("--top-p must be above 0 and at most 1.")
        if self.reasoning_effort not in (None, *EFFORTS):
            raise InputError(f"--reasoning-effort must be one of {', '.join(EFFORTS)}.")
        if self.max_tokens is not None and not 1 <= self.max_tokens < 2**31:
            raise InputError("--max-tokens must be from 1 to 2,147,483,647.")
        if self.price is not None and not all(0 <= amount < math.inf for amount in self.price):
            raise InputError("--price must be two amounts of 0 or more.")
        if self.api_key_env and not re.fullmatch(r"[A-Za-z_]\w{0,99}", self.api_key_env, re.ASCII):
            raise InputError("--api-key-env takes the name of a variable, such as MY_KEY, and not the key.")
        _check_body(self.extra_body)
        for name in self.headers:
            if not _HEADER_NAME.fullmatch(name):  # what was typed may be a secret
                raise InputError("--header needs the form 'Name: value', with no space in the name.")
            if name.lower() in _OUR_HEADERS:
                raise InputError(f"--header cannot set {name}, which describes the request itself.")

    @property
    def access(self) -> "RequestSettings":
        """Only what opens the server, for a judge on the same one."""
        return RequestSettings(headers=self.headers, api_key_env=self.api_key_env)

    @property
    def flags(self) -> dict[str, Any]:
        """The plain settings that are set."""
        names = ("temperature", "top_p", "reasoning_effort", "max_tokens")
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def sent_headers(self) -> dict[str, str]:
        return {name: _expanded(name, value) for name, value in self.headers.items()}

    def secrets(self) -> set[str]:
        """The values that nothing may show or store."""
        found: set[str] = set()
        _map_secrets(found.add, self.extra_body)
        for value in self.headers.values():
            found.update(os.environ.get(variable, "").strip() for variable in _VARIABLE.findall(value))
        found |= header_secrets(self.sent_headers())
        return (found | {os.environ.get(self.api_key_env or "", "").strip()}) - {""}

    def stored(self) -> dict[str, Any]:
        """What a run keeps. A secret can change without making it another run, and no header is kept as text."""
        headers = {
            name.lower(): HIDDEN
            if _SECRET_HEADER.search(name) or _VARIABLE.search(value)
            else "sha256:" + hashlib.sha256(_expanded(name, value).encode()).hexdigest()[:12]
            for name, value in self.headers.items()
        }
        more = {"extra_body": without_secrets(self.extra_body), "headers": headers}
        return self.flags | {name: value for name, value in more.items() if value}

    def check(self, provider: Provider, model: str) -> None:
        """Refuses by name what this provider is known not to have."""
        if provider == "local":
            remote = {"extra-body": self.extra_body, "header": self.headers, "api-key-env": self.api_key_env}
            for flag, value in {"reasoning-effort": self.reasoning_effort, **remote}.items():
                if value:
                    raise InputError(f"The local model does not take --{flag}.")
        efforts: tuple[str, ...] = EFFORTS
        if provider == "claude":
            efforts = EFFORTS[2:]
        elif provider == "gemini":
            efforts = tuple(GEMINI_2_BUDGETS) if "gemini-2" in model else EFFORTS[1:-1]
        if self.reasoning_effort not in (None, *efforts):
            raise InputError(
                f"{model} does not take --reasoning-effort {self.reasoning_effort}: give one of {', '.join(efforts)}."
            )
        hottest = {"claude": 1, "gemini": 2, "openai": 2}.get(provider, math.inf)
        if (self.temperature or 0) > hottest:
            raise InputError(f"{model} does not take a --temperature above {hottest}.")


def header_secrets(headers: Mapping[str, str]) -> set[str]:
    """The values of the headers that are named as secrets are, without their schemes."""
    named = (value for name, value in headers.items() if _SECRET_HEADER.search(name))
    return {re.sub(r"(?i)^(bearer|basic|token) +", "", value) for value in named}


def merged(body: Any, patch: Any) -> Any:
    """JSON merge patch (RFC 7386): objects are joined, null removes a field, and the rest replaces."""
    if not isinstance(patch, Mapping):
        return patch
    joined = dict(body) if isinstance(body, Mapping) else {}
    for key, value in patch.items():
        if value is None:
            joined.pop(key, None)
        else:
            joined[key] = merged(joined.get(key), value)
    return joined


def _check_body(body: Mapping[str, Any]) -> None:
    if ours := [key for key in body if key in _OUR_FIELDS.split()]:
        raise InputError(f"--extra-body cannot set {ours[0]!r}, which the benchmark itself fills in.")
    level: list[Any] = [body]
    for _ in range(_MOST_BODY_DEPTH):
        nested = (node.values() if isinstance(node, Mapping) else node for node in level)
        level = [item for items in nested for item in items if isinstance(item, Mapping | list | tuple)]
    if level:
        raise InputError(f"--extra-body is nested more than the limit of {_MOST_BODY_DEPTH} levels deep.")
    try:
        text = json.dumps(dict(body), allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"--extra-body holds what JSON cannot: {error}.") from error
    if text != well_formed(text):
        raise InputError("--extra-body holds text that is not valid Unicode.")


def _expanded(name: str, value: str) -> str:
    for variable in _VARIABLE.findall(value):
        if not os.environ.get(variable, "").strip():
            raise InputError(f"The header {name} needs the variable {variable}, which is not set.")
    value = _VARIABLE.sub(lambda match: os.environ[match[1]].strip(), value).strip()
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"The header {name} holds a line break or another character that no header has.")
    return value


def without_secrets(value: Any) -> Any:
    return _map_secrets(lambda _: HIDDEN, value)


def _map_secrets(change: Callable[[str], object], value: Any, secret: bool = False) -> Any:
    """The JSON, with `change` applied to each text below a field that is named as secrets are."""
    if isinstance(value, Mapping):
        return {
            key: _map_secrets(change, item, secret or bool(_SECRET_FIELD.search(key)))
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_map_secrets(change, item, secret) for item in value]
    return change(value) if secret and isinstance(value, str) else value


NO_SETTINGS = RequestSettings()
