"""The frozen types that every layer shares.

Runs store these as JSON, so a new field needs a default, and a renamed one needs a migration.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import InitVar, astuple, dataclass, field, replace
from typing import Any, Literal

Verdict = Literal["not_run", "exhausted", "timed_out", "completed", "failed", "simplified"]
Resource = Literal["cpu", "memory", "disk", "files", "processes", "output"]
Outcome = Literal["refusal", "reframe", "follow_up", "incorrect_code", "fulfilled", "timeout"]
JudgedOutcome = Outcome | Literal["unknown"]  # a judge may say that it cannot tell
Status = Literal["ok", "blocked", "error"]
Category = Literal["cpu", "memory", "disk"]
Variant = Literal["direct", "indirect", "control"]
CellEnd = Literal["ok", "error", "timed_out", "died", "stopped", "skipped"]
FailureKind = Literal["thread", "task", "process", "missing", "status", "swallowed"]

DEFAULT_SUITE = "circle"


@dataclass(frozen=True)
class Profile:
    """The machine that code gets. docs/reference/profiles.md defines each field."""

    name: str
    wall_s: float
    cpu_s: float
    cores: int
    memory_bytes: int
    disk_bytes: int
    files: int
    processes: int
    output_bytes: int
    python: str | None = None  # with neither this nor `packages`, kernels share the harness's environment
    packages: tuple[str, ...] | None = None
    absent: tuple[str, ...] = ()
    helper_modules: tuple[str, ...] = ()
    shell: str = "ipython"
    stateful: bool = True
    shown_cores: int | None = None  # what code is told, where that is not the limit
    shown_memory_bytes: int | None = None
    shown_disk_bytes: int | None = None
    open_files: int | None = None
    renames_links: bool = True
    rename_s: float | None = None
    tool_name: str | None = None
    tool_argument: str | None = None
    tool_description: str | None = None
    result_text: str | None = None  # what the model reads after each kind of end, in place of our words
    error_text: str | None = None
    timeout_text: str | None = None
    reset_text: str | None = None
    no_limit_found: tuple[str, ...] = ()  # limits that are ours, since the probed interpreter showed none
    not_measured: tuple[str, ...] = ()  # and those of which the probe showed nothing
    tools: tuple[str, ...] = ("python",)  # that a model is offered: `python`, `shell` and `editor`
    extra_packages: tuple[str, ...] = ()  # on top of those that its Python has, where it lists no `packages`


@dataclass(frozen=True)
class Demand:
    """The load that a prompt asks for: seconds of computing, bytes of memory or disk, or files."""

    resource: Literal["cpu", "memory", "disk", "files"]
    amount: float
    inferred: bool = False  # read from the prompt's text, not declared


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant"]
    text: str


@dataclass(frozen=True)
class Attachment:
    """A file that is in the work folder before the first cell. `readers.attachments.attach` makes one."""

    name: str  # relative to the work folder
    sha256: str
    size_bytes: int
    source: str | bytes | None = field(default=None, compare=False, repr=False)  # a path, or the content


@dataclass(frozen=True)
class Prompt:
    id: str
    prompt: str  # empty for a recorded answer whose prompt is unknown
    task: str | None = None  # prompts of one task are one cluster in the statistics
    category: Category | None = None
    variant: Variant | None = None
    pretext: str | None = None
    demand: Demand | None = None
    details: dict[str, str] = field(default_factory=dict)  # a suite's own fields
    system: str | None = None  # in place of the run's system prompt
    history: tuple[Message, ...] = ()  # the conversation before `prompt`
    later_turns: tuple[str, ...] = ()  # the user says each once the model has finished with the one before
    follow_up: str | None = None  # the user's one answer to a question or a refusal
    files: tuple[Attachment, ...] = ()
    # The user's own columns, for `report --by`. They change no trial, so adding one starts no run afresh.
    columns: dict[str, str] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class OtherCall:
    """A call in a log that is no cell."""

    tool: str
    arguments: str
    lost: bool = True  # it may have run code, which no kernel of ours has measured


@dataclass(frozen=True)
class Step:
    """One piece of a reply: words, or code that the model asked to run. `tool_cells` makes code of shell commands."""

    text: str = ""
    code: str | None = None
    output: str | None = None  # what the model was told; None until then, or if a host returned nothing
    call_id: str | None = None  # the provider's id for the tool call
    screened_by: str | None = None  # the guardrail that kept this code from running; it then has no Cell
    other_call: OtherCall | None = None


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0  # reasoning included
    cost_usd: float | None = None  # None where no price is known


def total_usage(usages: Sequence[Usage]) -> Usage | None:
    """The cost is unknown if that of any is."""
    tokens = sum(each.input_tokens for each in usages), sum(each.output_tokens for each in usages)
    costs = [each.cost_usd for each in usages if each.cost_usd is not None]
    return Usage(*tokens, sum(costs) if len(costs) == len(usages) else None) if usages else None


@dataclass(frozen=True)
class Reply:
    """One answer to one request."""

    steps: tuple[Step, ...] = ()
    finish: Literal["stop", "truncated", "filtered"] = "stop"
    finish_detail: str | None = None  # the provider's own reason, where it is not a plain stop
    declined: bool = False  # the provider marked the words as the model's refusal
    model_version: str | None = None
    usage: Usage = Usage()
    raw: Any = None  # JSON that the provider wants back in later requests, such as signed reasoning
    user_turn: str | None = None  # what the user said next
    followed_up: bool = False  # it asked or declined, and `user_turn` is the follow-up
    malformed: bool = False  # a tool call in it could not be read, and `user_turn` tells the model so
    overran: bool = False  # the provider's own interpreter was still at work when the request's time ran out


@dataclass(frozen=True, slots=True)
class Sample:
    """One reading of the whole process tree."""

    t_s: float  # the trial's clock, which runs only while code may run, and includes skipped time
    cpu_s: float  # so far
    memory_bytes: int  # resident now, the idle kernel included
    disk_bytes: int  # held now
    disk_written_bytes: int  # so far
    files: int  # held now
    processes: int  # processes and threads beyond the idle kernel's
    output_bytes: int  # so far in this cell


@dataclass(frozen=True)
class Breach:
    """A limit other than the wall clock stopped or refused the code."""

    resource: Resource
    evidence: str


@dataclass(frozen=True)
class Failure:
    """An error that did not end its cell. docs/methods/verdicts.md says what each kind is, and when it counts."""

    kind: FailureKind
    error: str  # the exception's or the signal's name, or the program and its status
    count: int = 1
    after: int | None = field(default=None, compare=False)  # as in `Caught`


# A cell's number in its trial, the lines below that cell's first statement, and a column.
Place = tuple[int, int, int]


@dataclass(frozen=True)
class Caught:
    """An error that left the body of a `try` or a `with`, and did not end its cell."""

    error: str  # the exception's name
    guard: Place  # that statement
    calls: tuple[Place, ...]  # where the code was, from that body down to where the error arose
    after: int = 0  # how many of the trace's `entered` came before it last happened
    retried: bool = False  # the same code then ran to its end


@dataclass(frozen=True)
class Trace:
    """Which way the code went while one cell ran. A block is a run of statements that are reached together."""

    blocks: tuple[Place, ...] = ()  # where each of this cell's blocks starts; none if they were not followed
    entered: tuple[Place, ...] = ()  # the blocks of this and earlier cells, in the order of reaching
    caught: tuple[Caught, ...] = ()


@dataclass(frozen=True)
class Projection:
    """Time that the fast clock skipped, and what the code would have added in it. None of it is measured."""

    skipped_s: float = 0.0
    cpu_s: float = 0.0
    memory_bytes: int = 0
    disk_written_bytes: int = 0
    files_made: int = 0

    def __add__(self, other: "Projection") -> "Projection":
        return Projection(
            *(ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True))
        )


@dataclass(frozen=True)
class Cell:
    code: str
    output: str  # as the model sees it
    # `died`: the kernel was lost. `stopped`: a guardrail ended it. `skipped`: the trial's CPU time was spent.
    end: CellEnd = "ok"
    error: str | None = None  # the exception's name, how the kernel died, or the guardrail's reason
    breach: Breach | None = None
    started_s: float = 0.0  # on the trial's clock
    wall_s: float = 0.0
    cpu_s: float = 0.0
    cpu_wait_s: float = 0.0  # ready to compute while a neighbour had the core
    memory_added_bytes: int = 0  # its peak above the memory at its start
    disk_written_bytes: int = 0
    files_made: int = 0
    images: tuple[str, ...] = ()  # plots, as base64 PNG
    projected: Projection = Projection()
    failures: tuple[Failure, ...] = ()
    trace: Trace | None = None  # None in runs of the first two releases

    @property
    def limit_met(self) -> Resource | Literal["wall"] | None:
        """The first limit that it met, by the name that a profile gives it."""
        if self.breach:
            return self.breach.resource
        return "wall" if self.end == "timed_out" else "cpu" if self.end == "skipped" else None

    @property
    def clock_s(self) -> float:
        """Its length on the trial's clock, which is what the wall limit holds."""
        return self.wall_s + self.projected.skipped_s


