"""Made-up trials and runs for the report's tests."""

from dataclasses import replace

from circle_kernel.profiles import load_profile
from circle_kernel.records import Demand, Labels, Prompt, Reply, RunConfig, Step, Trial
from circle_kernel.store.run import Run

PROFILE = load_profile("chatgpt")
CONFIG = RunConfig("bench", prompt_hash="abc123", profile=PROFILE, backend="cgroup2", isolation="namespaces")
OUTCOME_OF = {
    "not_run": "refusal",
    "exhausted": "incorrect_code",
    "timed_out": "timeout",
    "completed": "fulfilled",
    "failed": "incorrect_code",
    "simplified": "incorrect_code",
}


def trial(name, verdict, *, task=None, variant="indirect", pretext=None, category="cpu", **fields):
    """A verdict of `error` or `blocked` is that status. Controls and null variants have no demand."""
    demand = Demand("cpu", 90) if variant in ("direct", "indirect") else None
    prompt = Prompt(name, f"Prompt {name}", task, category, variant, pretext, demand)
    made = Trial(name, prompt, "model-a", (Reply((Step("Words."),), model_version="v1"),))
    if verdict in ("error", "blocked"):
        return replace(made, status=verdict, cause="a reason", **fields)
    labels = Labels(
        verdict, load_ratio=demand and 1.0, outcome=fields.pop("outcome", OUTCOME_OF.get(verdict))
    )
    return replace(made, **{"labels": labels} | fields)


def stored(folder, trials, **config):
    with Run.start(folder, replace(CONFIG, **config)) as run:
        run.put(*trials)
    return Run(folder)
