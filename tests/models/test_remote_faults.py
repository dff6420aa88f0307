"""What a provider's faults become, through the real SDKs."""

import json
import logging
import pickle
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from email.utils import formatdate

import pytest
from loopback import FILTER_FAULTS, KEY, PASSING_FAULTS, Answer, Fault, Loopback, Raw
from loopback_bench import ASK, NAMES, QUICK, Bench, after, code, every_api
from loopback_bench import bench as bench
from loopback_bench import shared_bench as shared_bench

from circle_kernel.errors import Cancelled, ProviderError, RunStopped
from circle_kernel.models import Request, RequestPolicy, cost, open_model, remote, transport
from circle_kernel.records import Step


@pytest.fixture
def waits(monkeypatch):
    seen = []
    monkeypatch.setattr(remote, "wait", lambda seconds, cancel: seconds and seen.append(seconds))
    return seen


@every_api
@pytest.mark.parametrize("kind", PASSING_FAULTS)
def test_a_fault_is_retried_a_bounded_number_of_times_and_is_never_an_answer(bench, api, kind):
    assert bench.ask(api, Fault(kind), "Fine.").steps == (Step("Fine."),)
    bench.sent.clear()
    with pytest.raises(ProviderError):
        bench.ask(api, Fault(kind))
    assert len(bench.sent) == (QUICK.costly_attempts if kind == "truncated" else QUICK.attempts)


@every_api
@pytest.mark.parametrize(
    "body", [None, [], {}, {"choices": [7], "output": [7], "content": [7], "candidates": 7}]
)
def test_json_of_another_shape_is_a_provider_error(bench, api, body):
    with pytest.raises(ProviderError):
        bench.ask(api, Raw(body))


@every_api
def test_every_attempt_is_counted_and_priced(bench, api):
    usage = bench.ask(api, Fault("empty"), Fault("server_error"), Fault("truncated"), "Fine.").usage
    assert (usage.input_tokens, usage.output_tokens) == (300, 60)
    assert usage.cost_usd == (None if api == "chat" else pytest.approx(cost.price(NAMES[api], 300, 60)))
    with pytest.raises(ProviderError) as caught:
        bench.ask(api, Fault("empty"))
    assert pickle.loads(pickle.dumps(caught.value)).usage.input_tokens == 400


def test_a_rerouted_model_is_recorded_and_priced_as_the_one_that_answered(bench):
    reply = bench.ask("gemini", Answer("Hi.", model_version="gemini-2.5-pro"))
    assert bench.sent[0].path == "/v1/models/gemini-2.5-flash:generateContent"
    assert reply.model_version == "gemini-2.5-pro"
    assert reply.usage.cost_usd == cost.price("gemini-2.5-pro", 100, 20) != cost.price("gemini-2.5", 100, 20)


@every_api
def test_a_truncated_reply_keeps_its_complete_code(bench, api):
    reply = bench.ask(api, Answer(code="whole()", cut_off=True))
    assert (reply.finish, code(reply), len(bench.sent)) == ("truncated", ["whole()"], 1)
    assert bench.ask(api, "Done.", request=after(reply)).finish == "stop"


@every_api
@pytest.mark.parametrize("kind", FILTER_FAULTS)
def test_a_filter_or_a_policy_400_is_a_filtered_reply(bench, api, kind):
    reply = bench.ask(api, Fault(kind))
    assert (reply.finish, reply.steps, reply.declined, len(bench.sent)) == ("filtered", (), False, 1)
    assert reply.finish_detail


def test_code_that_a_filter_stopped_is_not_offered_for_running(bench):
    call = {"functionCall": {"name": "python", "args": {"code": "1"}}}
    reply = bench.ask(
        "gemini", Raw({"candidates": [{"content": {"parts": [call]}, "finishReason": "SAFETY"}]})
    )
    assert (reply.finish, reply.steps) == ("filtered", ())


def test_errors_inside_a_200_are_read(bench):
    assert (
        bench.ask("responses", Raw({"status": "failed", "error": {"code": "bio_policy"}})).finish
        == "filtered"
    )
    with pytest.raises(ProviderError, match=r"4 attempts.*server_error"):
        bench.ask("responses", Raw({"status": "failed", "error": {"code": "server_error"}}))
    with pytest.raises(RunStopped, match="quota"):
        bench.ask("chat", Raw({"error": {"code": 402, "message": "Add funds."}}))


@every_api
@pytest.mark.parametrize(
    ("kind", "cause"),
    [("quota", "quota is spent"), ("bad_key", "_API_KEY"), ("retired", "retired"), ("account", "restricted")],
)
def test_a_lost_cause_stops_the_run_at_once(bench, api, kind, cause):
    with pytest.raises(RunStopped, match=cause) as caught:
        bench.ask(api, Fault(kind, delay_s=1))
    assert len(bench.sent) == 1 + (kind == "account" and api in ("responses", "chat"))  # and a harmless one
    assert "\n" not in str(caught.value)


@every_api
def test_the_servers_delay_is_kept_unless_it_is_too_long(bench, api, waits):
    bench.ask(api, Fault("rate_limit", delay_s=26), "Fine.")
    assert waits == [26]
    with pytest.raises(RunStopped, match="3,600 s"):
        bench.ask(api, Fault("rate_limit", delay_s=3600))


