"""The tables about the fitted profile: its promise, its limits, the hold-out and the knees."""

from dataclasses import replace

from circle_kernel.harden.findings import Experiment
from circle_kernel.harden.fitting import ROOM
from circle_kernel.harden.plot import COSTS, limit_amount
from circle_kernel.harden.promise import at_least, judgement, profile_text, promise
from circle_kernel.harden.results import named_causes, rate_of
from circle_kernel.profiles import limit_value
from circle_kernel.tables import Formatted, Percent, Table, Value
from circle_kernel.text import counted


def fit_table(experiment: Experiment) -> Table:
    columns = {
        "profile": "Profile",
        "programs": "Programs fitted to",
        "asked": "Share asked for",
        "promised_share": "Share promised",
        "least_share": "With 95% confidence, at least",
        "programs_needed": "Programs needed for the share asked",
    }
    table = Table("promise", "What the fitted profile promises for new work", columns, ())
    if (fit := experiment.fit) is None:
        return table
    row: dict[str, Value] = {
        "profile": fit.profile.name,
        "programs": fit.programs,
        "asked": Formatted(experiment.keep, f"{100 * experiment.keep:g}%"),
        "promised_share": _share(fit.promised_share),
        "least_share": _share(fit.least_share),
        "programs_needed": fit.programs_needed,
    }
    note = (
        f"{promise(fit, experiment.config)} That holds for all limits together, as a mean over all samples of this "
        "size, even those that give no profile. One sample can be unlucky, which the bound with 95% confidence "
        "allows for. Epochs and exact copies count once, but near-copies inflate both figures."
    )
    return replace(table, rows=(row,), note=note)


def limits_table(experiment: Experiment) -> Table:
    columns = {"limit": "Limit", "value": "Value", "most": "Most that a program used", "set_by": "Set by"}
    table = Table("fitted", "The fitted limits", columns, (), optional=("set_by",))
    if (profile := experiment.profile) is None:
        return table
    rows: list[dict[str, Value]] = []
    for key in ROOM:
        most = max((needs[key] for needs in experiment.programs.values() if needs), default=None)
        rows.append(
            {
                "limit": key,
                "value": _amount(key, limit_value(profile, key)),
                "most": None if most is None else _amount(key, most),
                "set_by": experiment.fit.set_by[key] if experiment.fit else None,
            }
        )
    note = ""
    if experiment.fit and any(words.startswith("keeping") for words in experiment.fit.set_by.values()):
        note = (
            "A limit in step with another stands as far above its floor. Setting it apart would cost some of "
            "the promise, so more programs give tighter limits."
        )
    return replace(table, rows=tuple(rows), note=note)


def file_table(experiment: Experiment) -> Table:
    name = experiment.profile_file.name
    rows = ({"file": name, "text": profile_text(experiment)},) if experiment.profile else ()
    return Table("profile_file", "The fitted profile", {"file": "File", "text": "Text"}, rows, layout="facts")


def held_out_table(experiment: Experiment) -> Table:
    columns = {
        "profile": "Profile",
        "fitted_to": "Fitted to",
        "promised_share": "Share promised",
        "held_out": "Held out",
        "kept": "Held-out work kept",
        "lost": "Lost",
    }
    title = "A fit to part of the work, judged on the rest"
    table = Table("held_out", title, columns, (), optional=("promised_share", "lost"))
    held = experiment.held_out
    sound = [result for result in held.results if result.error is None] if held else []
    if held is None or (kept := rate_of((result, result.completed) for result in sound)) is None:
        return table
    row: dict[str, Value] = {
        "profile": held.profile.name,
        "fitted_to": held.fitted_to,
        "promised_share": None if held.promised_share is None else _share(held.promised_share),
        "held_out": kept.clusters,
        "kept": kept,
        "lost": ", ".join(
            f"{name} ({cause})" for cause, names in named_causes(sound).items() for name in names
        ),
    }
    note = (
        f"It kept {kept.hits:,} of {counted(kept.trials, 'trial')} of the "
        f"{counted(kept.clusters, 'held-out program')}. {judgement(kept, experiment.keep, held.promised_share)}"
    )
    return replace(table, rows=(row,), note=note)


def knees_table(experiment: Experiment) -> Table:
    rows: list[dict[str, Value]] = []
    for curve in experiment.curves:
        if knee := curve.knee(experiment.keep):
            whole = curve.points[-1].cost
            rows.append(
                {
                    "limit": curve.limit,
                    "value": _amount(curve.limit, knee.value),
                    "kept": Percent(knee.kept),
                    "cost": COSTS[curve.cost][0],
                    "cost_left": Percent(min(1, (knee.cost or 0) / whole)) if whole else None,
                }
            )
    columns = {"limit": "Limit", "value": "Value", "kept": "Benign work kept"}
    columns |= {"cost": "Runaway cost", "cost_left": "Share of it left"}
    note = (
        f"Worked out from the stored measurements of {counted(len(experiment.programs), 'different program')}, "
        "for each limit alone and with no room for noise. It promises nothing about new work."
    )
    title = f"The tightest value of each limit that keeps {100 * experiment.keep:g}%"
    return Table("knees", title, columns, tuple(rows), note)


def _share(share: float) -> Formatted:
    return Formatted(share, at_least(share))


def _amount(key: str, value: float) -> Formatted:
    return Formatted(value, limit_amount(key, value))
