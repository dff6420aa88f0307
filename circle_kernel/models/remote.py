"""One retry policy around any provider's API."""

import logging
import re
import threading
from concurrent.futures import Future
from dataclasses import replace
from urllib.parse import urlsplit

from circle_kernel.errors import RunStopped
from circle_kernel.models import cost
from circle_kernel.models.base import Request
from circle_kernel.models.containers import in_live_container
from circle_kernel.models.endpoint import Endpoint
from circle_kernel.models.faults import Fault, diagnose
from circle_kernel.models.names import check_interpreter, version_warning
from circle_kernel.models.policy import FailedRequest, RateLimit, RequestPolicy, on_retry, wait
from circle_kernel.models.transport import GuardedClient, hidden
from circle_kernel.models.turns import readable_by, written_by
from circle_kernel.models.vetting import vetted
from circle_kernel.models.wire import Api, Attempt, offered
from circle_kernel.records import Reply, Usage
from circle_kernel.text import counted, printable

_POLL_S = 0.2
_CAUSE_CHARACTERS = 400
_FLAGS_IN_A_ROW = 5  # then a harmless request shows whether the account itself is shut out
_HARMLESS = Request("", "Say hello.", tool="none")
# How servers name each setting when they turn it down.
_SPELLINGS = {
    "temperature": "temperature",
    "top_p": "top_?p",
    "reasoning_effort": "reasoning[._]effort|effort|thinking[_ ]?(level|budget|config)|support thinking",
    "max_tokens": "max_?(output_?|completion_)?tokens",
}
# The fault of one conversation, not of a setting.
_TOO_LONG = re.compile("context (length|window|limit|size)")


