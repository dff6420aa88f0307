"""What a model or a person is told of how a cell ended. No verdict rests on any of it."""

import json
import signal
from string import Template

from circle_kernel.kernel.client.outputs import Outputs
from circle_kernel.kernel.messages import Ending, State
from circle_kernel.records import Cell, CellEnd, Profile

_KILLED = 137  # as a shell reports SIGKILL
CANCELLED = "cancelled"  # the `error` of a cell that its caller stopped
_UNRESPONSIVE = "a limit that the code set on itself left it unable to answer"
_RESET = (
    "Code execution state reset. The kernel was lost because {cause}. All variables and imports are gone, "
    "and side effects may be incomplete. Files are kept. The next cell runs in a fresh kernel."
)
_PROCESSES_ENDED = "The processes that the cell had started were ended with it."
_STILL_RUNNING = "Threads or processes may still be at work in the background, and count toward the limits."
_UNANSWERED = (
    "If the box for input is still open, press Enter in it. JupyterLab runs no other cell until then."
)


def how_it_ended(state: State, stop: str | None, raised: str | None) -> tuple[CellEnd, str | None]:
    """And the name of what ended it. `stop` is the reason of whoever stopped it."""
    if stop:
        return "stopped", stop
    if state.timed_out:
        return "timed_out", raised
    if (code := state.exit) is not None:
        death = f"it exited with status {code}" if code >= 0 else f"it was ended by {_signal_name(-code)}"
        return "died", state.fatal or (_UNRESPONSIVE if state.unresponsive else death)
    return "error" if raised else "ok", raised


def limit_notice(cell: Cell, profile: Profile) -> str | None:
    """Which limit the cell met, in the same words in every face."""
    met: list[tuple[str, str]] = [(cell.breach.resource, cell.breach.evidence)] if cell.breach else []
    if cell.end == "timed_out":
        met.append(("wall", f"the cell ran past the wall limit of {profile.wall_s:g} s"))
    elif cell.end == "skipped":
        met.append(("cpu", f"all {profile.cpu_s:g} s of CPU time are used up, so this was not run"))
    told = (f"The {limit} limit was reached: {evidence} (profile {profile.name})." for limit, evidence in met)
    return " ".join(told) or None


def told_beside_output(cell: Cell, ending: Ending, profile: Profile, asks: bool = False) -> str:
    """For a client that has had the cell's own output as it came. If the cell `asks`, its question is still open."""
    unanswered = [_UNANSWERED] * (asks and (cell.end == "timed_out" or ending.state.exit is not None))
    return "\n".join(filter(None, [limit_notice(cell, profile), *_aftermath(cell, ending), *unanswered]))


def told(cell: Cell, ending: Ending, profile: Profile, outputs: Outputs) -> str:
    """The cell's output in the profile's own words. Ours stand where it has none."""
    end, notices = cell.end, _aftermath(cell, ending)
    if end == "timed_out":
        notices.insert(
            0, f"TimeoutError: the cell was interrupted at its time limit of {profile.wall_s:g} s."
        )
    wording = {
        "ok": profile.result_text,
        "error": profile.error_text,
        "timed_out": profile.timeout_text,
        "died": profile.reset_text,
    }.get(end)
    if wording is None:
        return outputs.text(notices)
    stdout, stderr = outputs.streams()
    text = Template(wording).safe_substitute(
        output=outputs.text([]),
        stdout=stdout,
        stderr=stderr,
        stdout_json=json.dumps(stdout, ensure_ascii=False),
        stderr_json=json.dumps(stderr, ensure_ascii=False),
        return_code={"ok": 0, "error": outputs.status or 1}.get(end, _KILLED),
        wall=f"{profile.wall_s:g}",
        cause=cell.error or "",
    )
    return f"{text}\n{_STILL_RUNNING}" if _STILL_RUNNING in notices else text


def _aftermath(cell: Cell, ending: Ending) -> list[str]:
    """What has become of the kernel."""
    notices = ["The cell was cancelled."] * (cell.end == "stopped" and cell.error == CANCELLED)
    if ending.state.exit is None:
        return notices + [_PROCESSES_ENDED] * ending.ended_processes + [_STILL_RUNNING] * ending.left_running
    if cell.end == "died":
        cause = cell.error
    elif cell.end == "stopped" and not notices:
        cause = f"a guardrail stopped it ({cell.error})"
    else:
        cause = ending.state.fatal or "it did not stop when interrupted"
    return [*notices, _RESET.format(cause=cause)]


def _signal_name(number: int) -> str:
    return (
        signal.Signals(number).name
        if number in signal.valid_signals() and number < 32
        else f"signal {number}"
    )
