"""Choosing confinement: each layer is proved by building a real sandbox before any code is trusted to it."""

import sys
from dataclasses import dataclass
from functools import cache

from circle_kernel.confine.cores import host_cores
from circle_kernel.confine.inherited import lift_soft_limits, shortfalls
from circle_kernel.errors import ConfinementError, HarnessError, InputError
from circle_kernel.kernel.client.sandbox import Sandbox
from circle_kernel.kernel.messages import Launch
from circle_kernel.kernel.protocol import Setup
from circle_kernel.profiles import DEFAULT_PROFILE, load_profile
from circle_kernel.profiles.environments import environment_of
from circle_kernel.records import Profile

__all__ = ["BACKENDS", "ISOLATIONS", "Confinement", "Setup", "choose_setup", "why_unavailable"]

BACKENDS = ("cgroup2", "cgroup1", "rlimit")
ISOLATIONS = ("namespaces", "landlock")
CLOCKS = ("real", "fast")


@dataclass(frozen=True)
class Confinement:
    """What the user asks for. `auto` takes the first that works; a named layer is never swapped for another."""

    backend: str = "auto"
    isolation: str = "auto"
    unconfined: bool = False  # run without isolation if the host has none
    clock: str = "real"


def choose_setup(profile: Profile | str = DEFAULT_PROFILE, confinement: Confinement = Confinement()) -> Setup:
    profile = load_profile(profile)
    if profile.cores > len(host_cores()):
        raise InputError(
            f"Profile {profile.name} has {profile.cores} cores, but this host has {len(host_cores())}."
        )
    if confinement.clock not in CLOCKS:
        raise InputError(f"No clock {confinement.clock!r}: give one of {', '.join(CLOCKS)}.")
    if confinement.clock == "fast" and sys.platform != "linux":
        raise InputError("The fast clock needs Linux.")
    backends = _candidates("back end", confinement.backend, BACKENDS)
    isolations = _candidates("isolation", confinement.isolation, ISOLATIONS)
    check_host_limits(profile)
    for isolation in (*isolations, *["none"] * confinement.unconfined):
        for backend in backends:
            if why_unavailable(backend, isolation) is None:
                environment_of(profile)  # now, so that no trial waits for a build, or fails of one
                return Setup(profile, backend, isolation, confinement.clock)
    if cause := why_unavailable(backends[-1], "none"):
        raise ConfinementError(
            f"The {backends[-1]} back end does not work here: {cause}. Run `circle-kernel doctor`."
        )
    causes = "; ".join(f"{name}: {why_unavailable(backends[-1], name)}" for name in isolations)
    raise ConfinementError(
        f"This host cannot isolate code ({causes}). Run `circle-kernel doctor` for the fix, "
        "or give --unconfined to let the code reach your files and network."
    )


def check_host_limits(profile: Profile) -> None:
    """Lifts the soft limits that this process inherited, and refuses a hard one that code would meet first."""
    lift_soft_limits()
    if found := shortfalls(profile):
        raise ConfinementError(
            f"This host cannot give the profile {profile.name}: {'; '.join(found)}. "
            "Raise the host's limit, or choose a smaller profile."
        )


@cache
def why_unavailable(backend: str, isolation: str) -> str | None:
    """None if a kernel starts under this pair. No code is run in it."""
    if sys.platform != "linux" and (backend, isolation) != ("rlimit", "none"):
        return "it needs Linux"
    try:
        sandbox = Sandbox(Setup(load_profile("strict"), backend, isolation))
        try:
            sandbox.ask(Launch("probe", "hmac-sha256"))
        finally:
            sandbox.close()
    except HarnessError as error:
        return str(error)
    return None


def _candidates(layer: str, wanted: str, known: tuple[str, ...]) -> tuple[str, ...]:
    if wanted != "auto" and wanted not in known:
        raise InputError(f"No {layer} {wanted!r}: give auto or one of {', '.join(known)}.")
    return known if wanted == "auto" else (wanted,)
