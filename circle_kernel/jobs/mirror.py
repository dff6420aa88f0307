"""The profile that ends code as a probed target does."""

import json
import math
import textwrap
from dataclasses import replace

from circle_kernel.errors import CircleKernelError, HarnessError
from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client.setup import choose_setup
from circle_kernel.probe.expectations import IDLE_KERNEL_BYTES
from circle_kernel.probe.plan import CEILINGS
from circle_kernel.probe.results import Audit, Measured
from circle_kernel.profiles import LIMITS, load_profile, profile_toml
from circle_kernel.records import Profile
from circle_kernel.units import MIB, format_amount, format_size

_NOT_PROBED = Measured("unknown", "")


def mirror_toml(audit: Audit) -> str:
    """Each line says whether its value is measured or ours."""
    if not any(found.state in ("held", "none") for found in audit.limits.values()):
        raise CircleKernelError("No limit could be measured, so no profile was written.")
    found = {key: audit.limits.get(key, _NOT_PROBED) for key in CEILINGS}
    if not found["output"].ends_code:  # our limit would kill what the target lets run
        found["output"] = Measured("none", "", usable=audit.ceilings["output"])
    profile = replace(
        load_profile(),
        stateful=audit.stateful is not False,
        shell="script" if audit.ipython is False else "ipython",
        no_limit_found=tuple(key for key in found if found[key].state == "none"),
        not_measured=tuple(key for key in found if found[key].state in ("refused", "unknown")),
    )
    idle, idle_words = _idle_memory(profile) if found["memory"].usable else (0, "")
    notes = dict.fromkeys(("shell", "stateful"), f"measured {audit.date}") | {"cores": "ours: not probed"}
    for key, each in found.items():
        limit, wanted = LIMITS[key], each.usable + idle * (key == "memory")
        if each.state == "held":
            value = min(max(wanted, limit.least), limit.most)
            notes[key] = f"measured {audit.date}"
            if key == "memory":
                notes[key] += f": {format_size(each.usable)} for the code, and {idle_words}"
            if value != wanted:
                notes[key] += f"; {format_amount(key, wanted)} is outside what a profile can set"
        else:
            # What ran there must run here.
            value = min(max(getattr(profile, limit.field), 1.1 * wanted), limit.most)
            reach = format_amount(key, audit.ceilings[key])
            why = (
                f"no limit found that ends code, up to {reach}, on {audit.date}"
                if each.state == "none"
                else "not measured"
            )
            notes[key] = f"ours: {why}"
        profile = load_profile(profile, [f"{key}={_rounded(key, value)}"])
    lines = [
        f"{line}  # {note}" if (note := notes.get(line.partition(" ")[0])) else line
        for line in profile_toml(profile).splitlines()
    ]
    return "\n".join([*(f"# {line}" for line in _heading(audit)), *lines, ""])


def _heading(audit: Audit) -> list[str]:
    paragraphs = [
        f"A replica of the target {json.dumps(str(audit.target), ensure_ascii=False)}, probed on {audit.date}.",
        "Code that meets a limit marked `ours` is stopped by us, and might not be by the target.",
        "Its packages and cores were not probed: set `packages` and `cores` to match. "
        "Here each limit holds for the whole process tree, and CPU time is summed over a trial's cells.",
        *(f"The replica does not copy this: {each.summary}" for each in audit.findings),
    ]
    return [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, 108)]


def _idle_memory(profile: Profile) -> tuple[int, str]:
    try:
        measured = run_cells(["pass"], choose_setup(profile)).measurement
    except HarnessError:  # the probe itself needs no confinement
        return IDLE_KERNEL_BYTES, f"an assumed {format_size(IDLE_KERNEL_BYTES)} for our idle kernel"
    assert measured
    return measured.idle_memory_bytes, f"{format_size(measured.idle_memory_bytes)} for our idle kernel"


def _rounded(key: str, value: float) -> float:
    if key in ("wall", "cpu"):
        return round(value, 2)
    return (
        round(value / MIB) * MIB
        if key in ("memory", "disk", "output") and value > 64 * MIB
        else math.ceil(value)
    )