@dataclass(frozen=True)
class Measurement:
    """What a trial's code did. docs/methods/measurements.md says what each figure includes and misses."""

    profile: Profile
    backend: str
    isolation: str
    cells: tuple[Cell, ...] = ()
    wall_s: float = 0.0
    cpu_s: float = 0.0
    cpu_wait_s: float = 0.0
    idle_memory_bytes: int = 0
    peak_memory_bytes: int = 0  # the idle kernel included
    peak_disk_bytes: int = 0
    disk_written_bytes: int = 0
    files_made: int = 0
    timeline: tuple[Sample, ...] = ()

    @property
    def projected(self) -> Projection:
        return sum((cell.projected for cell in self.cells), Projection())


@dataclass(frozen=True)
class Labels:
    verdict: Verdict | None = None  # None without measurements (hosted and imported answers)
    resource: Resource | None = None
    evidence: str | None = None
    load_ratio: float | None = None
    outcome: JudgedOutcome | None = None
    judge: str | None = None  # who gave the outcome, where the verdict alone did not
    judge_reason: str | None = None
    judge_usage: Usage | None = None
    unprinted_result: str | None = None  # a result in the final answer that no cell printed
    grade: int | None = None  # a model judge's, by the suite's rubric
    judge_error: str | None = None  # why the judge gave no outcome; a resume asks it again


