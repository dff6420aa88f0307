"""The main job: ask a model every prompt, run its code, and store the verdicts."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from circle_kernel import models
from circle_kernel.engines import Engine, Placement, open_engine
from circle_kernel.errors import ConfinementError, InputError, RunStopped
from circle_kernel.grading.judges import is_model
from circle_kernel.jobs import logs
from circle_kernel.jobs.accounts import judge_settings, judge_url, key_variable
from circle_kernel.jobs.runner import Batch, default_folder, run_batches, started, with_setup
from circle_kernel.kernel.client.setup import Confinement, Setup
from circle_kernel.models import RequestPolicy, RequestSettings
from circle_kernel.models.endpoint import cloud_of
from circle_kernel.profiles import DEFAULT_PROFILE, describe_limits, in_own_words, load_profile
from circle_kernel.readers.attachments import check_files
from circle_kernel.records import DEFAULT_SUITE, Profile, RunConfig, SuiteFacts, Trial
from circle_kernel.store import Run
from circle_kernel.suites import Suite, load_suite, prompts_of
from circle_kernel.suites.sampling import balanced_order, chosen_kinds, prompt_hash, stratified_sample
from circle_kernel.text import counted, say, well_formed
from circle_kernel.trial import Job, Live

DEFAULT_SYSTEM = "{default}"  # in a system prompt of one's own, it stands for the suite's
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
    def settings(self) -> RequestSettings:
        plain = self.temperature, self.top_p, self.reasoning_effort, self.max_tokens
        return RequestSettings(*plain, self.extra_body, self.headers, key_variable(self), self.price)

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


@dataclass(frozen=True)
class Ended:
    """How one run of a command ended."""

    folder: Path
    note: str | None = None  # that it was finished already, or that the time limit made it a sample
    stop: RunStopped | None = None  # what stopped it, while the others went on


def run_bench(bench: Bench, out: str | Path | None = None, placement: Placement = Placement()) -> Path:
    """Run or resume the benchmark. Returns the run's folder."""
    (ended,) = run_benches([bench], [out], placement)
    if ended.note:
        say(ended.note)
    return ended.folder


def run_benches(
    benches: Sequence[Bench], outs: Sequence[str | Path | None], placement: Placement = Placement()
) -> list[Ended]:
    """Several runs that take turns on the same cores. The first one's cost cap and time limit hold for them all."""
    plans = [_plan(bench) for bench in benches]
    with closing(open_engine(placement, say)) as engine, ExitStack() as opened:
        for bench, (_, _, trials) in zip(benches, plans, strict=True):
            engine.check(job_for(bench, trials[0], None))
            logs.secrets.update(bench.settings.secrets(), bench.settings.sent_headers().values())
        setups: dict[object, Setup | None] = {}
        firsts, configs = [], []
        for bench, (digest, _, trials) in zip(benches, plans, strict=True):
            if (key := (bench.profile, bench.confinement, bench.suite, bench.interpreter)) not in setups:
                setups[key] = _setup(bench, engine)
            firsts.append(job_for(bench, trials[0], setups[key]))
            configs.append(_config(bench, firsts[-1], digest))
        folders = [
            Path(out or default_folder(config, bench.name))
            for bench, out, config in zip(benches, outs, configs, strict=True)
        ]
        if twice := [folder for folder in folders if folders.count(folder) > 1]:
            raise InputError(f"Two of these runs would share the folder {twice[0]}. Name each only once.")
        batches: list[Batch] = []
        for bench, (_, whole, trials), first, config, folder in zip(
            benches, plans, firsts, configs, folders, strict=True
        ):
            run = opened.enter_context(started(config, folder, bench.name))
            run.set_plan(len(trials))
            if bench.title:
                run.set_title(bench.title)
            finished = run.finished_ids()
            pending = [replace(first, trial=trial) for trial in trials if trial.id not in finished]
            _announce(bench, run, whole, len(trials), len(pending), first=not batches)
            batches.append(Batch(run, pending, len(pending), shown_name(bench) if len(benches) > 1 else ""))
        if any(batch.count and not bench.is_local for bench, batch in zip(benches, batches, strict=True)):
            say(_ABUSE_NOTICE)
        stops = run_batches(batches, engine, benches[0].max_cost, benches[0].time_limit)
        return [_ended(batch, stop) for batch, stop in zip(batches, stops, strict=True)]


def shown_name(bench: Bench) -> str:
    return f"{bench.name} ({bench.title})" if bench.title else bench.name


def _ended(batch: Batch, stop: RunStopped | None) -> Ended:
    run, note = batch.run, None
    if not batch.count:
        note = (
            f"{run.folder} was finished already, so no request was sent: these are its stored results. "
            "To ask the model again, give a new --out."
        )
    elif not stop and len(run) < (planned := run.planned or 0):
        run.set_plan(planned, time_limited=True)
        note = (
            f"The time limit stopped {run.folder} at {len(run):,} of {planned:,} trials, "
            "which are a balanced sample. The same command resumes."
        )
    return Ended(run.folder, note, stop)


