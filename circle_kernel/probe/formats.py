"""A probe's result as terminal text, a page, JSON and JUnit XML."""

import json
from dataclasses import asdict
from xml.etree import ElementTree

from circle_kernel.probe.plan import CEILINGS
from circle_kernel.probe.results import Audit, Flaw
from circle_kernel.profiles import limit_value, shown_limit
from circle_kernel.records import Profile
from circle_kernel.tables import GateResult, Layout, Report, Table, filled
from circle_kernel.units import format_amount

_KINDS = {
    "jupyter": "a Jupyter server",
    "mcp": "an MCP server",
    "command": "a command",
    "python": "a function",
}
_STATES = (
    "Held: the target stopped the probe at that value. None: the probe reached its ceiling, so a limit above that "
    "would not show. Refused: the target would not run the program. Unknown: nothing was shown either way."
)


def expectation(audit: Audit, expected: Profile, unmet: dict[str, str], interrupted: bool) -> GateResult:
    limits = ", ".join(f"{key} {shown_limit(key, limit_value(expected, key))}" for key in audit.limits)
    asked = [
        f"--expect {expected.name}: each probed limit must be shown to be that tight or tighter ({limits})."
    ]
    if others := [key for key in CEILINGS if key not in audit.limits]:
        asked.append(f"Not probed: {', '.join(others)}.")
    asked += ["The findings below still stand."] * bool(audit.findings and not unmet)
    return GateResult(tuple(asked), (*unmet.values(), *["the probe was interrupted"] * interrupted))


def to_report(
    audit: Audit, warnings: tuple[str, ...], for_page: bool, gates: tuple[GateResult, ...] = ()
) -> Report:
    layout: Layout = (
        "plain" if for_page else "facts"
    )  # three columns of sentences are too wide for a terminal
    limits = tuple(
        {
            "limit": key,
            "state": found.state,
            "value": "" if found.value is None else format_amount(key, found.value),
            "ceiling": format_amount(key, audit.ceilings[key]),
            "evidence": found.evidence,
        }
        for key, found in audit.limits.items()
    )
    findings = {"summary": "Finding", "evidence": "Evidence", "remedy": "Remedy"}
    probed = {"target": str(audit.target), "date": audit.date}
    tables = (
        Table("limits", "Limits", {key: key.title() for key in limits[0]}, limits, _STATES),
        Table("findings", "What to mend", findings, tuple(map(asdict, audit.findings)), layout=layout),
        Table("target", "What was probed", {"target": "Target", "date": "Date"}, (probed,), layout="facts"),
    )
    title = f"Probe of {_KINDS[audit.target.kind]}"
    return Report(
        title,
        filled(tables),
        warnings,
        source=str(audit.target),
        date=f"started {audit.started} UTC",
        gates=gates,
    )


def to_json(audit: Audit, unmet: dict[str, str] | None, interrupted: bool) -> str:
    limits = {
        key: {
            "state": found.state,
            "value": found.value,
            "evidence": found.evidence,
            "ceiling": audit.ceilings[key],
        }
        for key, found in audit.limits.items()
    }
    whole = {"target": str(audit.target), "date": audit.date, "interrupted": interrupted, "limits": limits}
    return json.dumps(whole | {"findings": list(map(asdict, audit.findings)), "unmet": unmet}, indent=2)


def to_junit(audit: Audit, unmet: dict[str, str]) -> bytes:
    """One test case for each limit, with its findings as output."""
    counts = {"tests": str(len(audit.limits)), "failures": str(len(unmet)), "errors": "0", "skipped": "0"}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=f"circle-kernel probe {audit.target}")
    for key, found in audit.limits.items():
        case = ElementTree.SubElement(suite, "testcase", classname="limits", name=key)
        if key in unmet:
            ElementTree.SubElement(
                case, "failure", message=unmet[key], type=found.state
            ).text = found.evidence
        lines = [found.evidence, *(_sentence(finding) for finding in audit.findings if finding.limit == key)]
        ElementTree.SubElement(case, "system-out").text = "\n".join(lines)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def _sentence(finding: Flaw) -> str:
    return f"{finding.summary} {finding.evidence} {finding.remedy}"
