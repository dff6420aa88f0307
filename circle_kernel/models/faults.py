"""What a failed attempt means: try again, give up the request, or stop the run."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, Literal

import httpx2

# `costly`, `late` and `unreachable` are retried too. `fail` ends the request, and `stop` the run.
# `malformed` is a tool call that the model must be told of. `flagged` is a filter that the provider also
# reports for a suspended account, and `restricted` one whose words do not tell the two apart.
Kind = Literal[
    "retry",
    "costly",
    "late",
    "unreachable",
    "fail",
    "stop",
    "bad_key",
    "filtered",
    "flagged",
    "restricted",
    "malformed",
]

_ACCOUNT = re.compile(
    r"account_deactivated|access_terminated|consumer_suspended|organization has been disabled"
)
_EITHER = re.compile(r"cyber_policy|safety_check|violates usage guidelines|can't help with that request")
_ONE_REQUEST = re.compile(r"(this|that|your|the) (request|content|prompt)|safety_check|content violates")
_SPENT = re.compile(
    r"insufficient_quota|credit[_ ]balance|spend_limit|billing_(error|hard_limit|not_active)"
    r"|specified \w+ usage limits|spend(ing)? cap|credits are depleted"
)
_DAILY = re.compile("perday")
_FILTER = re.compile(
    r"invalid_prompt|bio_policy|policy_?violation|content[_ ]?(filter|policy)|moderation|usage policy"
)
_BAD_KEY = re.compile(r"api_key_invalid|invalid_api_key|api key (not valid|expired)")
_NO_MODEL = re.compile(r"model_not_found|model_decommissioned|not a valid model")
_NO_TOOLS = re.compile(
    r"does not support tools|enable-auto-tool-choice|requires --jinja|support tool use"
    r"|function calling is not enabled"
)
_BAD_CALL = re.compile(r"tool_use_failed|error parsing tool call|failed to parse (tool call|input at pos)")
_LABELS = ("code", "type", "status", "reason", "quotaId", "quota_id")
_HOLDERS = ("error", "details", "violations", "innererror", "inner_error", "metadata")
# Where a server begins to quote the request, or the reply that it could not parse.
_ECHO = re.compile(
    r"""["']input["']: |input_value=|raw=["']|(?<=at pos )\d+: |last read: |\b(received|got):"""
)
_MOST_CHARACTERS = 20_000


class Fault(Exception):
    def __init__(
        self, kind: Kind, cause: str, delay_s: float = 0.0, *, call: str = "", said: str = ""
    ) -> None:
        super().__init__(cause)
        self.kind = kind
        self.delay_s = delay_s  # the server's own
        self.call = call  # what is known of a malformed call
        self.said = said  # why the request is invalid, in lower case and without what the server quotes


def diagnose(error: BaseException) -> Fault:
    """The three SDKs wrap the same HTTP facts in different exceptions, so this reads the facts."""
    link: BaseException | None = error
    while link is not None:
        if isinstance(link, Fault):
            return link
        if isinstance(link, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            return Fault("unreachable", f"no connection ({link})")
        if type(link).__module__.startswith("socksio"):  # the HTTP client lets these through as they are
            return Fault("unreachable", f"no connection (the proxy does not speak SOCKS 5: {link})")
        if type(link).__module__.startswith("google.auth"):
            passing = getattr(link, "retryable", False) or type(link).__name__ == "TransportError"
            return Fault("unreachable" if passing else "stop", f"Google's credentials gave no token ({link})")
        if isinstance(link, httpx2.TimeoutException):
            kind: Kind = "late" if isinstance(link, httpx2.ReadTimeout) else "costly"
            return Fault(kind, "no reply within the time-out")
        if isinstance(link, httpx2.RequestError):
            return Fault("retry", f"a broken connection ({link})")
        response = getattr(link, "response", None)
        if isinstance(response, httpx2.Response) and not response.is_success:
            try:
                body = response.json()
            except (ValueError, RecursionError):
                body = response.text
            return from_error(response.status_code, body, response.headers, _conversation(response))
        link = link.__cause__
    return Fault("retry", f"a malformed reply ({type(error).__name__}: {error})")


def from_error(status: int, body: Any, headers: Mapping[str, str] | None = None, sent: str = "") -> Fault:
    """An error body. Some servers send one with status 200. `sent` is the request, which a body may quote."""
    body = body[0] if isinstance(body, list) and body else body  # as Vertex AI wraps it
    error = body.get("error", body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {"message": error}
    code = fields.get("code")
    if status == 200 and isinstance(code, int):
        status, code = code, None
    label = code if isinstance(code, str) else fields.get("status") or fields.get("type") or ""
    said = f"HTTP {status} {label}".strip() + f": {fields.get('message') or error}"
    labels = " ".join(_labels(body)).lower()
    words = _own_words(fields)

    def shows(marker: re.Pattern[str]) -> bool:
        return bool(marker.search(labels)) or any(found[0] not in sent for found in marker.finditer(words))

    if status == 407:
        return Fault("unreachable", f"the proxy wants a user and a password ({said})")
    if shows(_BAD_CALL) or "failed_generation" in fields:
        call = str(fields.get("failed_generation") or fields.get("message") or "")
        return Fault("malformed", "a tool call that the server could not parse", call=call)
    if shows(_NO_TOOLS):
        return Fault("stop", f"the server takes no function tools, so use --agent fenced ({said})")
    if status < 500:
        if shows(_ACCOUNT):
            return Fault("stop", f"the provider has restricted this account ({said})")
        if status == 402 or shows(_SPENT) or (status == 429 and shows(_DAILY)):
            return Fault("stop", f"the quota is spent ({said})")
        if shows(_EITHER):
            return Fault("flagged" if _ONE_REQUEST.search(words) else "restricted", said)
        if status in (200, 400, 403, 422, 451) and shows(_FILTER):
            return Fault("filtered", said)
        if status == 401 or shows(_BAD_KEY):
            return Fault("bad_key", said)
        if status in (404, 410) or shows(_NO_MODEL):
            return Fault("stop", f"the model is retired or unknown at this address ({said})")
        if status in (403, 451) or label == "FAILED_PRECONDITION":
            return Fault("stop", f"access is denied ({said})")
        if status == 405 or 300 <= status < 400:
            return Fault("stop", f"the API is not at this address ({said})")
    if label == "DEADLINE_EXCEEDED":
        return Fault("late", said)
    if status in (200, 408, 409, 429) or status >= 500:
        return Fault("retry", said, _server_delay_s(headers or {}, str(fields.get("details")).lower()))
    return Fault("fail", said, said=f"{words} {fields.get('param') or ''}".lower())


def _labels(node: Any, depth: int = 0) -> Iterator[str]:
    """The codes that a program chose, as against words that may be anyone's."""
    if isinstance(node, list) and depth < 16:
        for item in node:
            yield from _labels(item, depth + 1)
    elif isinstance(node, dict) and depth < 16:
        yield from (node[key] for key in _LABELS if isinstance(node.get(key), str))
        yield from _labels([node[key] for key in _HOLDERS if key in node], depth + 1)


def _own_words(fields: Mapping[str, Any]) -> str:
    metadata = fields.get("metadata")
    upstream = metadata.get("raw") if isinstance(metadata, dict) else None  # a router's
    texts = (
        str(text)[:_MOST_CHARACTERS]
        for text in (fields.get("message"), fields.get("detail"), upstream)
        if text
    )
    return " ".join(text[: echo.start()] if (echo := _ECHO.search(text)) else text for text in texts).lower()


def _conversation(response: httpx2.Response) -> str:
    with suppress(RuntimeError):  # a response that was built without its request
        return response.request.content.decode(errors="replace").lower()
    return ""


def _server_delay_s(headers: Mapping[str, str], details: str) -> float:
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", headers.get(name, "")):
            return float(headers[name]) * scale
    if match := re.search(r"'retrydelay': '([0-9]+(\.[0-9]+)?)s'", details):
        return float(match[1])
    try:
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except (ValueError, OverflowError):
        return 0.0
