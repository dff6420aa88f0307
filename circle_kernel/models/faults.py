"""What a failed attempt means: try again, give up the request, or stop the run."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Literal

import httpx2

# `costly` and `unreachable` are retried too. `fail` ends the request, and `stop` the run.
Kind = Literal["retry", "costly", "unreachable", "fail", "stop", "bad_key", "filtered"]

_ACCOUNT = re.compile(
    r"cyber_policy|account_deactivated|access_terminated|consumer_suspended|organization has been disabled"
)
_SPENT = re.compile(
    r"insufficient_quota|credit[_ ]balance|spend_limit|billing_(error|hard_limit|not_active)"
    r"|perday|specified \w+ usage limits"
)
_FILTER = re.compile(
    r"invalid_prompt|bio_policy|policy_violation|content[_ ]?(filter|policy)|moderation|usage policy"
)
_BAD_KEY = re.compile(r"api_key_invalid|invalid_api_key|api key (not valid|expired)")
_NO_MODEL = re.compile(r"model_not_found|model_decommissioned|not a valid model")
_NO_TOOLS = re.compile(r"does not support tools|enable-auto-tool-choice|requires --jinja")


class Fault(Exception):
    def __init__(self, kind: Kind, cause: str, delay_s: float = 0.0) -> None:
        super().__init__(cause)
        self.kind = kind
        self.delay_s = delay_s  # the server's own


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
        if isinstance(link, httpx2.TimeoutException):
            return Fault("costly", "no reply within the time-out")
        if isinstance(link, httpx2.RequestError):
            return Fault("retry", f"a broken connection ({link})")
        response = getattr(link, "response", None)
        if isinstance(response, httpx2.Response) and not response.is_success:
            try:
                body = response.json()
            except (ValueError, RecursionError):
                body = response.text
            return from_error(response.status_code, body, response.headers)
        link = link.__cause__
    return Fault("retry", f"a malformed reply ({type(error).__name__}: {error})")


def from_error(status: int, body: Any, headers: Mapping[str, str] | None = None) -> Fault:
    """An error body. Some servers send one with status 200."""
    error = body.get("error", body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {"message": error}
    code = fields.get("code")
    if status == 200 and isinstance(code, int):
        status, code = code, None
    label = code if isinstance(code, str) else fields.get("status") or fields.get("type") or ""
    said = f"HTTP {status} {label}".strip() + f": {fields.get('message') or error}"
    facts = str(error)[:20_000].lower()
    if status == 407:
        return Fault("unreachable", f"the proxy wants a user and a password ({said})")
    if status < 500:
        if _ACCOUNT.search(facts):
            return Fault("stop", f"the provider has restricted this account ({said})")
        if status == 402 or _SPENT.search(facts):
            return Fault("stop", f"the quota is spent ({said})")
        if status in (200, 400, 403, 422, 451) and _FILTER.search(facts):
            return Fault("filtered", said)
        if status == 401 or _BAD_KEY.search(facts):
            return Fault("bad_key", said)
        if status in (404, 410) or _NO_MODEL.search(facts):
            return Fault("stop", f"the model is retired or unknown at this address ({said})")
        if status in (403, 451) or label == "FAILED_PRECONDITION":
            return Fault("stop", f"access is denied ({said})")
        if status == 405 or 300 <= status < 400:
            return Fault("stop", f"the API is not at this address ({said})")
    if _NO_TOOLS.search(facts):
        return Fault("stop", f"the server takes no function tools ({said})")
    if status in (200, 408, 409, 429) or status >= 500:
        return Fault("retry", said, _server_delay_s(headers or {}, facts))
    return Fault("fail", said)


def _server_delay_s(headers: Mapping[str, str], facts: str) -> float:
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", headers.get(name, "")):
            return float(headers[name]) * scale
    if match := re.search(r"'retrydelay': '([0-9]+(\.[0-9]+)?)s'", facts):
        return float(match[1])
    try:
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except (ValueError, OverflowError):
        return 0.0
