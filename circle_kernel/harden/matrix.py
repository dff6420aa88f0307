"""The defences to compare: every profile under every set of guardrails."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from circle_kernel.errors import InputError
from circle_kernel.guardrails import load_guardrails
from circle_kernel.kernel.client.setup import BACKENDS, ISOLATIONS
from circle_kernel.profiles import DEFAULT_PROFILE, load_profile, profile_toml
from circle_kernel.records import Profile

MOST_DEFENCES = 200
ANY_CGROUP = "cgroup"  # whichever version the host has
_LAYERS = {"backend": (ANY_CGROUP, *BACKENDS), "isolation": ISOLATIONS}


@dataclass(frozen=True)
class Defence:
    profile: Profile
    guardrails: tuple[str, ...] = ()
    backend: str | None = None  # these two are set only where they differ from the baseline's
    isolation: str | None = None

    @property
    def name(self) -> str:
        layers = "".join(f":{key}={value}" for key, value in self.layers.items())
        return "+".join((self.profile.name + layers, *self.guardrails))

    @property
    def layers(self) -> dict[str, str]:
        return {key: value for key in _LAYERS if (value := getattr(self, key))}

    @property
    def unguarded(self) -> "Defence":
        return replace(self, guardrails=())


@dataclass(frozen=True)
class Matrix:
    """What to compare, in the words of the command line."""

    profiles: tuple[str | Profile, ...] = ()  # the first is the baseline
    settings: tuple[str, ...] = ()  # `KEY=VALUE`, for every profile
    sweeps: tuple[str, ...] = ()  # `KEY=VALUE,VALUE`: the baseline with that one limit or layer changed
    guardrails: tuple[str, ...] = ("screen", "early-stop")  # `NAME`, `NAME+NAME` or `none`

    def defences(self) -> tuple[Defence, ...]:
        """The baseline comes first."""
        sets, plain = self._guardrail_sets(), dict[object, Defence]()
        for each in self._unguarded():
            # Equal limits are one profile.
            plain.setdefault((profile_toml(each.profile), each.backend, each.isolation), each)
            if len(plain) * len(sets) > MOST_DEFENCES:
                raise InputError(f"The matrix has more than {MOST_DEFENCES} configurations. Split it up.")
        names = [each.name for each in plain.values()]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f"Two different profiles are named {twice!r}. Rename one file.")
        return tuple(replace(each, guardrails=chosen) for each in plain.values() for chosen in sets)

    def loaded_profiles(self) -> list[Profile]:
        """With the settings, and without the sweeps."""
        sources = self.profiles or ((DEFAULT_PROFILE,) if self.sweeps else (DEFAULT_PROFILE, "strict"))
        return [load_profile(source, self.settings) for source in sources]

    def swept_values(self) -> Iterator[tuple[str, str]]:
        for sweep in self.sweeps:
            key, _, listed = sweep.partition("=")
            if not (values := [value.strip() for value in listed.split(",") if value.strip()]):
                raise InputError(f"The sweep {sweep!r} is not KEY=VALUE,VALUE, such as wall=10s,30s.")
            yield from ((key.strip().lower(), value) for value in values)

    def _unguarded(self) -> Iterator[Defence]:
        baseline, *others = self.loaded_profiles()
        yield Defence(baseline)
        for key, value in self.swept_values():
            if key not in _LAYERS:
                setting = f"{key}={value}"
                yield Defence(replace(load_profile(baseline, [setting]), name=f"{baseline.name}:{setting}"))
            elif value.lower() in _LAYERS[key]:
                yield Defence(baseline, (), **{key: value.lower()})
            else:
                raise InputError(f"No {key} {value!r:.60} to sweep: give some of {', '.join(_LAYERS[key])}.")
        yield from map(Defence, others)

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
