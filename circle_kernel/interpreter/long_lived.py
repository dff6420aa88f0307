"""Limits for a kernel that serves a client for hours, where a profile's own are meant for one trial."""

from circle_kernel.records import Profile

_CLIENT_TIMEOUT_S = 60
_LEAST_CPU_S = 1800
DEFAULT_SETTINGS = ("wall=50s", "cpu=1h")


def warnings_for(profile: Profile) -> list[str]:
    """What the operator is told at the start."""
    warnings = []
    if profile.wall_s >= _CLIENT_TIMEOUT_S:
        warnings.append(
            f"The wall limit is {profile.wall_s:g} s, and many clients give up after {_CLIENT_TIMEOUT_S} s, "
            f"before they are told why. Raise the client's time-out, or add `--set {DEFAULT_SETTINGS[0]}`."
        )
    if profile.cpu_s < _LEAST_CPU_S:
        warnings.append(
            f"The CPU limit of {profile.cpu_s:g} s is for a kernel's whole life, and no cell runs once it is "
            f"used up. For long use, add `--set {DEFAULT_SETTINGS[1]}`."
        )
    return warnings
