"""Real models opened against the loopback server, for the tests of the providers."""

from dataclasses import replace

import pytest
from loopback import Loopback

from circle_kernel.models import Request, RequestPolicy, open_model

NAMES = {"gemini": "gemini-2.5", "responses": "gpt-4.1", "claude": "claude-haiku-4-5", "chat": "my/model:7b"}
QUICK = RequestPolicy(attempts=4, costly_attempts=2, backoff_s=0)
ASK = Request("Be brief.", "Add the numbers.")
every_api = pytest.mark.parametrize("api", NAMES)


class Bench:
    def __init__(self, server):
        self.server = server
        self.models = {}

    def open(self, api, **options):
        base_url = self.server.base_url if api == "chat" else None
        return open_model(NAMES[api], base_url=base_url, **{"policy": QUICK} | options)

    def ask(self, api, *answers, request=ASK):
        """The last answer repeats. Models are shared, since opening one is slow."""
        if answers:
            queue = list(answers)
            self.server.script = lambda talk: queue.pop(0) if len(queue) > 1 else queue[0]
        if api not in self.models:
            self.models[api] = self.open(api)
        return self.models[api].reply(request)

    @property
    def sent(self):
        return self.server.requests


@pytest.fixture(scope="module")
def shared_bench():
    with Loopback() as server:
        bench = Bench(server)
        yield bench
        for model in bench.models.values():
            model.close()


@pytest.fixture
def bench(shared_bench, monkeypatch):
    shared_bench.server.point(monkeypatch)
    shared_bench.sent.clear()
    yield shared_bench
    rejected, shared_bench.server.rejected = shared_bench.server.rejected, []
    assert not rejected


def ran(reply):
    steps = (replace(step, output=f"ran {step.code}") if step.code else step for step in reply.steps)
    return replace(reply, steps=tuple(steps))


def after(*replies, request=ASK):
    return replace(request, replies=tuple(map(ran, replies)))


def code(reply):
    return [step.code for step in reply.steps if step.code is not None]
