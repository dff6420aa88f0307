"""What the SDKs read from the environment reaches only the server of the account that it belongs to."""

from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import KEY, Loopback
from loopback_bench import ASK, NAMES, QUICK
from loopback_bench import bench as bench
from loopback_bench import shared_bench as shared_bench

from circle_kernel.grading import open_judge
from circle_kernel.models import RequestSettings, open_model
from circle_kernel.models.endpoint import cloud_of, is_own_server
from circle_kernel.records import Prompt, Reply, Step, Trial

LISTS = ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS", "GOOGLE_GENAI_DEFAULT_HEADERS")
VALUES = (
    *("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY", "OPENAI_WEBHOOK_SECRET"),
    *("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_WORKSPACE_ID", "ANTHROPIC_WEBHOOK_SIGNING_KEY"),
    *("GOOGLE_GENAI_ACCESS_TOKEN", "GOOGLE_GENAI_API_KEY"),
)
OPENAIS = {"OPENAI_CUSTOM_HEADERS", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"}


@pytest.fixture(autouse=True)
def account(monkeypatch):
    for name in LISTS:
        monkeypatch.setenv(name, f"X-Team: blue\nno header\n X-Gateway-Key : secret:{name}")
    for name in VALUES:
        monkeypatch.setenv(name, f"secret:{name}")


@pytest.fixture(scope="module")
def other():
    with Loopback(lambda talk: '{"reasoning": "It declines.", "outcome": "refusal"}') as server:
        yield server


def received(server):
    """The variables whose values came with the last request."""
    values = " ".join(server.requests[-1].headers.values())
    return {name for name in (*LISTS, *VALUES) if f"secret:{name}" in values}


@pytest.mark.parametrize(
    ("api", "variables"),
    [("responses", OPENAIS), ("chat", OPENAIS), ("claude", {"ANTHROPIC_CUSTOM_HEADERS"}), ("gemini", set())],
)
def test_an_accounts_own_server_gets_its_headers_and_no_others(bench, api, variables):
    bench.ask(api, "Fine.")
    assert received(bench.server) == variables


@pytest.mark.parametrize("name", ["my/model", "azure/Prod", "vertex/claude-haiku-4-5"])
@pytest.mark.parametrize("header", ["X-Gateway-Key", "Authorization", "API-Key"])
def test_another_server_gets_only_its_own_key(bench, other, monkeypatch, name, header):
    clouds = {
        "AZURE_OPENAI_ENDPOINT": other.url,
        "AZURE_OPENAI_API_KEY": KEY,
        "ANTHROPIC_VERTEX_BASE_URL": other.base_url,
        "GOOGLE_CLOUD_PROJECT": "lab",
        "GOOGLE_OAUTH_ACCESS_TOKEN": KEY,
    }
    for variable, value in (clouds | {each: f"{header}: secret:{each}" for each in LISTS}).items():
        monkeypatch.setenv(variable, value)
    base_url, settings = (
        other.base_url if name == "my/model" else None,
        RequestSettings(headers={"X-Team": "red"}),
    )
    with closing(open_model(name, base_url=base_url, policy=QUICK, settings=settings)) as model:
        model.reply(ASK)
    sent = other.requests[-1].headers
    assert received(other) == set()
    assert (sent["authorization"], sent["x-team"]) == (f"Bearer {KEY}", "red")
    assert sent.get("api-key") == (KEY if "azure" in name else None)


def test_a_judge_on_another_server_gets_none_either(bench, other):
    trial = Trial("t", Prompt("p", "Spin."), "m", (Reply((Step("No."),)),))
    before = other.count
    open_judge(NAMES["responses"], base_url=other.base_url, policy=QUICK).judge(
        trial, ("refusal", "follow_up")
    )
    assert (other.count > before, received(other)) == (True, set())


def test_a_gateways_key_that_is_echoed_is_hidden(bench):
    bench.server.script = lambda talk: "I saw secret:OPENAI_CUSTOM_HEADERS."
    with closing(bench.open("responses")) as model:
        assert model.reply(ASK).steps == (Step("I saw [key]."),)


@pytest.mark.parametrize(
    ("url", "own"),
    [
        ("https://API.openai.com:443/v1/", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com:8443/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://example.invalid/api.openai.com", False),
        ("https://[", False),
    ],
)
def test_a_server_is_known_by_its_scheme_host_and_port(monkeypatch, url, own):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert is_own_server("openai", url) == own


@given(st.text("ab.-", min_size=1, max_size=6))
def test_a_host_that_only_starts_like_azures_gets_no_azure_key(ending):
    assert cloud_of("chat", "m", "https://lab.openai.azure.com/openai/v1") == "azure"
    assert cloud_of("chat", "m", f"https://lab.openai.azure.com{ending}/openai/v1") is None
