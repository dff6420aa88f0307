"""What the trial loop and the judges need from a model."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

from circle_kernel.records import Message, Reply


@dataclass(frozen=True)
class Function:
    """A profile's own words for the function tool. None stands for ours."""

    name: str | None = None
    description: str | None = None
    argument: str | None = None
    tools: tuple[str, ...] = ("python",)  # as in a profile


@dataclass(frozen=True)
class Request:
    """A whole conversation so far. Models keep no state, so a stored conversation can go on anywhere."""

    system: str
    prompt: str
    replies: tuple[Reply, ...] = ()  # each step with code has its output
    # `function`: the tools that `function` lists. `hosted`: the provider's own interpreter.
    # `fenced`: no tool; fenced blocks in the reply are its code. `none`: words only.
    tool: Literal["function", "hosted", "fenced", "none"] = "function"
    schema: dict[str, Any] | None = None  # the reply's text must be JSON of this shape
    history: tuple[Message, ...] = ()  # the conversation before `prompt`
    function: Function = Function()


class Model(Protocol):
    @property
    def name(self) -> str: ...

    def reply(self, request: Request) -> Reply:
        """Thread-safe. Raises ProviderError for one failed request, RunStopped for a lost cause."""
        ...

    def prepare(self) -> None:
        """Slow one-off work, such as a download. Call it before a progress bar; `reply` does it otherwise."""
        ...

    def close(self) -> None:
        """Frees connections or weights. No reply may be asked for afterwards."""
        ...
