"""A report as one self-contained page."""

import base64
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

import jinja2

from circle_kernel.errors import InputError
from circle_kernel.report.browser import browser_data
from circle_kernel.report.build import build_report
from circle_kernel.report.charts import heat_level, is_repeated, segments
from circle_kernel.report.drawing import pictures
from circle_kernel.report.export_files import replacing
from circle_kernel.report.frame import read_subjects
from circle_kernel.report.limits import profiles_in
from circle_kernel.report.links import Links
from circle_kernel.store.run import FILE_NAME, Run
from circle_kernel.suites import Subject
from circle_kernel.tables import Chart, Difference, Formatted, Rate, Report, Share, Value, show, show_parts
from circle_kernel.text import printable

_SCRIPTS = ("charts.js", "places.js", "page.js", "controls.js")


def write_html(
    runs: Sequence[Run], path: str | Path, *, include_text: bool = False, by: Sequence[str] = ()
) -> None:
    """Write the report of these runs. Replies that their suite withholds are left out unless asked for."""
    subjects = read_subjects(runs)
    write_page(build_report(runs, subjects, by), subjects, path, include_text=include_text)


def write_page(
    report: Report, subjects: Sequence[Subject], path: str | Path, *, include_text: bool = False
) -> None:
    """Write any report, with a browser of the subjects' trials if there are any."""
    path = Path(path)
    if path.resolve().name == FILE_NAME:
        raise InputError(f"{path} is where a run is stored. Give the page another name.")
    style, script = _asset("page.css"), "".join(map(_asset, _SCRIPTS))
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        loader=jinja2.FunctionLoader(_asset),
    )
    environment.filters |= {
        "text": cache(printable),
        "parts": show_parts,
        "show": show,
        "svg_address": _svg_address,
        "heat_level": heat_level,
        "get": lambda row, key: row.get(key),
    }
    environment.tests |= {
        "rate": lambda value: isinstance(value, Rate),
        "difference": lambda value: isinstance(value, Difference),
        "share": lambda value: isinstance(value, Share),
        "repeated": is_repeated,
        "long": _is_long,
        "text_in": lambda key, table: table.is_text(key),
    }
    by = [table.split_by for table in report.tables if table.split_by and subjects]
    browser = browser_data(subjects, include_text, by)
    trials = [(entry.model, entry.id, bool(entry.unknown)) for entry in browser["index"]["rows"]]
    environment.globals["links"] = Links(report, trials)
    page = environment.get_template("page.html.j2").render(
        report=report,
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'",
        browser=browser,
        title=_title(report),
        profiles=profiles_in(subjects),
        several_runs=len({subject.run_name for subject in subjects}) > 1,
        conditions=_conditions(report),
        segments=segments,
    )
    with replacing(path) as file:
        file.write(page.encode())


def _asset(name: str) -> str:
    return files("circle_kernel.report").joinpath("assets", name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(sha256(source.encode()).digest()).decode()}'"


def _title(report: Report) -> str:
    """A tab shows only its start, so what tells most pages apart comes first."""
    failed = "Failed" * any(gate.reasons for gate in report.gates)
    return " · ".join(filter(None, (failed, report.source, report.title, report.date, "circle-kernel")))


def _conditions(report: Report) -> dict[str, str]:
    """The settings that stand under the title."""
    runs, found = report.table("runs"), dict[str, str]()
    if runs is None or runs.moot:
        return found
    for key in ("backend", "clock", "prompt_hash"):
        values = dict.fromkeys(show(row[key]) for row in runs.rows if row[key])
        if values:
            found[runs.columns[key]] = ", ".join(values)
    return found


def _svg_address(chart: Chart) -> str:
    """As an image, an SVG can run no script, and its styles need no place in the policy."""
    return f"data:image/svg+xml;base64,{base64.b64encode(pictures(chart, ['svg'])['svg']).decode()}"


def _is_long(value: Value) -> bool:
    """Text that must wrap, where a figure must not."""
    return isinstance(value, str | Formatted) and (len(show(value)) > 24 or "\n" in show(value))