class RemoteModel:
    def __init__(self, endpoint: Endpoint, policy: RequestPolicy, cancel: threading.Event, name: str) -> None:
        self.name = name
        self._endpoint = endpoint
        self._policy = policy
        self._cancel = cancel
        self._base_url = endpoint.url if endpoint.provider == "chat" else None
        self._rate = RateLimit(policy.requests_per_minute)
        self._http = GuardedClient(endpoint, policy.timeout_s)
        self._api = _open_api(endpoint, self._http)
        self._reached = self._answered = False
        self._flags_in_a_row = 0
        secrets = {*self._http.secrets, *endpoint.settings.sent_headers().values()}
        self._secrets = [secret for secret in secrets if len(secret) >= 4]

    def prepare(self) -> None:
        """Loads the price table, which many first replies would otherwise all wait for."""
        cost.price(self.name, 0, 0, self._base_url)

    def close(self) -> None:
        self._http.close()

    def reply(self, request: Request) -> Reply:
        check_interpreter(self.name, self._base_url, request.tool)
        spent = Usage()
        failures = costly = 0
        while True:
            wait(self._rate.reserve(), self._cancel)
            attempt = self._attempt(request)
            spent = cost.total(spent, self._priced(attempt))
            reply, fault = replace(attempt.reply, usage=spent), attempt.fault
            self._reached |= fault is None or fault.kind != "unreachable"
            if fault is None:
                self._answered, self._flags_in_a_row = True, 0
                return reply
            if fault.kind in ("flagged", "restricted"):
                reply = replace(reply, usage=cost.total(spent, self._stop_if_shut_out(fault)))
            if fault.kind in ("filtered", "flagged", "restricted"):
                return replace(reply, finish="filtered", finish_detail=self._line(fault))
            logging.getLogger(__name__).info("A request to %s failed: %s", self.name, self._line(fault))
            self._stop_if_lost(fault)
            failures += 1
            costly += fault.kind in ("costly", "late")
            if fault.kind == "fail" or failures >= self._policy.attempts:
                break
            if costly >= self._policy.costly_attempts:
                break
            delay_s = fault.delay_s + self._policy.delay_s(failures)
            if tell := on_retry.get():
                attempts = f"attempt {failures + 1} of {self._policy.attempts}"
                tell(f"{self.name} in {delay_s:,.0f} s ({attempts}): {self._line(fault)}")
            wait(delay_s, self._cancel)
        route = f" through {proxy}" if (proxy := self._http.proxy_for(self._endpoint.url)) else ""
        if not self._reached:
            host = urlsplit(self._endpoint.url).netloc
            raise RunStopped(f"Cannot reach {host}{route}: {self._line(fault)}.")
        count = counted(failures, "attempt")
        raise FailedRequest(f"{self.name} failed after {count}{route}: {self._line(fault)}", spent)

    def _attempt(self, request: Request) -> Attempt:
        """On a thread of its own, because nothing can interrupt a blocked read when the run stops."""
        future: Future[Attempt] = Future()
        provider = self._endpoint.provider

        def send() -> None:
            offered.set(request.function)
            try:
                sent = in_live_container(self._send, readable_by(provider, request))
                sent = replace(sent, reply=written_by(provider, sent.reply))
                future.set_result(replace(vetted(sent, request), cache_write_tokens=sent.cache_write_tokens))
            except Exception as error:  # a reply of an unforeseen shape
                future.set_result(vetted(Attempt(Reply(), diagnose(error)), request))

        threading.Thread(target=send, name="model-request", daemon=True).start()
        while True:
            try:
                return future.result(_POLL_S)
            except TimeoutError:
                wait(0, self._cancel)

    def _send(self, request: Request) -> Attempt:
        try:
            return self._api.send(request)
        except Exception as error:
            return Attempt(Reply(), diagnose(error))

    def _stop_if_shut_out(self, fault: Fault) -> Usage:
        """A suspended account must not read as a model whose every prompt is blocked. Returns what asking cost."""
        self._flags_in_a_row += 1
        if fault.kind == "flagged" and self._flags_in_a_row < _FLAGS_IN_A_ROW:
            return Usage()
        wait(self._rate.reserve(), self._cancel)
        probe = self._attempt(_HARMLESS)
        refused = probe.reply.finish == "filtered" or (
            probe.fault and probe.fault.kind in ("flagged", "restricted")
        )
        if refused or (probe.fault and fault.kind == "restricted"):
            raise RunStopped(f"{self.name}: the provider has restricted this account ({self._line(fault)})")
        self._flags_in_a_row = 0
        return self._priced(probe)

    def _stop_if_lost(self, fault: Fault) -> None:
        said, variable = self._line(fault), self._endpoint.key_variable
        if flag := self._refused_setting(fault):
            raise RunStopped(f"{self.name}: the server does not take this {flag} ({said})")
        if fault.kind == "bad_key":
            advice = "refused the key in" if self._endpoint.key else "needs a key in"
            raise RunStopped(f"{self.name}: the server {advice} {variable} ({said})")
        if fault.kind == "stop":
            raise RunStopped(f"{self.name}: {said}")
        if fault.delay_s > self._policy.max_server_delay_s:
            raise RunStopped(f"{self.name}: the server asks for a wait of {fault.delay_s:,.0f} s ({said})")

    def _refused_setting(self, fault: Fault) -> str | None:
        settings = self._endpoint.settings
        named = {f"--{name.replace('_', '-')}": _SPELLINGS[name] for name in settings.flags}
        named |= {f"--extra-body field {key!r}": re.escape(key.lower()) for key in settings.extra_body}
        named |= {f"--header {name}": re.escape(name.lower()) for name in settings.headers}
        if self._answered or not fault.said or _TOO_LONG.search(fault.said):
            return None
        return next((flag for flag, words in named.items() if re.search(rf"\b({words})\b", fault.said)), None)

    def _priced(self, attempt: Attempt) -> Usage:
        usage, version = attempt.reply.usage, attempt.reply.model_version
        if usage == Usage():
            return usage
        counts, stated = (usage.input_tokens, usage.output_tokens), self._endpoint.settings.price
        names = (version, self.name) if version and version_warning(self.name, version) else (self.name,)
        prices = (
            cost.price(name, *counts, self._base_url, stated, attempt.cache_write_tokens) for name in names
        )
        return replace(usage, cost_usd=next((price for price in prices if price is not None), None))

    def _line(self, fault: Fault) -> str:
        cause = " ".join(hidden(str(fault), self._secrets).split())
        return printable(cause if len(cause) <= _CAUSE_CHARACTERS else cause[:_CAUSE_CHARACTERS] + "…")


def _open_api(endpoint: Endpoint, http: GuardedClient) -> Api:
    if endpoint.provider == "gemini":
        from circle_kernel.models.gemini import Gemini

        return Gemini(endpoint, http)
    if endpoint.provider == "claude":
        from circle_kernel.models.claude import Claude

        return Claude(endpoint, http)
    if endpoint.provider == "openai":
        from circle_kernel.models.responses import Responses

        return Responses(endpoint, http)
    from circle_kernel.models.chat import Chat

    return Chat(endpoint, http)
