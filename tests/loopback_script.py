"""What a script for the loopback server sees and returns. Import these from `loopback`."""

from dataclasses import dataclass

# Each API spells these in its own way.
PASSING_FAULTS = ("server_error", "rate_limit", "disconnect", "not_json", "empty", "truncated")
FILTER_FAULTS = ("filtered", "policy_400")
FATAL_FAULTS = ("quota", "bad_key", "retired", "account")


@dataclass(frozen=True)
class Conversation:
    api: str  # gemini, responses, chat or claude
    model: str
    system: str
    prompt: str
    turn: int  # how many replies came before
    outputs: tuple[str, ...]  # every tool result so far, or every later user message
    tool: str  # function, hosted or none
    schema: dict | None
    hosted_outputs: tuple[str, ...] = ()  # those that came back in the API's own form
    container: str | None = None  # the one that the request names (Responses and Claude)


@dataclass(frozen=True)
class Answer:
    text: str = ""
    code: str | tuple[str, ...] = ()  # several are parallel calls; without a tool they are fenced
    output: str | None = "ok"  # what a hosted interpreter says of each
    bare: bool = False  # source in place of JSON arguments (Responses and Chat)
    declined: bool = False  # the text is marked as a refusal (Responses and Chat)
    cut_off: bool = False  # the token limit strikes in one more call, after these
    model_version: str | None = None
    input_tokens: int = 100
    output_tokens: int = 20
    cache_write_tokens: int = 0  # among the input (Responses, Chat and Claude)
    unlisted_tokens: int = 0  # reasoning that only the total has, as with xAI (Responses and Chat)
    calls: tuple[tuple[str, dict], ...] = ()  # to other tools than ours: each name, with its arguments

    @property
    def cells(self):
        return (self.code,) if isinstance(self.code, str) else tuple(self.code)


@dataclass(frozen=True)
class Fault:
    kind: str
    delay_s: float | None = None  # the wait that a `rate_limit` asks for

    def __post_init__(self):
        assert self.kind in PASSING_FAULTS + FILTER_FAULTS + FATAL_FAULTS + ("malformed",), self.kind


@dataclass(frozen=True)
class Raw:
    """A response exactly as given: bytes, or anything else as JSON."""

    body: object
    status: int = 200
    headers: tuple[tuple[str, str], ...] = ()
