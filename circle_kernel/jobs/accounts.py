"""Which server and which key a run's model and its judge each get."""

from dataclasses import replace
from typing import TYPE_CHECKING

from circle_kernel.errors import InputError
from circle_kernel.grading.judges import is_model
from circle_kernel.models import RequestSettings
from circle_kernel.models.endpoint import uses_openai_key
from circle_kernel.models.names import provider_of

if TYPE_CHECKING:
    from circle_kernel.jobs.bench import Bench


def judge_url(bench: "Bench") -> str | None:
    """A judge that no provider knows must be on the model's own server."""
    if bench.judge_base_url or not bench.base_url or not is_model(bench.judge):
        return bench.judge_base_url
    try:
        return bench.base_url if provider_of(bench.judge) and bench.judge == bench.model else None
    except InputError:
        return bench.base_url


def judge_settings(bench: "Bench") -> RequestSettings:
    """A judge takes none of the model's settings, but on the model's own server it needs the same key."""
    if not is_model(bench.judge):
        return RequestSettings()
    url, access = judge_url(bench), RequestSettings()
    if url == bench.base_url and (url or bench.judge == bench.model):
        access = replace(bench.settings.access, price=bench.price if bench.judge == bench.model else None)
    elif url and not bench.base_url and provider_of(bench.name) == "openai":
        access = RequestSettings(api_key_env=None if bench.api_key_env else _no_key_unless_shared(url))
    return replace(access, api_key_env=bench.judge_api_key_env or access.api_key_env)


def key_variable(bench: "Bench") -> str | None:
    """OPENAI_API_KEY cannot be both an OpenAI judge's key and another server's, so that server does not get it."""
    if (
        bench.api_key_env is not None
        or not bench.base_url
        or not is_model(bench.judge)
        or bench.judge_api_key_env
    ):
        return bench.api_key_env
    if judge_url(bench) or provider_of(bench.judge) != "openai":
        return None
    return _no_key_unless_shared(bench.base_url)


def _no_key_unless_shared(url: str) -> str | None:
    return "" if uses_openai_key(url) else None
