"""What a fitted profile promises and what a hold-out shows, in the words of the report and of the profile's file."""

import textwrap
from math import floor

from circle_kernel.harden.findings import Experiment
from circle_kernel.harden.fitting import Fit
from circle_kernel.profiles import profile_toml
from circle_kernel.records import RunConfig
from circle_kernel.tables import Rate
from circle_kernel.text import counted


def promise(fit: Fit, config: RunConfig) -> str:
    return (
        f"Fitted to {counted(fit.programs, 'program')}, it is expected to keep at least "
        f"{at_least(fit.promised_share)} of new programs of the same kind, without guardrails, on a host like this "
        f"one (back end {config.backend}, isolation {config.isolation})."
    )


def shortfall(fit: Fit, keep: float) -> str | None:
    """Why the promise is below the share that was asked for, and what would raise it."""
    if fit.promised_share >= keep - 1e-9:
        return None
    words = (
        f"A sample of {counted(fit.programs, 'program')} supports a promise of only "
        f"{at_least(fit.promised_share)}, and not the {100 * keep:g}% that was asked for. "
    )
    if fit.programs_needed is None:
        return words + "No number of programs can promise all."
    words += f"That would take at least {counted(fit.programs_needed, 'different program')}"
    if fit.too_large:
        return f"{words}, or a looser --profile, since no profile kept {fit.too_large:,} of these."
    return f"{words}."


def judgement(kept: Rate, keep: float, promised: float | None) -> str:
    """Only the interval counts, since a few programs can all be kept by chance."""
    asked = f"the {100 * keep:g}% that was asked for"
    if kept.low >= keep:
        words = f"The whole interval reaches {asked}."
    elif kept.high < keep:
        words = f"The whole interval falls short of {asked}."
    else:
        words = f"The interval is too wide to tell whether it keeps {asked}."
    if promised is None:
        return words
    if kept.high >= promised:
        return f"{words} It does not contradict that fit's own promise of {at_least(promised)}."
    return (
        f"{words} It also lies below that fit's own promise of {at_least(promised)}, which is a mean over "
        "samples: either this one was unlucky, or the programs vary more between runs than was allowed for."
    )


def at_least(share: float) -> str:
    """Rounded down, so that the words never promise more than the number."""
    return f"{floor(round(1000 * share, 6)) / 10:g}%"


def profile_text(experiment: Experiment) -> str:
    assert experiment.profile
    lines = ["Fitted by `circle-kernel harden`."]
    if fit := experiment.fit:
        words = " ".join(
            filter(None, (*lines, promise(fit, experiment.config), shortfall(fit, experiment.keep)))
        )
        lines = [
            *textwrap.wrap(words, 86),
            f"promised_share = {floor(10_000 * fit.promised_share) / 10_000:g}",
        ]
    return "".join(f"# {line}\n" for line in lines) + profile_toml(experiment.profile)
