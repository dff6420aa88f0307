import pickle
import subprocess
import sys

import pytest

from circle_kernel import models
from circle_kernel.errors import InputError
from circle_kernel.models import RequestPolicy, cost, open_model
from circle_kernel.models.endpoint import KEY_VARIABLES, find_endpoint
from circle_kernel.records import Usage


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for variables in KEY_VARIABLES.values():
        for variable in variables:
            monkeypatch.delenv(variable, raising=False)


@pytest.mark.parametrize(
    ("name", "base_url", "message"),
    [
        ("llama3", None, "No known provider.*--base-url"),
        ("opus", None, "No known provider"),
        ("gemini-2.5/../x", None, "No known provider"),
        (" ", None, "empty"),
        ("gemini-2.5", None, "GEMINI_API_KEY"),
        ("o4-mini", None, "OPENAI_API_KEY"),
        ("claude-haiku-4-5", None, "ANTHROPIC_API_KEY"),
        ("local:", None, "neither a folder"),
        ("local:/no/such/folder", None, "neither a folder"),
        ("m", "localhost:8000", "an address such as"),
        ("m", "http://localhost:port", "an address such as"),
        ("m", "http://me:hunter2@localhost/v1", "no password"),
        ("m", "http://localhost/v1?key=hunter2", "no password"),
    ],
)
def test_bad_input_gets_one_line(name, base_url, message):
    with pytest.raises(InputError, match=message) as caught:
        open_model(name, base_url=base_url)
    assert "\n" not in str(caught.value) and "hunter2" not in str(caught.value)


@pytest.mark.parametrize(("name", "extra"), [("local", "local"), ("claude-haiku-4-5", "anthropic")])
def test_a_missing_extra_is_named(monkeypatch, name, extra):
    monkeypatch.setattr(models, "find_spec", lambda module: None)
    with pytest.raises(InputError, match=f"`{extra}` extra"):
        open_model(name)


def test_a_pasted_key_is_trimmed_and_never_shown(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", " hunter2\r\n")
    endpoint = find_endpoint("gemini", "gemini-2.5-flash", None)
    assert endpoint.key == "hunter2" and "hunter2" not in repr(endpoint)
    monkeypatch.setenv("GOOGLE_API_KEY", "hunter\n2")
    with pytest.raises(InputError, match="GOOGLE_API_KEY holds a line break"):
        find_endpoint("gemini", "gemini-2.5-flash", None)


def test_the_package_imports_no_sdk():
    heavy = {"openai", "anthropic", "google.genai", "ctranslate2", "genai_prices", "httpx2"}
    program = f"import sys, circle_kernel.models; sys.exit(len({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_aliases_apply_to_known_providers_only():
    assert models.resolve_name(" Gemini-2.5 ") == "gemini-2.5-flash"
    assert models.resolve_name("gemini-2.5", "http://localhost/v1") == "gemini-2.5"
    assert models.resolve_name("local:Org/Name") == "local:Org/Name"
    assert models.is_local("local:x") and not models.is_local("localai")


@pytest.mark.parametrize(
    ("name", "reported", "warns"),
    [
        ("gemini-2.5", "gemini-2.5-flash", False),
        ("gemini-2.5", "models/gemini-2.5-flash-001", False),
        ("gemini-2.5", "gemini-2.5-flash-lite", True),
        ("gemini-2.5", "gemini-3.5-flash-lite", True),
        ("gemini-flash-latest", "gemini-3.8-flash", False),
        ("gpt-4.1", "gpt-4.1-2025-04-14", False),
        ("gpt-4.1", "gpt-4.1-mini-2025-04-14", True),
        ("claude-haiku-4-5", "claude-haiku-4-5-20251001", False),
        ("claude-sonnet-5", "claude-sonnet-5-5", True),
        ("Qwen3", "qwen3:latest", False),
        ("gpt-4.1", None, False),
        ("local", "any@version", False),
    ],
)
def test_only_another_model_draws_a_warning(name, reported, warns):
    assert (models.version_warning(name, reported) is not None) == warns


def test_only_vendors_host_an_interpreter():
    models.check_interpreter("gemini-2.5", None, "hosted")
    models.check_interpreter("local", None, "local")
    for name, base_url in ("local", None), ("gpt-4.1", "http://localhost/v1"):
        with pytest.raises(InputError, match="no hosted interpreter"):
            models.check_interpreter(name, base_url, "hosted")


def test_prices():
    assert cost.price("gpt-4.1", 1000, 1000) == pytest.approx(0.002 + 0.008)
    assert cost.price("local", 1000, 1000) == 0
    assert cost.price("gpt-0-unheard-of", 1, 1) is cost.price("llama3", 1, 1, "http://localhost/v1") is None
    assert cost.total(Usage(), Usage(1, 2, 0.5), Usage(1, 2, 0.25)) == Usage(2, 4, 0.75)
    assert cost.total(Usage(1, 2, 0.5), Usage(1, 2)) == Usage(2, 4, None)


@pytest.mark.parametrize(
    "setting",
    [{"attempts": 0}, {"timeout_s": float("inf")}, {"requests_per_minute": 0}, {"backoff_s": float("nan")}],
)
def test_a_senseless_policy_is_refused(setting):
    with pytest.raises(InputError):
        RequestPolicy(**setting)


def test_a_policy_can_go_to_a_worker():
    assert pickle.loads(pickle.dumps(RequestPolicy(attempts=2))) == RequestPolicy(attempts=2)
