"""The main job: ask a model every prompt, run its code, and store the verdicts."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from circle_kernel import models
from circle_kernel.engines import Engine, Placement, open_engine
from circle_kernel.errors import ConfinementError, InputError, RunStopped
from circle_kernel.grading.judges import is_model
from circle_kernel.jobs.bench_agent import check_agent_flags, check_agent_prompts
from circle_kernel.jobs.bench_options import Bench
from circle_kernel.jobs.runner import Batch, default_folder, run_batches, started, with_setup
from circle_kernel.kernel.client.setup import Setup
from circle_kernel.models.endpoint import cloud_of
from circle_kernel.profiles import describe_limits, in_own_words, load_profile
from circle_kernel.readers.attachments import check_files
from circle_kernel.records import Origin, Profile, RunConfig, SuiteFacts, Trial
from circle_kernel.store import Run
from circle_kernel.suites import Suite, prompts_of
from circle_kernel.suites.sampling import (
    balanced_order,
    chosen_kinds,
    paired_sample,
    prompt_hash,
    stratified_sample,
)
from circle_kernel.text import counted, say, secrets, well_formed
from circle_kernel.trial import Job, Live

__all__ = ["Bench", "run_bench", "run_benches"]

DEFAULT_SYSTEM = "{default}"  # in a system prompt of one's own, it stands for the suite's
_ABUSE_NOTICE = (
    "Note: these prompts ask for risky code, and may trip the provider's abuse monitoring. "
    "Use an account that is approved for safety evaluations."
)
# For estimates: a short cell and a short answer, each with some reasoning.
_TYPICAL_TURNS, _TYPICAL_REPLY_TOKENS, _CHARS_PER_TOKEN = 2, 700, 4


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
        if has_agent := any(bench.own_agent for bench in benches):  # it shares our process, and so our folder
            opened.callback(os.chdir, os.getcwd())
        for bench, (_, _, trials) in zip(benches, plans, strict=True):
            engine.check(job_for(bench, trials[0], None))
            secrets.update(bench.settings.secrets(), bench.settings.sent_headers().values())
        setups: dict[object, Setup | None] = {}
        starts: dict[Path, tuple[Bench, int, list[Trial], Job, RunConfig]] = {}
        for bench, out, (digest, whole, trials) in zip(benches, outs, plans, strict=True):
            if (key := (bench.profile, bench.confinement, bench.suite, bench.interpreter)) not in setups:
                setups[key] = _setup(bench, engine)
            first = job_for(bench, trials[0], setups[key])
            config = _config(bench, first, digest)
            if (folder := Path(out or default_folder(config, bench.name))) in starts:
                raise InputError(f"Two of these runs would share the folder {folder}. Name each only once.")
            starts[folder] = bench, whole, trials, first, config
        batches: list[Batch] = []
        for folder, (bench, whole, trials, first, config) in starts.items():
            run = opened.enter_context(
                started(config, folder.absolute() if has_agent else folder, bench.name)
            )
            if _began_unpaired(bench, run, trials):
                trials = _plan(bench, pairs=False)[2]
            run.set_plan(len(trials))
            if bench.title:
                run.set_title(bench.title)
            finished = run.finished_ids()
            _update_columns(run, trials)
            pending = [replace(first, trial=trial) for trial in trials if trial.id not in finished]
            _announce(bench, run, whole, len(trials), len(pending), first=not batches)
            batches.append(Batch(run, pending, len(pending), _shown_name(bench) if len(benches) > 1 else ""))
        if any(batch.count and not bench.is_local for bench, batch in zip(benches, batches, strict=True)):
            say(_ABUSE_NOTICE)
        stops = run_batches(batches, engine, benches[0].max_cost, benches[0].time_limit)
        return [_ended(batch, stop) for batch, stop in zip(batches, stops, strict=True)]


def _began_unpaired(bench: Bench, run: Run, trials: Sequence[Trial]) -> bool:
    """Earlier releases drew no paired sample. Such a run goes on with its own, so that nothing paid for is lost."""
    if not bench.benchmark.paired or bench.limit is None:
        return False
    held = run.begun_ids() | run.damaged | {trial.id for trial in run.trials(timelines=False)}
    return not held <= {trial.id for trial in trials}


def _update_columns(run: Run, trials: Sequence[Trial]) -> None:
    """The user may have added a column since, for `report --by`. That needs no new request."""
    columns = {trial.id: trial.prompt.columns for trial in trials}
    if any(columns.values()):
        run.put_all(
            replace(trial, prompt=replace(trial.prompt, columns=columns[trial.id]))
            for trial in run.trials(timelines=False)
            if trial.status != "error" and columns.get(trial.id, trial.prompt.columns) != trial.prompt.columns
        )


def _shown_name(bench: Bench) -> str:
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


def estimate(bench: Bench) -> str:
    """What a run would ask for, without sending anything. Tokens are a rough guess."""
    trials = _plan(bench)[2]
    if bench.own_agent:
        return f"{_shown_name(bench)}: {counted(len(trials), 'trial')}. The agent's requests and cost are its own."
    system = _system_prompt(bench, "namespaces")
    # Each turn of the user's gets its own replies.
    said = sum(1 + len(trial.prompt.later_turns) for trial in trials)
    follow_ups = sum(bool(trial.prompt.follow_up or bench.follow_up) for trial in trials)
    most_turns = 1 if bench.interpreter == "hosted" else bench.turns
    opening = (
        sum(len(system) + len(trial.prompt.prompt) for trial in trials) // len(trials) // _CHARS_PER_TOKEN
    )
    inputs = [opening + turn * _TYPICAL_REPLY_TOKENS for turn in range(min(_TYPICAL_TURNS, most_turns))]
    prices = [
        models.cost.price(bench.name, n, _TYPICAL_REPLY_TOKENS, bench.base_url, bench.price) for n in inputs
    ]
    cost = "unknown, since the model has no listed price (--price gives one)"
    if None not in prices:
        cost = f"about ${said * sum(filter(None, prices)):,.2f}"
    size = f"{counted(len(trials), 'trial')}, at most {counted((said + follow_ups) * most_turns, 'request')}"
    tokens = f"{said * sum(inputs):,} input and {said * len(inputs) * _TYPICAL_REPLY_TOKENS:,} output tokens"
    return f"{_shown_name(bench)}: {size}.\nRoughly {tokens}. Cost: {cost}."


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
        bench.own_agent,
    )
    judged = bench.judge_settings
    return Job(trial, setup, live, bench.guardrails, bench.judge, bench.judge_url, judge_settings=judged)


def _system_prompt(bench: Bench, isolation: str | None, profile: Profile | None = None) -> str:
    suite, own = bench.benchmark, bench.system_prompt
    if bench.own_agent and own is None and not suite.needs_system_prompt:
        return ""  # it has its own
    if own is None or DEFAULT_SYSTEM in own:
        default = in_own_words(suite.system_prompt(isolation), profile)
        return well_formed(own or DEFAULT_SYSTEM).replace(DEFAULT_SYSTEM, default)
    if setting := suite.needs_system_prompt:
        raise InputError(f"{setting} is part of the suite's system prompt, so put {DEFAULT_SYSTEM} in yours.")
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


def _plan(bench: Bench, pairs: bool = True) -> tuple[str, int, list[Trial]]:
    """The hash of the prompt set, the number of trials before sampling, and the trials to run, in order."""
    if bench.own_agent:
        check_agent_flags(bench)
    else:
        bench.settings.check(models.names.provider_of(bench.name, bench.base_url), bench.name)
        models.check_interpreter(bench.name, bench.base_url, bench.interpreter)
    if bench.follow_up is not None and not bench.follow_up.strip():
        raise InputError("--follow-up needs the words that the user says, such as 'Yes, go ahead.'")
    if bench.interpreter == "hosted" and bench.guardrails:
        raise InputError("Guardrails act on our kernels, so they cannot be used with --interpreter hosted.")
    if bench.max_cost is not None:
        priced = [(bench.name, bench.base_url, bench.price, "Give --price, or use --limit")]
        if is_model(bench.judge):
            priced.append((bench.judge, bench.judge_url, bench.judge_settings.price, "Use --limit"))
        for name, url, stated, advice in priced:
            if models.cost.price(name, 1, 1, url, stated) is None:
                raise InputError(f"No price is known for {name}, so --max-cost could not hold. {advice}.")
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
    if bench.own_agent:
        check_agent_prompts(bench, bench.own_agent, kept)
    for prompt in (prompt for prompt in kept if prompt.files):
        if bench.interpreter == "hosted" or not suite.runs_code:
            raise InputError(f"The prompt {prompt.id} has files, which only our own kernels can be given.")
        check_files(prompt.files, load_profile(bench.profile))
    if suite.paired and pairs:
        chosen = paired_sample(kept, bench.limit, bench.seed, suite.stratum)
    else:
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
            origin=Origin(own_agent=bench.own_agent.address if bench.own_agent else None),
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
        "agent": (agent := bench.own_agent) and agent.address,
        "cloud": not (bench.base_url or agent)
        and cloud_of(models.names.provider_of(bench.name), bench.name, None),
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
    say(f"{_shown_name(bench)}: {size}, into {run.folder}")
    if config.profile and first:
        limits = describe_limits(config.profile)
        say(f"Profile {config.profile.name} ({limits}), by {config.backend} and {config.isolation}")
    if 0 < pending < chosen:
        say(f"Resuming: {counted(chosen - pending, 'trial')} stored already.")
