"""What `--reasoning-effort` asks of Claude: adaptive thinking, or on an older model a budget of tokens."""

import re

from circle_kernel.models.settings import RequestSettings, merged
from circle_kernel.models.wire import Json
from circle_kernel.text import warn

_MAX_TOKENS = 32_000  # the API demands a cap, and thinking counts toward it
_MAX_TOKENS_AT_MOST_EFFORT = 64_000
_LEAST_BUDGET = 1024  # the API's
_BUDGETS = {"low": _LEAST_BUDGET, "medium": 8192, "high": 16_000, "xhigh": 24_000, "max": 32_000}
_LEAST_TOP_P = 0.95  # that the API takes beside thinking
_NO_ADAPTIVE = re.compile(r"adaptive\b.{0,40}\b(not supported|does not match)|not support.{0,20}\badaptive")
_NO_EFFORT = re.compile(r"not support the effort parameter")


class Thinking:
    """Models differ in what they take, and a gateway's name need not show which one it is. So the server tells us."""

    def __init__(self, model: str, settings: RequestSettings) -> None:
        self._model, self._effort = model, settings.reasoning_effort
        most = self._effort in ("xhigh", "max")
        self._cap = settings.max_tokens or (_MAX_TOKENS_AT_MOST_EFFORT if most else _MAX_TOKENS)
        self._config: Json | None = {"type": "adaptive"} if self._effort else None
        self._takes_effort = True
        if self._effort and (obstacle := _sampling_obstacle(settings)):
            self._go_without(obstacle)

    def fields(self) -> Json:
        """Those of a request's body."""
        fields: Json = {"max_tokens": self._cap}
        if self._config:
            fields["thinking"] = self._config
        if self._effort and self._takes_effort:
            fields["output_config"] = {"effort": self._effort}
        return fields

    def learn(self, said: str) -> None:
        """From the server's reason for refusing a request."""
        if not (self._effort and self._config):
            return  # with no thinking to stand for it, a refused effort must stop the run
        if _NO_EFFORT.search(said):
            self._takes_effort = False
        if not _NO_ADAPTIVE.search(said):
            return
        if self._cap > _LEAST_BUDGET:  # half is left for the answer
            budget = max(_LEAST_BUDGET, min(_BUDGETS[self._effort], self._cap // 2))
            self._config = {"type": "enabled", "budget_tokens": budget}
        else:
            self._go_without(f"a --max-tokens of {_LEAST_BUDGET:,} or less")

    def _go_without(self, obstacle: str) -> None:
        self._config, self._takes_effort = None, True
        warn(
            f"{self._model} cannot think with {obstacle}, so --reasoning-effort does not turn its thinking on."
        )


def _sampling_obstacle(settings: RequestSettings) -> str | None:
    sent = merged(settings.flags, settings.extra_body)
    if sent.get("temperature", 1) != 1:
        return "a temperature other than 1"
    if isinstance(top_p := sent.get("top_p"), int | float) and top_p < _LEAST_TOP_P:
        return f"a top-p below {_LEAST_TOP_P}"
    return "top_k" if "top_k" in sent else None
