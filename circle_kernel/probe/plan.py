"""How far a probe may go: the user's ceilings, and the room that the target reports free."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from circle_kernel.errors import InputError
from circle_kernel.probe.amounts import CLIMB_S, MEMORY_COST, cpu_seconds
from circle_kernel.probe.programs import SURVEYS, FixedProgram, names_for
from circle_kernel.probe.sender import LONG_HOLD_S
from circle_kernel.probe.targets.base import Target
from circle_kernel.profiles import LIMITS
from circle_kernel.units import GIB, KIB, MIB, format_amount

# Each is a little above a common limit.
CEILINGS: Mapping[str, float] = {
    "wall": 75,
    "cpu": 40,
    "memory": 2560 * MIB,
    "disk": 1280 * MIB,
    "files": 20_000,
    "processes": 300,
    "output": 16 * MIB,
}
_RANGES = {
    "wall": (0.5, 86400),
    "cpu": (0.2, 86400),
    "memory": (MIB, 1024 * GIB),
    "disk": (4 * KIB, 1024 * GIB),
    "files": (1, 10**7),
    "processes": (1, 10_000),
    "output": (KIB, GIB),
}
_UNREPORTED = {"memory": 512 * MIB, "disk": 256 * MIB}


@dataclass(frozen=True)
class Plan:
    target: Target
    keys: tuple[str, ...]  # the limits to measure
    ceilings: Mapping[str, float]  # of every limit, since ruling one out uses a little of it

    def lines(self) -> Iterator[str]:
        yield f"Target: {self.target}"
        yield "Worst cost, of one program at a time:"
        for key in self.keys:
            yield f"  {key:<10} up to {format_amount(key, self.ceilings[key])}"
        yield from textwrap.wrap(
            "Each program stops by itself and removes what it made. It takes at most half of the memory and disk "
            "that the target reports free, unless that space is the sandbox's own quota. Where the target stops "
            "one, up to a few dozen more find the place and rule out other limits. That can restart the "
            "interpreter, whose variables are then lost.",
            100,
        )

    def programs(self) -> dict[str, str]:
        """Each at its ceiling. Only the numbers in the last line differ from call to call."""
        names = ["hello", *SURVEYS, *(name for key in self.keys for name in names_for(key)), "tidy"]
        if others := [key for key in self.keys if key != "wall"]:
            # To rule those limits out.
            names += ["wall", "cpu", *["memory"] * (others != ["cpu"]), *["disk"] * ("files" in others)]
        sources = {}
        for name in dict.fromkeys(names):
            key = name.partition(",")[0]
            amount = self.ceilings[key] if key in self.keys else 0
            seconds = {"wall": amount, "cpu": cpu_seconds(amount)}.get(key, CLIMB_S)
            sources[name] = FixedProgram(
                name, amount, seconds if amount else 0, LONG_HOLD_S if amount else 0
            ).source()
        return sources


def make_plan(target: Target, only: Iterable[str] = (), up_to: Iterable[str] = ()) -> Plan:
    if not target.address.strip():
        raise InputError(f"--{target.kind} is empty.")
    wanted = {_key(key, "--only") for each in only for key in each.split(",")}
    ceilings = dict(CEILINGS)
    for setting in up_to:
        name, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--up-to {setting!r:.60} is not KEY=VALUE, such as memory=512MiB.")
        key = _key(name, "--up-to")
        try:
            ceilings[key] = LIMITS[key].parse(text)
        except ValueError as error:
            raise InputError(f"--up-to: for {key}, {error}.") from error
        if not _RANGES[key][0] <= ceilings[key] <= _RANGES[key][1]:
            least, most = (format_amount(key, each) for each in _RANGES[key])
            raise InputError(f"--up-to: {key} must be from {least} to {most}.")
    return Plan(target, tuple(key for key in CEILINGS if key in wanted or not wanted), ceilings)


def _key(text: str, flag: str) -> str:
    if (key := text.strip().lower()) not in CEILINGS:
        raise InputError(f"{flag}: {text!r:.40} is not one of {', '.join(CEILINGS)}.")
    return key


def room(told: Mapping[str, float]) -> dict[str, int]:
    """The most that a probe may use, by what the target reports: half of what is free, or little if it reports nothing.

    A sandbox may report its own quota as if that were the machine. Nobody else uses such a space, so filling it
    harms nobody, and only going past it shows whether it holds.
    """
    most: dict[str, float] = dict(_UNREPORTED)
    own_memory = False
    if "MemAvailable" in told:
        free, total = told["MemAvailable"], told.get("MemTotal", 0)
        own_memory = (
            bool(told.get("meminfo_is_mount")) and 0 <= total - free <= told.get("RssAnon", 0) + 32 * MIB
        )
        most["memory"] = 1.5 * total if own_memory else free / 2
        if not own_memory:
            most |= {"processes": free / 2 / MEMORY_COST["processes"], "output": free / 8}
    if "disk_free" in told and (total := told.get("disk_total", 0)):
        is_volume = told.get("tmpfs") or told.get("disk_is_mount")
        share = 1.5 if is_volume and told["disk_free"] >= 0.9 * total - 64 * KIB else 0.5
        most["disk"] = share * told["disk_free"]
        if "files_free" in told:
            most["files"] = share * told["files_free"]
        if told.get("tmpfs") and not own_memory:
            most["disk"] = min(most["disk"], most["memory"])
    return {key: max(0, int(amount)) for key, amount in most.items()}


def too_little(key: str, amount: float) -> bool:
    return amount < _RANGES[key][0]
