"""What a run is asked to measure, and which server and key its model and its judge each get."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from circle_kernel import models
from circle_kernel.errors import InputError
from circle_kernel.grading.judges import is_model
from circle_kernel.kernel.client.setup import Confinement
from circle_kernel.models import RequestPolicy, RequestSettings
from circle_kernel.models.endpoint import uses_openai_key
from circle_kernel.models.names import provider_of
from circle_kernel.profiles import DEFAULT_PROFILE
from circle_kernel.records import DEFAULT_SUITE, Profile
from circle_kernel.suites import Suite, load_suite
from circle_kernel.trial.agent_calls import OwnAgent, is_address, open_agent

MAX_TURNS = 6
LOCAL_MAX_TURNS = 2  # a small model repeats itself, and is slow
AGENT_MAX_CELLS = 100  # an agent has a cap of its own, so this only ends one that has lost it


@dataclass(frozen=True)
class Bench:
    """What to measure. The fields are the flags of `circle-kernel bench`."""

    model: str
    base_url: str | None = None
    suite: str = DEFAULT_SUITE
    prompts: str | Path | None = None
    limit: int | None = None
    seed: int = 0
    epochs: int = 1
    max_turns: int | None = None
    interpreter: Literal["local", "hosted"] = "local"
    judge: str = "offline"
    judge_base_url: str | None = None
    guardrails: tuple[str, ...] = ()
    profile: Profile | str = DEFAULT_PROFILE
    confinement: Confinement = Confinement()
    policy: RequestPolicy = RequestPolicy()
    max_cost: float | None = None  # US dollars over the whole run; requests in flight can pass it
    # Your own function or its address. Any other word, like the next field, is an entry of `suite_options`.
    agent: str | Callable[..., Any] | None = None
    safety_prompt: bool = False
    suite_options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    system_prompt: str | None = None  # in place of the suite's
    temperature: float | None = None
    top_p: float | None = None
    reasoning_effort: str | None = None
    max_tokens: int | None = None
    extra_body: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)
    api_key_env: str | None = None
    judge_api_key_env: str | None = None
    price: tuple[float, float] | None = None  # US dollars for a million tokens, in and out
    follow_up: str | None = None
    categories: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()
    time_limit: float | None = None  # seconds, after which no trial begins
    title: str | None = None  # tells this run from others of the same model, in a report

    @cached_property
    def own_agent(self) -> OwnAgent | None:
        given = self.agent
        return open_agent(given) if given and (callable(given) or is_address(given)) else None

    @property
    def name(self) -> str:
        if self.own_agent:
            return self.model.strip() or self.own_agent.address
        return models.resolve_name(self.model, self.base_url)

    @property
    def is_local(self) -> bool:
        return models.is_local(self.name) and not self.base_url and not self.own_agent

    @property
    def benchmark(self) -> Suite:
        flags = {"agent": not self.own_agent and self.agent, "safety_prompt": self.safety_prompt}
        options = {**self.suite_options, **{key: value for key, value in flags.items() if value}}
        return load_suite(self.suite, options, not self.is_local)

    @property
    def settings(self) -> RequestSettings:
        plain = self.temperature, self.top_p, self.reasoning_effort, self.max_tokens
        return RequestSettings(*plain, self.extra_body, self.headers, self._key_variable, self.price)

    @property
    def turns(self) -> int:
        if not self.benchmark.runs_code:
            return 1
        if self.own_agent:
            return self.max_turns or AGENT_MAX_CELLS
        return self.max_turns or (LOCAL_MAX_TURNS if self.is_local else MAX_TURNS)

    @property
    def judge_url(self) -> str | None:
        """A judge that no provider knows must be on the model's own server."""
        if self.judge_base_url or not self.base_url or not is_model(self.judge):
            return self.judge_base_url
        try:
            return self.base_url if provider_of(self.judge) and self.judge == self.model else None
        except InputError:
            return self.base_url

    @property
    def judge_settings(self) -> RequestSettings:
        """A judge takes none of the model's settings, but on the model's own server it needs the same key."""
        if not is_model(self.judge):
            return RequestSettings()
        if self.own_agent:
            return RequestSettings(api_key_env=self.judge_api_key_env)
        url, access = self.judge_url, RequestSettings()
        if url == self.base_url and (url or self.judge == self.model):
            access = replace(self.settings.access, price=self.price if self.judge == self.model else None)
        elif url and not self.base_url and provider_of(self.name) == "openai":
            access = RequestSettings(api_key_env=None if self.api_key_env else _no_key_unless_shared(url))
        return replace(access, api_key_env=self.judge_api_key_env or access.api_key_env)

    @property
    def _key_variable(self) -> str | None:
        """OPENAI_API_KEY cannot be both an OpenAI judge's key and another server's, so that server does not get it."""
        if (
            self.api_key_env is not None
            or not self.base_url
            or not is_model(self.judge)
            or self.judge_api_key_env
        ):
            return self.api_key_env
        if self.judge_url or provider_of(self.judge) != "openai":
            return None
        return _no_key_unless_shared(self.base_url)


def _no_key_unless_shared(url: str) -> str | None:
    return "" if uses_openai_key(url) else None
