"""`--reasoning-effort` on Claude, against a server that knows what each generation takes."""

from contextlib import closing
from dataclasses import replace

import pytest
from loopback_bench import ASK, QUICK
from loopback_bench import bench as bench
from loopback_bench import shared_bench as shared_bench

from circle_kernel.errors import RunStopped
from circle_kernel.models import RequestSettings, open_model

ADAPTIVE = {"type": "adaptive"}


def asked(bench, name, request=ASK, **settings):
    """The thinking and the effort of two requests that were answered, and how many were refused before them."""
    bench.server.script = lambda talk: "{}"
    try:
        with closing(open_model(name, policy=QUICK, settings=RequestSettings(**settings))) as model:
            model.reply(request)
            model.reply(request)
    finally:
        refused, bench.server.rejected = len(bench.server.rejected), []
    first, second = (sent.body for sent in bench.sent)
    assert first == second
    return first.get("thinking"), first.get("output_config", {}).get("effort"), refused


@pytest.mark.parametrize(
    ("settings", "thinking"),
    [
        ({}, None),
        ({"reasoning_effort": "low", "max_tokens": 99}, ADAPTIVE),
        ({"reasoning_effort": "max", "temperature": 1, "top_p": 0.95}, ADAPTIVE),
        ({"reasoning_effort": "high", "temperature": 0, "extra_body": {"temperature": None}}, ADAPTIVE),
    ],
)
def test_an_effort_turns_on_adaptive_thinking(bench, caplog, settings, thinking):
    assert asked(bench, "claude-opus-5", **settings) == (thinking, settings.get("reasoning_effort"), 0)
    assert not caplog.messages


def test_a_schema_goes_beside_the_effort(bench):
    request = replace(ASK, tool="none", schema={"type": "object", "properties": {}})
    assert asked(bench, "claude-opus-5", request, reasoning_effort="low") == (ADAPTIVE, "low", 0)
    assert bench.sent[0].conversation.schema["type"] == "object"


@pytest.mark.parametrize(
    ("name", "cap", "budget", "effort", "refused"),
    [
        ("claude-gateway-4-5", None, 8192, "medium", 1),
        ("claude-gateway-4-5", 4000, 2000, "medium", 1),
        ("claude-sonnet-4-5", 1025, 1024, None, 2),
    ],
)
def test_an_older_model_gets_a_budget(bench, name, cap, budget, effort, refused):
    thinking = {"type": "enabled", "budget_tokens": budget}
    assert asked(bench, name, reasoning_effort="medium", max_tokens=cap) == (thinking, effort, refused)


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("claude-sonnet-4-6", {"temperature": 0}, "a temperature other than 1"),
        ("claude-sonnet-4-6", {"top_p": 0.5}, "a top-p below 0.95"),
        ("claude-gateway-4-5", {"max_tokens": 1024}, "--max-tokens of 1,024 or less"),
    ],
)
def test_a_setting_that_rules_thinking_out_wins_with_one_warning(bench, caplog, name, settings, words):
    assert asked(bench, name, reasoning_effort="high", **settings)[:2] == (None, "high")
    assert [words in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("settings", [{"temperature": 0}, {"max_tokens": 99}])
def test_an_effort_that_could_change_nothing_stops_the_run(bench, settings):
    with pytest.raises(RunStopped, match="does not take this --reasoning-effort"):
        asked(bench, "claude-sonnet-4-5", reasoning_effort="high", **settings)
