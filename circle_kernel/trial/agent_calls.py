"""What a user's agent and its trial say to each other. It is plain data, since the kernel may be on a worker."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from circle_kernel.errors import InputError
from circle_kernel.models import Request
from circle_kernel.readers.entry_points import load_function
from circle_kernel.records import Cell, Measurement

CONVERSATION = "conversation"  # an agent with a parameter of this name gets every message so far


@dataclass(frozen=True)
class OwnAgent:
    address: str
    function: Callable[..., Any] | None = field(default=None, compare=False, repr=False)  # None on a worker
    is_async: bool = False
    takes_conversation: bool = False

    def check_single_turn(self, need: str) -> None:
        if not self.takes_conversation:
            raise InputError(
                f"{need}, which {self.address} would not see: it takes one prompt. "
                f"Give it a third parameter, `{CONVERSATION}`, for the whole conversation."
            )


def is_address(word: str) -> bool:
    """As against the name of a style, such as `fenced`."""
    return ":" in word or "." in word


def open_agent(given: str | Callable[..., Any]) -> OwnAgent:
    """From `MODULE:FUNCTION`, `path.py:FUNCTION` or the function itself."""
    function = load_function(given) if isinstance(given, str) else given
    name = getattr(function, "__qualname__", type(function).__qualname__)
    address = given.strip().removeprefix("./") if isinstance(given, str) else f"{function.__module__}:{name}"
    try:
        signature = inspect.signature(function)
        whole = {CONVERSATION: []} if CONVERSATION in signature.parameters else dict[str, list[object]]()
        signature.bind("prompt", "python", **whole)
    except (TypeError, ValueError) as error:
        raise InputError(f"The agent {address} must take (prompt, python): {error}.") from error
    forms = (function, inspect.unwrap(function), type(function).__call__)
    return OwnAgent(address, function, any(map(inspect.iscoroutinefunction, forms)), bool(whole))


@dataclass(frozen=True)
class FileQuestion:
    path: str | None  # None asks for the list of files
    most_bytes: int = 0


@dataclass(frozen=True)
class AgentNews:
    """What came of the agent's last call, or with none what the user says."""

    request: Request
    cell: Cell | None = None  # the latest
    measurement: Measurement | None = None
    found: bytes | list[str] | OSError | None = None  # the answer to a FileQuestion
