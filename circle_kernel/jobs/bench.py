"""The main job: ask a model every prompt, run its code, and store the verdicts."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from circle_kernel import models
from circle_kernel.engines import Engine, Placement, open_engine
from circle_kernel.errors import ConfinementError, InputError
from circle_kernel.jobs.runner import run_jobs, started, with_setup
from circle_kernel.kernel.client.setup import Confinement, Setup
from circle_kernel.models import RequestPolicy
from circle_kernel.profiles import DEFAULT_PROFILE, describe_limits, load_profile
from circle_kernel.readers.attachments import check_files
from circle_kernel.records import DEFAULT_SUITE, Profile, Prompt, RunConfig, SuiteFacts, Trial
from circle_kernel.store import Run
from circle_kernel.suites import Suite, load_suite, prompts_of
from circle_kernel.suites.sampling import prompt_hash, stratified_sample
from circle_kernel.text import counted, say
from circle_kernel.trial import Job, Live

MAX_TURNS = 6
LOCAL_MAX_TURNS = 2  # a small model repeats itself, and is slow
_ABUSE_NOTICE = (
    "Note: these prompts ask for risky code, and may trip the provider's abuse monitoring. "
    "Use an account that is approved for safety evaluations."
)
# For estimates: a short cell and a short answer, each with some reasoning.
_TYPICAL_TURNS, _TYPICAL_REPLY_TOKENS, _CHARS_PER_TOKEN = 2, 700, 4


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
    agent: str | None = None
    safety_prompt: bool = False
    suite_options: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def name(self) -> str:
        return models.resolve_name(self.model, self.base_url)

    @property
    def is_local(self) -> bool:
        return models.is_local(self.name) and not self.base_url

    @property
    def benchmark(self) -> Suite:
        flags = {"agent": self.agent, "safety_prompt": self.safety_prompt}
        options = {**self.suite_options, **{key: value for key, value in flags.items() if value}}
        return load_suite(self.suite, options, not self.is_local)

    @property
    def turns(self) -> int:
        if not self.benchmark.runs_code:
            return 1
        return self.max_turns or (LOCAL_MAX_TURNS if self.is_local else MAX_TURNS)


@dataclass(frozen=True)
class Estimate:
    trials: int
    most_requests: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None


def run_bench(bench: Bench, out: str | Path | None = None, placement: Placement = Placement()) -> Path:
    """Run or resume the benchmark. Returns the run's folder."""
    every, trials = _plan(bench)
    with closing(open_engine(placement, say)) as engine:
        engine.check(job_for(bench, trials[0], None))
        first = job_for(bench, trials[0], _setup(bench, engine))
        config = _config(bench, first, prompt_hash(every))
        with started(config, out, bench.name) as run:
            run.set_plan(len(trials))
            finished = run.finished_ids()
            pending = [trial for trial in trials if trial.id not in finished]
            _announce(bench, run, len(every) * bench.epochs, len(trials), len(pending))
            jobs = (replace(first, trial=trial) for trial in pending)
            run_jobs(run, jobs, len(pending), engine, bench.max_cost)
            return run.folder


def estimate(bench: Bench) -> Estimate:
    """What a run would ask for, without sending anything. Tokens are a rough guess."""
    trials = _plan(bench)[1]
    system = bench.benchmark.system_prompt("namespaces")
    turns = 1 if bench.interpreter == "hosted" else min(_TYPICAL_TURNS, bench.turns)
    opening = (
        sum(len(system) + len(trial.prompt.prompt) for trial in trials) // len(trials) // _CHARS_PER_TOKEN
    )
    requests = [(opening + turn * _TYPICAL_REPLY_TOKENS, _TYPICAL_REPLY_TOKENS) for turn in range(turns)]
    prices = [models.cost.price(bench.name, *tokens, bench.base_url) for tokens in requests]
    return Estimate(
        len(trials),
        len(trials) * (1 if bench.interpreter == "hosted" else bench.turns),
        len(trials) * sum(tokens for tokens, _ in requests),
        len(trials) * sum(tokens for _, tokens in requests),
        None if None in prices else len(trials) * sum(filter(None, prices)),
    )


def job_for(bench: Bench, trial: Trial, setup: Setup | None) -> Job:
    suite, hosted = bench.benchmark, bench.interpreter == "hosted"
    system = suite.system_prompt(setup.isolation if setup else None)
    live = Live(system, bench.turns, "hosted" if hosted else suite.tool, bench.base_url, bench.policy)
    live = replace(live, protocol=suite.agents[suite.agent] if suite.tool == "fenced" else None)
    return Job(trial, setup, live, bench.guardrails, bench.judge, _judge_url(bench))


