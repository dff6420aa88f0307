"""What the model is told of a cell, in the profile's own words. No verdict rests on any of it."""

import json
from string import Template

from circle_kernel.kernel.client.outputs import Outputs
from circle_kernel.records import CellEnd, Profile

_KILLED = 137  # as a shell reports SIGKILL


def told(profile: Profile, outputs: Outputs, notices: list[str], end: CellEnd, cause: str | None) -> str:
    """`notices` are our own words for the end, which stand where the profile has none."""
    wording = {
        "ok": profile.result_text,
        "error": profile.error_text,
        "timed_out": profile.timeout_text,
        "died": profile.reset_text,
    }.get(end)
    if wording is None:
        return outputs.text(notices)
    stdout, stderr = outputs.streams()
    return Template(wording).safe_substitute(
        output=outputs.text([]),
        stdout=stdout,
        stderr=stderr,
        stdout_json=json.dumps(stdout, ensure_ascii=False),
        stderr_json=json.dumps(stderr, ensure_ascii=False),
        return_code={"ok": 0, "error": 1}.get(end, _KILLED),
        wall=f"{profile.wall_s:g}",
        cause=cause or "",
    )
