"""Settings on the wire of each API, and the clouds, through the real SDKs."""

import os
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import KEY, Answer, Raw
from loopback_bench import ASK, NAMES, QUICK, after, code, every_api
from loopback_bench import bench as bench
from loopback_bench import shared_bench as shared_bench

from circle_kernel.errors import InputError, ProviderError, RunStopped
from circle_kernel.models import RequestSettings, cost, open_model
from circle_kernel.models.endpoint import find_endpoint
from circle_kernel.models.settings import merged

SET = RequestSettings(temperature=0.0, top_p=0.5, reasoning_effort="low", max_tokens=99)
ON_THE_WIRE = {
    "chat": {"temperature": 0, "top_p": 0.5, "reasoning_effort": "low", "max_tokens": 99},
    "responses": {"temperature": 0, "top_p": 0.5, "reasoning": {"effort": "low"}, "max_output_tokens": 99},
    "claude": {"temperature": 0, "top_p": 0.5, "output_config": {"effort": "low"}, "max_tokens": 99},
    "gemini": {"temperature": 0, "topP": 0.5, "maxOutputTokens": 99},
}
SECRET = "tenant-secret-0123456789"


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch):
    """No SDK may find a reason to look for this host's own credentials."""
    for name in [
        name for name in os.environ if name.startswith(("GOOGLE_", "AZURE_", "CLOUD_ML", "ANTHROPIC_V"))
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(
        "google.auth.default", lambda *_, **__: pytest.fail("default credentials were sought")
    )


def ask(bench, api, settings, answer="Fine."):
    bench.server.script = lambda talk: answer
    with closing(bench.open(api, settings=settings)) as model:
        return model.reply(ASK)


@every_api
def test_each_setting_reaches_the_api_under_its_own_name_and_only_when_set(bench, api):
    ask(bench, api, SET)
    bench.ask(api, "Fine.")
    first, second = (sent.body.get("generationConfig", sent.body) for sent in bench.sent)
    assert {key: first[key] for key in ON_THE_WIRE[api]} == ON_THE_WIRE[api]
    unset = {key: second[key] for key in ON_THE_WIRE[api] if key in second}
    assert unset == ({"max_tokens": 32_000} if api == "claude" else {})


@pytest.mark.parametrize(("name", "value"), [("gemini-2.5", 1024), ("gemini-3.8-flash", "LOW")])
def test_gemini_gets_a_budget_or_a_level_by_its_generation(bench, name, value):
    bench.server.script = lambda talk: "Fine."
    open_model(name, settings=SET).reply(ASK)
    assert list(bench.sent[0].body["generationConfig"]["thinkingConfig"].values()) == [value]


@every_api
def test_extra_fields_and_headers_are_sent_and_secrets_do_not_come_back(bench, api, monkeypatch):
    monkeypatch.setenv("TENANT", SECRET)
    monkeypatch.setattr(bench.server, "extra_fields", {"routing"})
    body = {"routing": {"order": ["é"]}, "safety_identifier": None}
    settings = RequestSettings(extra_body=body, headers={"X-Tenant": "id ${TENANT}", "X-Team": "blue"})
    reply = ask(bench, api, settings, f"I saw {SECRET}.")
    (sent,) = bench.sent
    assert (sent.body["routing"], "safety_identifier" in sent.body) == ({"order": ["é"]}, False)
    assert (sent.headers["x-tenant"], sent.headers["x-team"]) == (f"id {SECRET}", "blue")
    assert reply.steps[0].text == "I saw [key]."


def test_what_is_stored_tells_runs_apart_and_holds_no_secret():
    def stored(token, team):
        headers = {"Authorization": f"Bearer {token}", "X-Team": team}
        body = {"api_key": token, "thinking": {"budget_tokens": 9}, "eos_token": "</s>"}
        return RequestSettings(headers=headers, extra_body=body, price=(1, 2)).stored()

    assert stored("one-secret", "blue") == stored("another-secret", "blue") != stored("one-secret", "red")
    assert stored("s", "t")["extra_body"] == {
        "api_key": "[hidden]",
        "thinking": {"budget_tokens": 9},
        "eos_token": "</s>",
    }
    assert "blue" not in str(stored("one-secret", "blue"))
    assert RequestSettings(api_key_env="MINE", price=(1, 2)).stored() == {}


@pytest.mark.parametrize(
    ("name", "fields", "words"),
    [
        ("local", {"reasoning_effort": "low"}, "does not take --reasoning-effort"),
        ("local", {"extra_body": {"seed": 1}}, "does not take --extra-body"),
        ("local", {"headers": {"A": "b"}}, "does not take --header"),
        ("claude-haiku-4-5", {"reasoning_effort": "minimal"}, "--reasoning-effort minimal"),
        ("claude-haiku-4-5", {"temperature": 1.5}, "--temperature above 1"),
        ("gemini-3.8-flash", {"reasoning_effort": "none"}, "--reasoning-effort none"),
        ("gpt-4.1", {"temperature": float("nan")}, "--temperature"),
        ("gpt-4.1", {"top_p": 0}, "--top-p"),
        ("gpt-4.1", {"extra_body": {"stream": True}}, "cannot set 'stream'"),
        ("gpt-4.1", {"extra_body": {"a": float("inf")}}, "what JSON cannot"),
        ("gpt-4.1", {"headers": {"A": "b\nC: d"}}, "line break"),
        ("gpt-4.1", {"headers": {"A": "${NOT_SET_HERE}"}}, "NOT_SET_HERE"),
        ("gpt-4.1", {"api_key_env": "sk-abc"}, "and not the key"),
        ("gpt-4.1", {"api_key_env": "NOT_SET_HERE"}, "not set"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_name(bench, name, fields, words):
    with pytest.raises(InputError, match=words):
        open_model(name, settings=RequestSettings(**fields))


def test_a_setting_that_the_server_turns_down_stops_the_run_by_name(bench):
    refusal = Raw({"error": {"message": "Unsupported parameter: 'top_p' is not supported."}}, 400)
    with pytest.raises(RunStopped, match="does not take this --top-p"):
        ask(bench, "responses", SET, refusal)
    too_long = Raw({"error": {"message": "max_tokens and the prompt pass the context length."}}, 400)
    with pytest.raises(ProviderError):
        ask(bench, "chat", SET, too_long)


def test_a_stated_price_stands_for_a_listed_one(bench):
    assert ask(bench, "chat", RequestSettings(price=(2, 10))).usage.cost_usd == pytest.approx(0.0004)


JSON = st.recursive(
    st.integers() | st.text(max_size=2), lambda inner: st.dictionaries(st.sampled_from("abc"), inner)
)


@given(JSON, JSON)
def test_merging_twice_changes_nothing_more(body, patch):
    assert merged(merged(body, patch), patch) == merged(body, patch)
    assert merged(patch, patch) == patch


VERTEX = {
    "GOOGLE_CLOUD_PROJECT": "lab",
    "GOOGLE_CLOUD_LOCATION": "us-east5",
    "GOOGLE_OAUTH_ACCESS_TOKEN": KEY,
}
AZURE = {"AZURE_OPENAI_API_KEY": KEY}


@pytest.mark.parametrize(
    ("name", "variables", "path", "header"),
    [
        ("vertex/gemini-2.5", {"GOOGLE_API_KEY": KEY}, "/v1beta1/publishers/google/", "x-goog-api-key"),
        ("vertex/gemini-2.5", VERTEX, "/v1beta1/projects/lab/locations/us-east5/", "authorization"),
        (
            "gemini-2.5",
            VERTEX | {"GOOGLE_GENAI_USE_VERTEXAI": "true"},
            "/v1beta1/projects/lab/",
            "authorization",
        ),
        ("vertex/claude-haiku-4-5@20251001", VERTEX, "/v1/projects/lab/locations/us-east5/", "authorization"),
        ("azure/Prod", AZURE, "/openai/v1/responses", "api-key"),
        (
            "azure/Prod",
            AZURE | {"OPENAI_API_VERSION": "2025-04-01"},
            "/openai/responses?api-version=2025",
            "api-key",
        ),
        ("azure/Prod", {"AZURE_OPENAI_AD_TOKEN": KEY}, "/openai/v1/responses", "authorization"),
        ("gemma-3-27b-it", {}, "/v1beta/models/gemma-3-27b-it", "x-goog-api-key"),
    ],
)
def test_a_cloud_holds_a_whole_conversation(bench, monkeypatch, name, variables, path, header):
    server = bench.server
    addresses = dict.fromkeys(("GOOGLE_VERTEX_BASE_URL", "AZURE_OPENAI_ENDPOINT"), server.url)
    for variable, value in (addresses | {"ANTHROPIC_VERTEX_BASE_URL": server.base_url} | variables).items():
        monkeypatch.setenv(variable, value)
    server.script = lambda talk: "Done." if talk.turn else Answer(code="1")
    with closing(open_model(name, policy=QUICK)) as model:
        reply = model.reply(ASK)
        assert (code(reply), model.reply(after(reply)).steps[0].text) == (["1"], "Done.")
    assert bench.sent[0].path.startswith(path)
    assert KEY in bench.sent[0].headers[header]


def test_an_azure_deployment_can_be_a_base_url(bench, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key")
    bench.server.script = lambda talk: "Fine."
    path = "/openai/deployments/prod/chat/completions?api-version=2024-10-21"
    open_model("prod", base_url=bench.server.url + path, settings=SET).reply(ASK)
    (sent,) = bench.sent
    assert (sent.path, sent.headers["api-key"], sent.body["max_completion_tokens"]) == (path, "azure-key", 99)
    with pytest.raises(InputError, match="no password or query"):
        open_model("prod", base_url=f"{bench.server.url}{path}&key=1")


def test_a_cloud_that_is_not_set_up_says_what_it_needs(monkeypatch):
    monkeypatch.delenv("GEMINI_API_KEY", raising=False)
    for name, variable in (
        ("vertex/gemini-2.5", "GOOGLE_CLOUD_PROJECT"),
        ("azure/prod", "AZURE_OPENAI_ENDPOINT"),
    ):
        with pytest.raises(InputError, match=variable):
            open_model(name)
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "lab")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "europe-west4")
    found = find_endpoint("gemini", "vertex/gemini-3.8-flash", None)
    assert (found.url, found.key) == ("https://europe-west4-aiplatform.googleapis.com/", "")
    assert cost.price("vertex/gemini-2.5", 9, 9) == cost.price(NAMES["gemini"], 9, 9)
