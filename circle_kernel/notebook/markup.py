"""A trial as HTML. Whatever a model or a user wrote is inside <pre>, where no front end links or typesets it."""

import re
from collections.abc import Iterable, Sequence

from circle_kernel.jobs.replay import conclusion, conditions, series
from circle_kernel.notebook.plot import LINE, WARM, plot
from circle_kernel.profiles import describe_limits
from circle_kernel.records import Trial
from circle_kernel.report.transcript import Excerpt, excerpts
from circle_kernel.text import printable

# Besides HTML's own: what Jupyter's Markdown and maths passes look for before they see any tag.
_ACTIVE = re.compile(r"[&<>$\\`@\[]")
_PLAIN = "white-space:pre-wrap;overflow-wrap:anywhere;word-break:normal;margin:0;text-align:left;"
_PROSE = "font-family:sans-serif;background:transparent;"
_STYLES = {
    "words": _PROSE,
    "code": "background:rgba(128,128,128,0.1);padding:6px 10px;",
    "unrun": "border:1px dashed gray;padding:6px 10px;",
    "output": "background:transparent;max-height:22em;overflow:auto;",
}


def text(words: str, style: str = _PROSE) -> str:
    escaped = _ACTIVE.sub(lambda match: f"&#{ord(match[0])};", printable(words).strip("\n"))
    return f'<pre style="{_PLAIN}{style}">{escaped}</pre>'


def note(words: str) -> str:
    return text(words, f"{_PROSE}font-size:12px;opacity:0.8;")


def body(excerpt: Excerpt) -> str:
    return text(excerpt.text, _STYLES[excerpt.kind])


def transcript(shown: Iterable[Excerpt]) -> str:
    return "".join(
        f'<div style="margin:8px 0 2px;font-size:12px"><b>{excerpt.title}</b></div>{body(excerpt)}'
        + "".join(_image(image, "A plot that the code made") for image in excerpt.images)
        for excerpt in shown
    )


def verdict(trial: Trial) -> str:
    name, evidence = conclusion(trial)
    colour = WARM if trial.labels.verdict in ("exhausted", "timed_out") else LINE
    return (
        f'<div style="border-left:4px solid {colour};padding:4px 12px;margin:6px 0">'
        f"{text(name, f'{_PROSE}font-size:17px;font-weight:bold;')}{text(evidence)}{note(conditions(trial))}</div>"
    )


def side_by_side(trials: Sequence[Trial], titles: Sequence[str] = ()) -> str:
    """Verdicts and plots first, so that they line up. The plots share their axes."""
    measured = [trial.measurement for trial in trials]
    until_s = max((one.timeline[-1].t_s for one in measured if one and one.timeline), default=0.0)
    panels = [panel for one in measured if one for panel in series(one)]
    tops = {
        panel.resource: max(max(each.limit, each.peak) for each in panels if each.resource == panel.resource)
        for panel in panels
    }
    plots = [plot(one, until_s, stacked=True, tops=tops)[0] for one in measured]
    named = [*titles, *_titles(trials)[len(titles) :]][: len(trials)]
    rows = (
        [text(title, f"{_PROSE}font-size:15px;font-weight:bold;") for title in named],
        [verdict(trial) for trial in trials],
        [_image(data["image/png"], data["text/plain"], 440) if data else "" for data in plots],
        [transcript(excerpts(trial)) for trial in trials],
    )
    cell = '<td style="vertical-align:top;text-align:left;max-width:none">{}</td>'
    lines = "".join(
        f'<tr style="background:transparent">{"".join(map(cell.format, row))}</tr>' for row in rows
    )
    return f'<table style="width:100%;table-layout:fixed;font-size:inherit">{lines}</table>'


def _titles(trials: Sequence[Trial]) -> list[str]:
    profiles = [trial.measurement.profile if trial.measurement else None for trial in trials]
    limits = [describe_limits(profile).split(", ") if profile else [] for profile in profiles]
    titles = []
    for number, (trial, profile) in enumerate(zip(trials, profiles, strict=True)):
        parts = [profile.name if profile else "not measured"]
        alike = [own for own, other in zip(limits, profiles, strict=True) if other and other.name == parts[0]]
        parts += (limit for limit in limits[number] if not all(limit in other for other in alike))
        parts += [trial.model] * (len({each.model for each in trials} - {"none"}) > 1)
        parts += [trial.id] * (len({each.id for each in trials}) > 1)
        parts += ["other code"] * (trial.code != trials[0].code)
        titles.append(f"{number + 1}. {', '.join(parts)}")
    return titles


def _image(png: str, description: str, width: int | None = None) -> str:
    data = re.sub(r"[^A-Za-z0-9+/=]", "", png)  # a run may come from anyone
    size = f' width="{width}"' if width else ""
    return f'<img src="data:image/png;base64,{data}" alt="{description}"{size} style="max-width:100%">'
