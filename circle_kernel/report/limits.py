"""How a profile differs from what its name promises, since `--set` changes limits and keeps the name."""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache

from circle_kernel.profiles import (
    DEFAULT_PROFILE,
    LIMITS,
    limit_value,
    load_profile,
    profile_folders,
    shown_limit,
)
from circle_kernel.profiles.traits import trait_lines
from circle_kernel.records import Profile
from circle_kernel.suites import Subject

_LONGEST_VALUE = 40


@lru_cache(maxsize=1024)
def changed_limits(profile: Profile) -> tuple[str, ...]:
    """Against the built-in profile of its name, or else the default one."""
    usual = _namesake(profile) or _built_in()[DEFAULT_PROFILE]
    return tuple(key for key in LIMITS if limit_value(profile, key) != limit_value(usual, key))


@lru_cache(maxsize=1024)
def describe_changes(profile: Profile) -> str:
    """Its name and its changes. A name of the user's promises nothing, so it gets all its limits."""
    usual = _namesake(profile)

    def limit(key: str) -> str:
        instead = f" (not {shown_limit(key, limit_value(usual, key))})" if usual else ""
        return f"{key} {shown_limit(key, limit_value(profile, key))}{instead}"

    changes = [limit(key) for key in (changed_limits(profile) if usual else LIMITS)]
    changes += _changed_traits(profile, usual) if usual else ()
    return f"{profile.name} with {', '.join(changes)}" if changes else profile.name


def profiles_in(subjects: Iterable[Subject]) -> dict[str, list[str]]:
    """Each profile that was used, in words, with the runs that used it. One run can hold several."""
    found: dict[str, dict[str, None]] = {}
    for subject in subjects:
        measured = (trial.measurement.profile for trial in subject.trials if trial.measurement)
        for profile in filter(None, dict.fromkeys((subject.run.config.profile, *measured))):
            found.setdefault(describe_changes(profile), {})[subject.run_name] = None
    return {words: list(runs) for words, runs in found.items()}


def _changed_traits(profile: Profile, usual: Profile) -> Iterator[str]:
    own, theirs = trait_lines(profile), trait_lines(usual)
    for key in own | theirs:
        if (value := own.get(key)) != theirs.get(key):
            yield f"{key} {value}" if value and len(value) <= _LONGEST_VALUE else f"other {key}"


def _namesake(profile: Profile) -> Profile | None:
    return _built_in().get(profile.name.partition(":")[0])  # a sweep adds `:KEY=VALUE`


@cache
def _built_in() -> dict[str, Profile]:
    return {name: load_profile(name) for name in profile_folders()}
