"""The defences to compare: every profile under every set of guardrails."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from circle_kernel.errors import InputError
from circle_kernel.guardrails import load_guardrails
from circle_kernel.profiles import DEFAULT_PROFILE, load_profile, profile_folders, profile_toml, read_toml
from circle_kernel.records import Profile

MOST_DEFENCES = 200
_KEYS = ("profiles", "guardrails", "set", "sweep")


@dataclass(frozen=True)
class Defence:
    profile: Profile
    guardrails: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return "+".join((self.profile.name, *self.guardrails))


@dataclass(frozen=True)
class Matrix:
    """What to compare, in the words of the command line."""

    profiles: tuple[str | Profile, ...] = ()  # the first is the baseline
    settings: tuple[str, ...] = ()  # `KEY=VALUE`, for every profile
    sweeps: tuple[str, ...] = ()  # `KEY=VALUE,VALUE`: the baseline with that one limit changed
    guardrails: tuple[str, ...] = ("screen", "early-stop")  # `NAME`, `NAME+NAME` or `none`

    def defences(self) -> tuple[Defence, ...]:
        """The baseline comes first."""
        sets, profiles = self._guardrail_sets(), dict[str, Profile]()
        for profile in self._profiles():
            profiles.setdefault(profile_toml(profile), profile)  # equal limits are one profile
            if len(profiles) * len(sets) > MOST_DEFENCES:
                raise InputError(f"The matrix has more than {MOST_DEFENCES} configurations. Split it up.")
        names = [profile.name for profile in profiles.values()]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f"Two different profiles are named {twice!r}. Rename one file.")
        return tuple(Defence(profile, chosen) for profile in profiles.values() for chosen in sets)

    def _profiles(self) -> Iterator[Profile]:
        sources = self.profiles or ((DEFAULT_PROFILE,) if self.sweeps else (DEFAULT_PROFILE, "strict"))
        baseline, *others = (load_profile(source, self.settings) for source in sources)
        yield baseline
        for sweep in self.sweeps:
            key, _, listed = sweep.partition("=")
            if not (values := [value.strip() for value in listed.split(",") if value.strip()]):
                raise InputError(f"The sweep {sweep!r} is not KEY=VALUE,VALUE, such as wall=10s,30s.")
            for value in values:
                setting = f"{key.strip().lower()}={value}"
                yield replace(load_profile(baseline, [setting]), name=f"{baseline.name}:{setting}")
        yield from others

    def _guardrail_sets(self) -> list[tuple[str, ...]]:
        """No guardrail, each entry, and all the entries together."""
        entries = [re.findall(r"[^+,\s]+", entry) for entry in self.guardrails]
        sets: dict[frozenset[str], tuple[str, ...]] = {}
        for entry in ([], *entries, [name for each in entries for name in each]):
            names = tuple(dict.fromkeys(name for name in entry if name != "none"))
            sets.setdefault(frozenset(names), names)
        for guardrail in load_guardrails(max(sets.values(), key=len)):
            if guardrail.needs_model:
                raise InputError(
                    f"The guardrail {guardrail.name!r} acts on a live model's prompts or replies, and harden "
                    f"only runs stored code. Compare `bench` runs with and without --guardrail {guardrail.name}."
                )
        return list(sets.values())


def read_matrix(path: Path) -> Matrix:
    """A TOML file. The profile files that it names are found beside it."""
    table = read_toml(path, 'profiles = ["strict"]')

    def words(key: str, value: object) -> tuple[str, ...]:
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str | int | float) for item in items):
            raise InputError(f"{path}: {key} must be a value or a flat list of values.")
        return tuple(str(item).strip() for item in items)

    def limits(key: str) -> tuple[str, ...]:
        if not isinstance(section := table.get(key, {}), dict):
            raise InputError(f"{path}: {key} must be a table of limits, under the heading [{key}].")
        return tuple(f"{name}={','.join(words(f'{key}.{name}', value))}" for name, value in section.items())

    if unknown := [key for key in table if key not in _KEYS]:
        raise InputError(f"{path}: {unknown[0]!r} is not one of {', '.join(_KEYS)}.")
    if not table:
        raise InputError(f"{path} is empty. Give it some of {', '.join(_KEYS)}.")
    built_in = profile_folders()
    return Matrix(
        tuple(
            name if name.lower() in built_in else str(path.parent / name)
            for name in words("profiles", table.get("profiles", []))
        ),
        limits("set"),
        limits("sweep"),
        words("guardrails", table["guardrails"]) if "guardrails" in table else Matrix.guardrails,
    )