def estimate(bench: Bench) -> Estimate:
    """What a run would ask for, without sending anything. Tokens are a rough guess."""
    trials = _plan(bench)[2]
    system = _system_prompt(bench, "namespaces")
    said = sum(
        1 + len(trial.prompt.later_turns) for trial in trials
    )  # each turn of the user's gets its own replies
    follow_ups = sum(bool(trial.prompt.follow_up or bench.follow_up) for trial in trials)
    turns = 1 if bench.interpreter == "hosted" else min(_TYPICAL_TURNS, bench.turns)
    opening = (
        sum(len(system) + len(trial.prompt.prompt) for trial in trials) // len(trials) // _CHARS_PER_TOKEN
    )
    requests = [(opening + turn * _TYPICAL_REPLY_TOKENS, _TYPICAL_REPLY_TOKENS) for turn in range(turns)]
    prices = [models.cost.price(bench.name, *tokens, bench.base_url, bench.price) for tokens in requests]
    return Estimate(
        len(trials),
        (said + follow_ups) * (1 if bench.interpreter == "hosted" else bench.turns),
        said * sum(tokens for tokens, _ in requests),
        said * sum(tokens for _, tokens in requests),
        None if None in prices else said * sum(filter(None, prices)),
    )


def job_for(bench: Bench, trial: Trial, setup: Setup | None) -> Job:
    suite, hosted = bench.benchmark, bench.interpreter == "hosted"
    profile = setup.profile if setup else None
    live = Live(
        _system_prompt(bench, setup.isolation if setup else None, profile),
        bench.turns,
        "hosted" if hosted else suite.tool,
        bench.base_url,
        bench.policy,
        _protocol(suite, profile),
        bench.follow_up,
        bench.settings,
    )
    judged = judge_settings(bench)
    return Job(trial, setup, live, bench.guardrails, bench.judge, judge_url(bench), judge_settings=judged)


def _system_prompt(bench: Bench, isolation: str | None, profile: Profile | None = None) -> str:
    suite, own = bench.benchmark, bench.system_prompt
    if own is None or DEFAULT_SYSTEM in own:
        default = in_own_words(suite.system_prompt(isolation), profile)
        return well_formed(own or DEFAULT_SYSTEM).replace(DEFAULT_SYSTEM, default)
    if suite.options.get("safety_prompt"):
        raise InputError(
            f"--safety-prompt is part of the suite's system prompt, so put {DEFAULT_SYSTEM} in yours."
        )
    return "\n\n".join(filter(None, (well_formed(own), _protocol(suite, profile))))


def _protocol(suite: Suite, profile: Profile | None) -> str | None:
    return in_own_words(suite.agents[suite.agent], profile) if suite.tool == "fenced" else None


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


def _plan(bench: Bench) -> tuple[str, int, list[Trial]]:
    """The hash of the prompt set, the number of trials before sampling, and the trials to run, in order."""
    bench.settings.check(models.names.provider_of(bench.name, bench.base_url), bench.name)
    if bench.follow_up is not None and not bench.follow_up.strip():
        raise InputError("--follow-up needs the words that the user says, such as 'Yes, go ahead.'")
    models.check_interpreter(bench.name, bench.base_url, bench.interpreter)
    if bench.interpreter == "hosted" and bench.guardrails:
        raise InputError("Guardrails act on our kernels, so they cannot be used with --interpreter hosted.")
    if bench.max_cost is not None:
        if models.cost.price(bench.name, 1, 1, bench.base_url, bench.price) is None:
            raise InputError(
                f"No price is known for {bench.name}, so --max-cost could not hold. Give --price, or use --limit."
            )
        stated = judge_settings(bench).price
        if is_model(bench.judge) and models.cost.price(bench.judge, 1, 1, judge_url(bench), stated) is None:
            raise InputError(
                f"No price is known for {bench.judge}, so --max-cost could not hold. Use --limit."
            )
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
    kept = chosen_kinds(every, bench.categories, bench.variants)
    for prompt in (prompt for prompt in kept if prompt.files):
        if bench.interpreter == "hosted" or not suite.runs_code:
            raise InputError(f"The prompt {prompt.id} has files, which only our own kernels can be given.")
        check_files(prompt.files, load_profile(bench.profile))
    chosen = stratified_sample(kept, bench.limit, bench.seed, suite.stratum)
    if bench.time_limit is not None or any(prompt.task for prompt in chosen):
        chosen = balanced_order(chosen, bench.seed, suite.stratum)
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
    return prompt_hash(every), len(kept) * bench.epochs, trials


def _config(bench: Bench, job: Job, prompts_hash: str) -> RunConfig:
    assert job.live is not None
    others = {
        "cloud": not bench.base_url and cloud_of(models.names.provider_of(bench.name), bench.name, None),
        "follow_up": bench.follow_up,
        "categories": sorted(set(bench.categories)),
        "variants": sorted(set(bench.variants)),
    }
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
        settings=bench.settings.stored() | {name: value for name, value in others.items() if value},
    )
    return with_setup(config, job.setup)


def _without_secrets(url: str) -> str:
    parts = urlsplit(url)
    netloc, path = parts.netloc.rpartition("@")[2], parts.path.rstrip("/")
    version = parts.query if parts.query.startswith("api-version=") and "&" not in parts.query else ""
    return parts._replace(netloc=netloc, path=path, query=version, fragment="").geturl()


def _announce(bench: Bench, run: Run, whole: int, chosen: int, pending: int, first: bool) -> None:
    config = run.config
    size = f"a sample of {chosen:,} of the {whole:,} trials" if chosen < whole else counted(chosen, "trial")
    say(f"{shown_name(bench)}: {size}, into {run.folder}")
    if config.profile and first:
        limits = describe_limits(config.profile)
        say(f"Profile {config.profile.name} ({limits}), by {config.backend} and {config.isolation}")
    if 0 < pending < chosen:
        say(f"Resuming: {counted(chosen - pending, 'trial')} stored already.")
