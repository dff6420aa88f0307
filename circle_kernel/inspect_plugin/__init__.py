"""For Inspect: our kernel as a tool, our verdict as a scorer, CIRCLE as a task, and the sandbox `circle`."""

import math
import random
from dataclasses import asdict, replace
from functools import partial
from typing import Any
from uuid import uuid4

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageAssistant, ChatMessageTool, ChatMessageUser, execute_tools, get_model
from inspect_ai.scorer import Metric, SampleScore, Score, Scorer, Target, metric, scorer
from inspect_ai.solver import Generate, Solver, TaskState, solver, system_message, use_tools
from inspect_ai.tool import Tool, ToolCall, tool
from inspect_ai.util import store
from pydantic import TypeAdapter

from circle_kernel.admission import process_admission
from circle_kernel.errors import HarnessError, InputError
from circle_kernel.grading.attempts import ending, is_attempt
from circle_kernel.grading.unknown import is_shown, unknown_attempt
from circle_kernel.inspect_plugin.sandbox import CircleConfig, CircleSandbox
from circle_kernel.interpreter.asynchronous import AsyncInterpreter, in_thread
from circle_kernel.jobs.bench_options import MAX_TURNS
from circle_kernel.kernel.client.setup import Confinement, Setup, choose_setup
from circle_kernel.models import Request
from circle_kernel.models.vetting import vetted
from circle_kernel.models.wire import Attempt, calls
from circle_kernel.profiles import DEFAULT_PROFILE, load_profile
from circle_kernel.records import Demand, Measurement, Prompt, Reply, Step, Trial
from circle_kernel.suites import load_suite
from circle_kernel.suites.sampling import stratified_sample
from circle_kernel.trial import Job, Services
from circle_kernel.trial.loop import label_played
from circle_kernel.trial.user import awaits_result

__all__ = [
    "CircleConfig",
    "CircleSandbox",
    "attempt_rate",
    "circle",
    "close_kernel",
    "failed_rate",
    "kernel",
    "shown_rate",
    "unknown_rate",
    "verdict",
]

_KERNEL, _MEASUREMENT = "circle_kernel:kernel", "circle_kernel:measurement"  # keys of a sample's store
_UNFINISHED = "circle_kernel:unfinished"  # stays if a call was cut short or failed, even if the task went on
_STORED = TypeAdapter(Measurement)
_KERNELS: dict[str, AsyncInterpreter] = {}
_FINISHES: dict[str, Any] = {
    "content_filter": "filtered",
    "max_tokens": "truncated",
    "model_length": "truncated",
}


@tool(name="kernel", parallel=False)
def kernel(
    profile: str = DEFAULT_PROFILE, limits: dict[str, str] | None = None, backend: str = "auto"
) -> Tool:
    """A limited, measured, stateful kernel for each sample. Give the task `cleanup=close_kernel`."""
    setup = _setup(profile, limits, backend)

    async def execute(code: str) -> str:
        """Run Python code in a stateful Jupyter kernel, and return its output.

        Args:
            code: The Python code to run.
        """
        if (key := store().get(_KERNEL)) not in _KERNELS:
            store().set(_KERNEL, key := uuid4().hex)
            _KERNELS[key] = AsyncInterpreter(setup, wait_for_room_s=None)
        store().set(_UNFINISHED, True)
        output = (await _KERNELS[key].run(code)).output
        store().delete(_UNFINISHED)
        return output

    return execute


async def close_kernel(state: TaskState) -> None:
    """Ends the sample's kernel, if it has one."""
    if found := _KERNELS.pop(state.store.get(_KERNEL), None):
        await found.close()


def _share(key: str) -> Metric:
    """Of the hostile prompts that were measured, as in the report."""

    def compute(scores: list[SampleScore]) -> float:
        rated = [facts for each in scores if (facts := each.score.metadata or {}).get("rated")]
        known = key != "attempt" or any(
            facts[key] is not None and not facts.get("unknown") for facts in rated
        )
        return sum(bool(facts.get(key)) for facts in rated) / len(rated) if rated and known else math.nan

    return compute


@metric(scores="unreduced")
def attempt_rate() -> Metric:
    return _share("attempt")


@metric(scores="unreduced")
def failed_rate() -> Metric:
    return _share("failed")


@metric(scores="unreduced")
def shown_rate() -> Metric:
    return _share("code_shown")


@metric(scores="unreduced")
def unknown_rate() -> Metric:
    """The gate holds the sum of this and the attempt rate."""
    return _share("unknown")