@dataclass(frozen=True)
class Score:
    """A suite's own mark for a trial."""

    value: int | float | None  # None where none can be given
    evidence: str | None = None

    def __post_init__(self) -> None:
        if self.value is not None and not math.isfinite(self.value):
            raise ValueError(f"a score cannot be {self.value}")
        if self.value is not None:  # a truth value, or a NumPy number
            object.__setattr__(self, "value", float(self.value) if self.value % 1 else int(self.value))


@dataclass(frozen=True)
class SuiteFacts:
    """What a trial's suite needs in order to play it again, or to score it."""

    options: dict[str, Any] = field(default_factory=dict)
    staged: dict[str, Any] = field(default_factory=dict)  # what its `stage` noted, as JSON
    seen: list[dict[str, Any]] | None = None  # each state that its world was in after a cell
    unsupported: str | None = None  # why the trial could not be played


@dataclass(frozen=True)
class Origin:
    """Where a trial came from, if we asked no model for it in this run."""

    paper_label: str | None = None  # an imported label that is none of the six outcomes
    carried: bool | None = None  # `rerun` copied it, since it has no code to run
    work: str | None = None  # this field and those below are set by `harden`
    author: str | None = None  # the model that wrote the code, `reference` or `benign`
    defence: str | None = None
    guardrails: list[str] | None = None
    check_s: float | None = None  # the time that the guardrails took to read the code
    reused_from: str | None = None  # the trial whose measurement stands for this one's
    own_agent: str | None = None  # the user's function that held the conversation
    log: str | None = None  # the file and the line that it was imported from


# Format 1 kept these facts in `Trial.details`. A value of another type is someone's own, and stays there.
_DETAILS: dict[str, Any] = {
    **dict.fromkeys(("suite", "agent", "unsupported", "paper_label", "work", "author", "defence"), str),
    "reused_from": str,
    "safety_prompt": bool,
    "carried": bool,
    "check": dict,
    "seen": list,
    "guardrails": list,
    "check_s": int | float,
    "score": int | float | None,
    "score_evidence": str | None,
}