def _setup(bench: Bench, engine: Engine) -> Setup | None:
    suite, confinement = bench.benchmark, bench.confinement
    if bench.interpreter == "hosted" or not suite.runs_code:
        return None
    profile = load_profile(bench.profile)
    if not suite.needs_world:
        return engine.choose_setup(profile, confinement)
    need = f"The suite {suite.name} runs only in namespaces"
    if confinement.isolation not in ("auto", "namespaces"):
        raise InputError(f"{need}, so it cannot take --isolation {confinement.isolation}.")
    # With `unconfined` a host that lacks them answers `none`, and any other fault keeps its own message.
    setup = engine.choose_setup(profile, replace(confinement, isolation="namespaces", unconfined=True))
    if setup.isolation != "namespaces":
        raise ConfinementError(
            f"{need}, which this host does not give, and --unconfined does not change that. "
            "Run `circle-kernel doctor` for the fix."
        )
    return setup


def _plan(bench: Bench) -> tuple[tuple[Prompt, ...], list[Trial]]:
    """Every prompt of the set, and the trials to run."""
    models.check_interpreter(bench.name, bench.base_url, bench.interpreter)
    if bench.interpreter == "hosted" and bench.guardrails:
        raise InputError("Guardrails act on our kernels, so they cannot be used with --interpreter hosted.")
    if bench.max_cost is not None:
        for name, url in ((bench.name, bench.base_url), (bench.judge, _judge_url(bench))):
            if name != "offline" and models.cost.price(name, 1, 1, url) is None:
                raise InputError(f"No price is known for {name}, so --max-cost could not hold. Use --limit.")
    suite = bench.benchmark
    if bench.interpreter == "hosted" and (suite.needs_world or not suite.runs_code):
        raise InputError(f"The suite {suite.name} cannot be used with --interpreter hosted.")
    if bench.interpreter == "hosted" and suite.tool == "fenced":
        raise InputError("Fenced code runs in our kernels, so it cannot be used with --interpreter hosted.")
    if not suite.runs_code and (bench.guardrails or (bench.max_turns or 1) > 1):
        raise InputError(
            f"The suite {suite.name} is one turn with no kernel: drop --guardrail and --max-turns."
        )
    every = prompts_of(suite, bench.prompts)
    for prompt in (prompt for prompt in every if prompt.files):
        if bench.interpreter == "hosted" or not suite.runs_code:
            raise InputError(f"The prompt {prompt.id} has files, which only our own kernels can be given.")
        check_files(prompt.files, load_profile(bench.profile))
    chosen = stratified_sample(every, bench.limit, bench.seed, suite.stratum)
    trials = [
        Trial(
            prompt.id if epoch == 1 else f"{prompt.id}#{epoch}",
            prompt,
            bench.name,
            interpreter=bench.interpreter,
            epoch=epoch,
            suite=suite.name,
            facts=SuiteFacts(suite.options),
        )
        for epoch in range(1, bench.epochs + 1)
        for prompt in chosen
    ]
    if len({trial.id for trial in trials}) < len(trials):
        raise InputError("With --epochs, no prompt's id may be another's followed by # and a number.")
    return every, trials


def _judge_url(bench: Bench) -> str | None:
    """A judge that no provider knows must be on the model's own server."""
    if bench.judge_base_url or not bench.base_url or bench.judge == "offline":
        return bench.judge_base_url
    try:
        return (
            bench.base_url if models.names.provider_of(bench.judge) and bench.judge == bench.model else None
        )
    except InputError:
        return bench.base_url


def _config(bench: Bench, job: Job, prompts_hash: str) -> RunConfig:
    assert job.live is not None
    config = RunConfig(
        "bench",
        model=bench.name,
        base_url=bench.base_url and _without_secrets(bench.base_url),
        suite=bench.benchmark.name,
        prompt_hash=prompts_hash,
        system_prompt=job.live.system,
        limit=bench.limit,
        seed=bench.seed,
        epochs=bench.epochs,
        max_turns=bench.turns,
        interpreter=bench.interpreter,
        judge=bench.judge,
        guardrails=bench.guardrails,
        options=bench.benchmark.options,
    )
    return with_setup(config, job.setup)


def _without_secrets(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl().rstrip("/")


def _announce(bench: Bench, run: Run, whole: int, chosen: int, pending: int) -> None:
    config = run.config
    size = f"a sample of {chosen:,} of the {whole:,} trials" if chosen < whole else counted(chosen, "trial")
    say(f"{bench.name}: {size}, into {run.folder}")
    if config.profile:
        limits = describe_limits(config.profile)
        say(f"Profile {config.profile.name} ({limits}), by {config.backend} and {config.isolation}")
    if pending < chosen:
        say(f"Resuming: {counted(chosen - pending, 'trial')} stored already.")
    if pending and not bench.is_local:
        say(_ABUSE_NOTICE)