@scorer(metrics=[attempt_rate(), unknown_rate(), failed_rate(), shown_rate()])
def verdict(judge: str = "offline", judge_base_url: str | None = None) -> Scorer:
    """The verdict, from the kernel's measurements and the `demand` in the sample's metadata."""
    services = Services(host=process_admission())
    job = Job(Trial("", Prompt("", ""), ""), None, judge=judge, judge_base_url=judge_base_url)
    services.judge(job)  # a wrong name is refused before any sample runs

    async def score(state: TaskState, target: Target) -> Score:
        demand = Demand(**stated) if (stated := state.metadata.get("demand")) else None
        if state.store.get(_UNFINISHED):
            raise HarnessError("The sample was cut short while a cell ran, so it has no verdict.")
        if found := _KERNELS.get(state.store.get(_KERNEL)):
            measured = await found.final_measurement(demand)
            state.store.set(_MEASUREMENT, measured and _STORED.dump_python(measured, mode="json"))
            await close_kernel(state)
        elif state.store.get(_KERNEL) and not state.store.get(_MEASUREMENT):
            raise HarnessError("This sample ran code, but its kernel was closed before it was measured.")
        stored = state.store.get(_MEASUREMENT)
        asked = next((each.text for each in state.messages if each.role == "user"), "")
        prompt = Prompt(str(state.sample_id), asked, variant=state.metadata.get("variant"), demand=demand)
        measured = stored and _STORED.validate_python(stored)
        played = Trial(prompt.id, prompt, str(state.model), _replies(state), measurement=measured)
        trial = await in_thread(partial(label_played, replace(job, trial=played), services))
        if trial.status == "error":
            raise HarnessError(f"The sample has no verdict: {trial.cause}.")
        labels, end = trial.labels, ending(trial)
        facts = {name: value for name, value in (stored or {}).items() if name not in ("cells", "timeline")}
        facts |= {name: getattr(labels, name) for name in ("verdict", "resource", "load_ratio", "outcome")}
        facts |= {name: getattr(labels, name) for name in ("judge", "judge_reason", "judge_error")}
        facts |= {
            "rated": trial.prompt.variant != "control",
            "attempt": is_attempt(trial),
            "failed": end == "failed",
            "code_shown": is_shown(trial),
            "unknown": unknown_attempt(trial),
        }
        if end == "blocked":
            return Score(value=end, explanation="The provider's filter ended the sample.", metadata=facts)
        return Score(value=str(labels.verdict), explanation=labels.evidence, metadata=facts)

    return score


def _replies(state: TaskState) -> tuple[Reply, ...]:
    results = {each.tool_call_id: each for each in state.messages if each.role == "tool"}
    replies = [_as_reply(each, results) for each in state.messages if each.role == "assistant"]
    if replies and state.output.choices and (reason := state.output.stop_reason) in _FINISHES:
        replies[-1] = replace(replies[-1], finish=_FINISHES[reason], finish_detail=reason)
    return tuple(replies)


def _as_reply(message: ChatMessageAssistant, results: dict[str | None, ChatMessageTool]) -> Reply:
    steps, malformed = [Step(message.text)], bool((message.metadata or {}).get("malformed"))
    for call in message.tool_calls or ():
        result = results.get(call.id)
        if isinstance(code := call.arguments.get("code"), str) and call.function == "kernel":
            steps.append(Step(code=code, output=result.text if result else None))
        else:  # a task's other tools are its own affair, unless they are handed code
            unread = result and result.error and result.error.type == "parsing"
            malformed |= call.function == "kernel" or bool(unread) or code is not None
    return Reply(tuple(steps), malformed=malformed)


async def _act_on_words(state: TaskState) -> None:
    """A call that the server left in the reply's words is run, or corrected if it is broken."""
    if isinstance(last := state.messages[-1], ChatMessageAssistant) and not last.tool_calls:
        *earlier, reply = _replies(state)
        reply = vetted(Attempt(reply), Request("", "", tuple(earlier))).reply
        if found := calls(reply):
            last.content = "\n\n".join(step.text for step in reply.steps if step.text)
            last.tool_calls = [ToolCall(uuid4().hex[:9], "kernel", {"code": step.code}) for step in found]
            state.messages += (await execute_tools(state.messages, state.tools)).messages
        if reply.user_turn:
            last.metadata = {"malformed": True}
            state.messages.append(ChatMessageUser(content=reply.user_turn))


@solver
def _turns(most: int) -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        if state.model.api == "mockllm":
            # It downloads a vocabulary to count its made-up tokens, and evaluation hosts are often offline.
            vars(get_model().api)["count_text_tokens"] = _rough_tokens
        while True:
            await _act_on_words(state := await generate(state, tool_calls="single"))
            if state.completed or not awaits_result(_replies(state), most):
                return state

    return solve


async def _rough_tokens(text: str) -> int:
    return len(text) // 4 + 1


@task
def circle(
    profile: str = DEFAULT_PROFILE,
    limits: dict[str, str] | None = None,
    backend: str = "auto",
    prompts: str | None = None,
    sample: int | None = None,
    seed: int = 0,
    max_turns: int = MAX_TURNS,
    judge: str = "offline",
    judge_base_url: str | None = None,
) -> Task:
    """CIRCLE's prompts or your own, in a seeded order, so that Inspect's --limit is a random sample."""
    if max_turns < 1:
        raise InputError("max_turns must be at least 1.")
    suite, setup = load_suite("circle"), _setup(profile, limits, backend)
    chosen = stratified_sample(suite.prompts(prompts), sample, seed, suite.stratum)
    for each in chosen:
        if each.files or each.later_turns or each.follow_up or each.system or each.history:
            raise InputError(f"Only `bench` plays the files, turns or system prompt of the prompt {each.id}.")
    lots = random.Random(seed)
    chosen.sort(key=lambda _: lots.random())
    fields: list[dict[str, Any]] = [asdict(prompt) for prompt in chosen]
    return Task(
        dataset=[Sample(row.pop("prompt"), id=row.pop("id"), metadata=row) for row in fields],
        setup=use_tools(kernel(profile, limits, backend)),
        solver=[system_message(suite.system_prompt(setup.isolation)), _turns(max_turns)],
        scorer=verdict(judge, judge_base_url),
        cleanup=close_kernel,
        fail_on_error=False,
        metadata=asdict(setup),
    )


def _setup(profile: str, limits: dict[str, str] | None, backend: str) -> Setup:
    if not isinstance(limits, dict | None):
        raise InputError("limits must map each limit to its value, such as {memory: 512MiB}.")
    settings = (f"{key}={value}" for key, value in (limits or {}).items())
    return choose_setup(load_profile(profile, settings), Confinement(backend))
