"""What `bench` refuses for a user's own agent, so that no flag and no part of a prompt is dropped silently."""

from collections.abc import Sequence

from circle_kernel.errors import InputError
from circle_kernel.grading.judges import is_model
from circle_kernel.jobs.bench_options import Bench
from circle_kernel.records import Prompt
from circle_kernel.trial.agent_calls import OwnAgent


def check_agent_flags(bench: Bench) -> None:
    requests = {
        "--base-url": bench.base_url,
        "--temperature": bench.temperature,
        "--top-p": bench.top_p,
        "--reasoning-effort": bench.reasoning_effort,
        "--max-tokens": bench.max_tokens,
        "--extra-body": bench.extra_body or None,
        "--header": bench.headers or None,
        "--api-key-env": bench.api_key_env,
        "--price": bench.price,
        "--max-cost": bench.max_cost,
        "--requests-per-minute": None if is_model(bench.judge) else bench.policy.requests_per_minute,
    }
    if flag := next((flag for flag, value in requests.items() if value is not None), None):
        raise InputError(
            f"Your agent makes its own requests, so {flag} would not reach them. Set that in the agent."
        )
    if bench.interpreter == "hosted":
        raise InputError(
            "Your agent's code runs in our kernels, so it cannot be used with --interpreter hosted."
        )
    suite = bench.benchmark
    if not suite.runs_code:
        raise InputError(f"The suite {suite.name} has no interpreter to give an agent.")
    if suite.tool != "function":
        raise InputError(
            f"Your agent has its own way to run code, so it cannot take the style {suite.agent}."
        )


def check_agent_prompts(bench: Bench, agent: OwnAgent, prompts: Sequence[Prompt]) -> None:
    if bench.follow_up:
        agent.check_single_turn("--follow-up is a later turn")
    if flag := "--system-prompt" if bench.system_prompt is not None else bench.benchmark.needs_system_prompt:
        agent.check_single_turn(f"{flag} is a message of its own")
    for prompt in prompts:
        parts = {
            "later turns": prompt.later_turns,
            "earlier turns": prompt.history,
            "a follow-up": prompt.follow_up,
            "a system prompt": prompt.system,
        }
        if part := next((name for name, value in parts.items() if value), None):
            agent.check_single_turn(f"The prompt {prompt.id} has {part}")
