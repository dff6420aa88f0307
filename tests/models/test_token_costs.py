"""Every token that a provider bills is counted and priced."""

from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import Answer
from loopback_bench import ASK, QUICK
from loopback_bench import bench as bench
from loopback_bench import shared_bench as shared_bench

from circle_kernel.models import RequestSettings, cost, open_model, wire


def usage(bench, name, api, *answers, **settings):
    queue = list(answers)
    bench.server.script = lambda talk: queue.pop(0)
    base_url = bench.server.base_url if api == "chat" else None
    with closing(
        open_model(name, base_url=base_url, policy=QUICK, settings=RequestSettings(**settings))
    ) as model:
        return model.reply(ASK).usage


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_reasoning_that_only_the_total_has_is_output(bench, api):
    spent = usage(bench, "gpt-4.1", api, Answer("Done.", unlisted_tokens=980), price=(2, 10))
    assert (spent.input_tokens, spent.output_tokens, spent.cost_usd) == (100, 1000, pytest.approx(0.0102))


@pytest.mark.parametrize(
    ("name", "api"), [("gpt-6-sol", "responses"), ("gpt-6-sol", "chat"), ("claude-haiku-4-5", "claude")]
)
def test_cache_writes_cost_a_quarter_more_in_every_attempt(bench, name, api):
    empty, answer = (Answer(text, input_tokens=1000, cache_write_tokens=800) for text in ("", "Done."))
    spent = usage(bench, name, api, empty, answer)
    assert (spent.input_tokens, spent.cost_usd) == (2000, pytest.approx(cost.price(name, 2400, 40)))


@pytest.mark.parametrize("writes", [1, 100, 5000])
def test_cache_writes_without_a_price_of_their_own_cost_what_input_does(writes):
    assert cost.price("gpt-4.1", 100, 20, cache_write_tokens=writes) == cost.price("gpt-4.1", 100, 20)


@given(st.dictionaries(st.sampled_from(["in", "out", "total_tokens"]), st.none() | st.integers(-5, 50)))
def test_no_count_that_a_server_gives_is_lost(counts):
    found = wire.tokens(counts, ("in",), ("out",))
    assert found.input_tokens == max(0, counts.get("in") or 0)
    assert found.output_tokens >= max(0, counts.get("out") or 0)
    assert found.input_tokens + found.output_tokens >= (counts.get("total_tokens") or 0)
