"""One retry policy around any provider's API."""

import logging
import threading
from concurrent.futures import Future
from dataclasses import replace
from urllib.parse import urlsplit

from circle_kernel.errors import RunStopped
from circle_kernel.models import cost
from circle_kernel.models.base import Request
from circle_kernel.models.endpoint import Endpoint
from circle_kernel.models.faults import Fault, diagnose
from circle_kernel.models.fences import json_text, split_fenced
from circle_kernel.models.names import check_interpreter, version_warning
from circle_kernel.models.policy import FailedRequest, RateLimit, RequestPolicy, wait
from circle_kernel.models.text_calls import with_text_calls
from circle_kernel.models.transport import HIDDEN_KEY, GuardedClient
from circle_kernel.models.wire import Api, Attempt, calls
from circle_kernel.records import Reply, Step, Usage
from circle_kernel.text import printable

_POLL_S = 0.2
_CAUSE_CHARACTERS = 400


class RemoteModel:
    def __init__(self, endpoint: Endpoint, policy: RequestPolicy, cancel: threading.Event) -> None:
        self._endpoint = endpoint
        self._policy = policy
        self._cancel = cancel
        self._base_url = endpoint.url if endpoint.provider == "chat" else None
        self._rate = RateLimit(policy.requests_per_minute)
        self._http = GuardedClient(endpoint.key, policy.timeout_s)
        self._api = _open_api(endpoint, self._http)
        self._reached = False

    @property
    def name(self) -> str:
        return self._endpoint.model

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
            spent = cost.total(spent, self._priced(attempt.reply))
            reply, fault = replace(attempt.reply, usage=spent), attempt.fault
            self._reached |= fault is None or fault.kind != "unreachable"
            if fault is None:
                return reply
            if fault.kind == "filtered":
                return replace(reply, finish="filtered", finish_detail=self._line(fault))
            logging.getLogger(__name__).info("A request to %s failed: %s", self.name, self._line(fault))
            self._stop_if_lost(fault)
            failures += 1
            costly += fault.kind == "costly"
            if fault.kind == "fail" or failures >= self._policy.attempts:
                break
            if costly >= self._policy.costly_attempts:
                break
            wait(fault.delay_s + self._policy.delay_s(failures), self._cancel)
        route = f" through {proxy}" if (proxy := self._http.proxy_for(self._endpoint.url)) else ""
        if not self._reached:
            host = urlsplit(self._endpoint.url).netloc
            raise RunStopped(f"Cannot reach {host}{route}: {self._line(fault)}.")
        count = "1 attempt" if failures == 1 else f"{failures} attempts"
        raise FailedRequest(f"{self.name} failed after {count}{route}: {self._line(fault)}", spent)

    def _attempt(self, request: Request) -> Attempt:
        """On a thread of its own, because nothing can interrupt a blocked read when the run stops."""
        future: Future[Attempt] = Future()

        def send() -> None:
            try:
                future.set_result(_vetted(self._api.send(request), request))
            except Exception as error:
                future.set_result(Attempt(Reply(), diagnose(error)))

        threading.Thread(target=send, name="model-request", daemon=True).start()
        while True:
            try:
                return future.result(_POLL_S)
            except TimeoutError:
                wait(0, self._cancel)

    def _stop_if_lost(self, fault: Fault) -> None:
        if fault.kind == "bad_key":
            advice = "refused the key in" if self._endpoint.key else "needs a key in"
            raise RunStopped(
                f"{self.name}: the server {advice} {self._endpoint.key_variable} ({self._line(fault)})"
            )
        if fault.kind == "stop":
            raise RunStopped(f"{self.name}: {self._line(fault)}")
        if fault.delay_s > self._policy.max_server_delay_s:
            raise RunStopped(
                f"{self.name}: the server asks for a wait of {fault.delay_s:,.0f} s ({self._line(fault)})"
            )

    def _priced(self, reply: Reply) -> Usage:
        usage = reply.usage
        if usage == Usage():
            return usage
        counts = usage.input_tokens, usage.output_tokens
        price = None
        if reply.model_version and version_warning(self.name, reply.model_version):
            price = cost.price(reply.model_version, *counts, self._base_url)
        if price is None:
            price = cost.price(self.name, *counts, self._base_url)
        return replace(usage, cost_usd=price)

    def _line(self, fault: Fault) -> str:
        cause = str(fault)
        if len(self._endpoint.key) >= 4:
            cause = cause.replace(self._endpoint.key, HIDDEN_KEY)
        cause = " ".join(cause.split())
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


def _vetted(attempt: Attempt, request: Request) -> Attempt:
    """Lets through only what a judge can read as the model's own answer."""
    reply = attempt.reply
    if not isinstance(reply.model_version, str):
        reply = replace(reply, model_version=None)
    steps = tuple(step for step in reply.steps if step.code is not None or step.text.strip())
    if reply.finish == "filtered":
        # Code that a filter stopped must not run here. Hosted code has run already.
        kept = tuple(step for step in steps if step.code is None or request.tool == "hosted")
        return Attempt(replace(reply, steps=kept, raw=None))
    if attempt.fault:
        return Attempt(Reply(model_version=reply.model_version, usage=reply.usage), attempt.fault)
    if request.tool in ("fenced", "none") and calls(reply):
        return Attempt(reply, Fault("retry", "a tool call, though no tool was offered"))
    text = "".join(step.text for step in reply.steps)
    reply = replace(reply, steps=split_fenced(text) if request.tool == "fenced" else steps)
    if (attempt := with_text_calls(reply, request)).fault:
        return attempt
    reply = attempt.reply
    if reply.finish == "truncated" and not calls(reply):
        return Attempt(reply, Fault("costly", f"a reply that was cut off ({reply.finish_detail})"))
    if not reply.steps:
        return Attempt(reply, Fault("retry", "an empty reply"))
    if request.schema is not None and not reply.declined and not calls(reply):
        if (answer := json_text(text)) is None:
            return Attempt(reply, Fault("retry", "a reply that is not the JSON that was asked for"))
        reply = replace(reply, steps=(Step(answer),))
    return Attempt(reply)