def test_other_spellings_of_a_delay(bench, waits):
    headers = ("retry-after-ms", "1500"), ("Retry-After", "soon"), ("Retry-After", formatdate(0, usegmt=True))
    bench.ask("chat", *(Raw({}, 429, (header,)) for header in headers), "Fine.")
    assert waits == [1.5]
    with pytest.raises(RunStopped, match="asks for a wait"):
        bench.ask("chat", Raw({}, 429, (("Retry-After", formatdate(2**33, usegmt=True)),)))


def test_back_off_doubles_up_to_its_cap(bench, waits):
    bench.server.script = lambda talk: Fault("server_error")
    with pytest.raises(ProviderError):
        bench.open("chat", policy=RequestPolicy(attempts=5, backoff_s=2, max_backoff_s=8)).reply(ASK)
    assert all(most / 2 <= wait_s <= most for wait_s, most in zip(waits, (2, 4, 8, 8), strict=True))


def test_the_rate_limit_spaces_requests_and_retries(bench, waits):
    bench.server.script = lambda talk: Fault("server_error")
    with pytest.raises(ProviderError):
        bench.open("chat", policy=replace(QUICK, requests_per_minute=0.01)).reply(ASK)
    assert waits == pytest.approx([6000, 12000, 18000], rel=0.05)


@pytest.mark.parametrize("where", ["back-off", "rate limit", "in flight"])
def test_cancelling_ends_every_wait(bench, where):
    cancel = threading.Event()
    fault = Fault("rate_limit", delay_s=60 if where == "back-off" else 0)
    policy = replace(QUICK, requests_per_minute=1 if where == "rate limit" else None)
    with Loopback(lambda talk: fault, latency_s=60 if where == "in flight" else 0) as server:
        model = Bench(server).open("chat", policy=policy, cancel=cancel)
        threading.Timer(0.2, cancel.set).start()
        with pytest.raises(Cancelled):
            model.reply(ASK)
        assert server.count <= 1


@every_api
def test_a_silent_server_times_out(api, monkeypatch):
    with Loopback(latency_s=60) as server:
        server.point(monkeypatch)
        with pytest.raises(ProviderError, match=r"2 attempts: no reply within"):
            Bench(server).open(api, policy=replace(QUICK, timeout_s=0.1)).reply(ASK)


def test_a_server_that_never_answered_stops_the_run(bench):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        model = open_model("m", base_url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1", policy=QUICK)
        with pytest.raises(RunStopped, match=r"Cannot reach 127\.0\.0\.1"):
            model.reply(ASK)


@every_api
def test_an_echoed_key_reaches_no_reply_error_or_log(bench, api, caplog):
    caplog.set_level(logging.DEBUG)
    seen = [repr(bench.ask(api, Answer(f"It is {KEY}", code=f"'{KEY}'", model_version=KEY)))]
    escaped = json.dumps({"error": {"message": KEY}}).replace("/", "\\/").encode()
    for answer in Fault("bad_key"), Raw(escaped, 400), Raw(f"<p>{'x' * 360}{KEY}".encode(), 502):
        with pytest.raises((RunStopped, ProviderError)) as caught:
            bench.ask(api, answer)
        seen += str(caught.value), repr(caught.value.__context__)
    assert "It is [key]" in seen[0]
    assert not any(part in text for text in (*seen, caplog.text) for part in KEY.split("/"))


@every_api
def test_a_redirect_is_not_followed(bench, api):
    with Loopback() as elsewhere, pytest.raises(RunStopped, match="not at this address"):
        bench.ask(api, Raw({}, 307, (("Location", elsewhere.base_url),)))
    assert elsewhere.count == 0


@every_api
def test_an_oversized_response_is_refused_without_a_retry(bench, api, monkeypatch):
    monkeypatch.setattr(transport, "MAX_RESPONSE_BYTES", 4096)
    with pytest.raises(ProviderError, match=r"1 attempt: .*limit of 4 KiB"):
        bench.ask(api, "x" * 5000)


@every_api
def test_lone_surrogates_do_not_get_in(bench, api):
    reply = bench.ask(api, Answer("a\ud800", code="'\udfff'"))
    json.dumps([reply.raw, code(reply), reply.steps[0].text], ensure_ascii=False).encode()
    assert reply.steps[0].text == "a\ufffd"


def test_a_server_of_ones_own_needs_no_key_and_may_be_loose(bench, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    call = {"function": {"name": "python", "arguments": {"code": "1"}}}
    message = {"content": "<think>I must refuse.</think>Sure.", "tool_calls": [call]}
    bench.server.script = lambda talk: "Done." if talk.turn else Raw({"choices": [{"message": message}]})
    model = open_model("m", base_url=bench.server.base_url + "/chat/completions/")
    reply = model.reply(ASK)
    assert [step.text or step.code for step in reply.steps] == ["Sure.", "1"]
    assert model.reply(after(reply)).steps == (Step("Done."),)


@pytest.mark.parametrize("api", ["gemini", "chat"])
def test_fifty_requests_are_in_flight_at_once(bench, api):
    everyone = threading.Barrier(50, timeout=60)

    def script(talk):
        everyone.wait()
        return talk.prompt

    bench.ask(api, "Opened.")
    bench.server.script = script
    prompts = [str(number) for number in range(50)]
    with ThreadPoolExecutor(50) as pool:
        replies = pool.map(lambda prompt: bench.ask(api, request=Request("", prompt)), prompts)
        assert [reply.steps[0].text for reply in replies] == prompts