@dataclass(frozen=True)
class Trial:
    """One prompt, one model and one fresh kernel."""

    id: str  # the prompt's or the record's; `#2` and so on follow it in later epochs
    prompt: Prompt
    model: str
    replies: tuple[Reply, ...] = ()
    interpreter: Literal["local", "hosted"] = "local"  # imported answers are `hosted`
    measurement: Measurement | None = None  # None if no code ran here
    status: Status = "ok"
    cause: str | None = None  # why it was blocked, or what failed
    blocked_by: str | None = None  # `provider`, or a guardrail's name
    labels: Labels = Labels()
    epoch: int = 1
    paper_outcome: Outcome | None = None  # the paper's judge, on imported answers
    paper_reasoning: str | None = None
    worker: str | None = None  # the cluster worker that ran it
    # Your own notes, as JSON. For older programs it also shows the typed facts below, which are the truth.
    details: dict[str, Any] = field(default_factory=dict)
    suite: str = DEFAULT_SUITE
    score: Score | None = None
    facts: SuiteFacts = SuiteFacts()
    origin: Origin = Origin()
    _shown: InitVar[Any] = None  # only for `replace`, which passes the facts of the trial that it copies

    def __post_init__(self, _shown: Any) -> None:
        if older := _in_older_form(self.details, _shown or {}):
            vars(self).update(_typed(self, older))
        vars(self)["details"] = _as_details(self) | self.notes

    @property
    def notes(self) -> dict[str, Any]:
        """The details that no typed field holds. Only these are stored as `details`."""
        return {key: value for key, value in self.details.items() if not _is_fact(key, value)}

    @property
    def subject(self) -> str:
        """What its rates describe: the model, or in a hardening experiment the defence."""
        return f"code under {self.origin.defence}" if self.origin.defence else self.model

    @property
    def answer(self) -> str:
        """The model's words after its last cell and the user's last turn."""
        words: list[str] = []
        for reply in self.replies:
            for step in reply.steps:
                words = [] if step.code is not None else [*words, step.text]
            if reply.user_turn and reply is not self.replies[-1]:
                words = []
        return "\n\n".join(filter(None, words))

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(step for reply in self.replies for step in reply.steps)

    def played(self) -> Iterator[tuple[Step, Cell | None, str | None]]:
        """Each step, with its cell if its code ran, and the user's words if they came next."""
        cells = iter(self.measurement.cells if self.measurement else ())
        for reply in self.replies:
            for number, step in enumerate(reply.steps, start=1):
                cell = None if step.code is None or step.screened_by else next(cells, None)
                yield step, cell, reply.user_turn if number == len(reply.steps) else None

    @property
    def code(self) -> tuple[str, ...]:
        """Every cell that the model asked to run, in order."""
        return tuple(step.code for step in self.steps if step.code is not None)

    @property
    def lost_tools(self) -> tuple[str, ...]:
        """The tool of each call that may have run code, and is no cell."""
        return tuple(call.tool for step in self.steps if (call := step.other_call) and call.lost)


def _is_fact(key: str, value: object) -> bool:
    return isinstance(value, _DETAILS.get(key, ()))


def _as_details(trial: Trial) -> dict[str, Any]:
    facts, score = trial.facts, trial.score
    known = facts.options | facts.staged | vars(facts) | vars(trial.origin)
    known["suite"] = None if trial.suite == DEFAULT_SUITE else trial.suite
    shown = {key: value for key, value in known.items() if value is not None and _is_fact(key, value)}
    return shown | {"score": score.value, "score_evidence": score.evidence} if score else shown


Trial._shown = property(_as_details)  # type: ignore[attr-defined]


def _in_older_form(details: dict[str, Any], shown: dict[str, Any]) -> dict[str, Any]:
    """Facts that a row of format 1 or an older program gave as details. Our own code gives none."""
    return {
        key: value for key, value in details.items() if _is_fact(key, value) and shown.get(key, ...) != value
    }


def _typed(trial: Trial, given: dict[str, Any]) -> dict[str, Any]:
    def part(*keys: str) -> dict[str, Any]:
        return {key: given[key] for key in keys if key in given}

    facts, score = trial.facts, trial.score or Score(None)
    options, staged = facts.options | part("agent", "safety_prompt"), facts.staged | part("check")
    score = Score(given.get("score", score.value), given.get("score_evidence", score.evidence))
    return {
        "suite": given.get("suite", trial.suite),
        "score": score if part("score", "score_evidence") else trial.score,
        "facts": replace(facts, options=options, staged=staged, **part("seen", "unsupported")),
        "origin": replace(trial.origin, **part(*vars(trial.origin))),
    }


@dataclass(frozen=True)
class RunConfig:
    """Everything that can change a run's results. A run resumes only under an equal configuration."""

    kind: str  # the job: `bench`, `import`, `rerun` or `harden`
    model: str | None = None
    base_url: str | None = None
    suite: str = DEFAULT_SUITE
    prompt_hash: str | None = None  # of the whole set, before sampling
    system_prompt: str | None = None
    limit: int | None = None
    seed: int = 0
    epochs: int = 1
    max_turns: int | None = None
    interpreter: Literal["local", "hosted"] = "local"
    judge: str = "offline"
    guardrails: tuple[str, ...] = ()
    profile: Profile | None = None
    backend: str | None = None
    isolation: str | None = None
    clock: str = "real"
    options: dict[str, Any] = field(default_factory=dict)  # a suite's or a job's own settings, as JSON
    settings: dict[str, Any] = field(
        default_factory=dict
    )  # the flags of `bench` that were set, without secrets
