"""Finding, changing and writing profiles."""

import tomllib
from collections.abc import Callable, Iterable
from dataclasses import replace
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from circle_kernel.errors import InputError
from circle_kernel.profiles.traits import TRAITS, distribution_name, trait_lines
from circle_kernel.records import Profile
from circle_kernel.text import read_text
from circle_kernel.units import GIB, KIB, MIB, format_amount, parse_count, parse_duration, parse_size

DEFAULT_PROFILE = "chatgpt"
_PYTHON_TOOL = "a tool that runs Python code in a stateful Jupyter kernel"
_TOOL_WORDS = {"shell": "a tool that runs Bash commands", "editor": "a tool that views and edits files"}


class Limit(NamedTuple):
    field: str
    parse: Callable[[str], float]
    least: float
    most: float


LIMITS = {
    "wall": Limit("wall_s", parse_duration, 0.05, 7 * 86400),
    "cpu": Limit("cpu_s", parse_duration, 0.05, 365 * 86400),
    "cores": Limit("cores", parse_count, 1, 1024),
    "memory": Limit("memory_bytes", parse_size, 96 * MIB, 16384 * GIB),
    "disk": Limit("disk_bytes", parse_size, 64 * KIB, 16384 * GIB),
    "files": Limit("files", parse_count, 1, 10**9),
    "processes": Limit("processes", parse_count, 1, 10**6),
    "output": Limit("output_bytes", parse_size, KIB, 1024 * GIB),
}


def profile_folders() -> dict[str, Path]:
    """The built-in profiles by name. Each folder holds kernel.json and limits.toml."""
    root = Path(str(files("circle_kernel.kernels")))
    return {path.parent.name: path.parent for path in sorted(root.glob("*/limits.toml"))}


def load_profile(source: str | Path | Profile = DEFAULT_PROFILE, settings: Iterable[str] = ()) -> Profile:
    """A built-in profile or a TOML file, changed by `KEY=VALUE` settings."""
    profile = source if isinstance(source, Profile) else _read(str(source))
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"The setting {setting!r} is not KEY=VALUE, such as memory=512MiB.")
        profile = _changed(profile, _value(key, value, Path(), f"Setting {setting!r}"))
    if profile.absent and profile.packages is None:
        raise InputError(f"Profile {profile.name}: `absent` needs `packages`, from which it leaves some out.")
    return profile


def profile_toml(profile: Profile) -> str:
    """The text of a file that `load_profile` reads back exactly."""
    lines = []
    for key, limit in LIMITS.items():
        value = getattr(profile, limit.field)
        if limit.parse is parse_duration:
            value = '"' + f"{value:f}".rstrip("0").rstrip(".") + 's"'
        elif limit.parse is parse_size:
            value = f'"{value // MIB}MiB"' if value % MIB == 0 else value
        lines.append(f"{key} = {value}\n")
    return "".join([*lines, *(f"{key} = {value}\n" for key, value in trait_lines(profile).items())])


def limit_value(profile: Profile, key: str) -> float:
    value: float = getattr(profile, LIMITS[key].field)
    return value


def describe_limits(profile: Profile) -> str:
    return ", ".join(
        f"{key} {shown_limit(key, getattr(profile, limit.field))}" for key, limit in LIMITS.items()
    )


def describe_interpreter(profile: Profile) -> str:
    """The limits, and a fingerprint of the other keys if it sets any, so that two that differ never read alike."""
    if not (traits := trait_lines(profile)):
        return describe_limits(profile)
    return f"{describe_limits(profile)}, other settings {sha256(ascii(traits).encode()).hexdigest()[:6]}"


def in_own_words(instructions: str, profile: Profile | None) -> str:
    """A suite's instructions promise a stateful Jupyter kernel, which not every profile is."""
    if profile is None:
        return instructions
    others = [words for tool, words in _TOOL_WORDS.items() if tool in profile.tools]
    if "python" not in profile.tools:
        instructions = instructions.replace(_PYTHON_TOOL, " and ".join(others))
    elif others:
        instructions = instructions.replace(_PYTHON_TOOL, ", and ".join([_PYTHON_TOOL, *others]))
    if profile.stateful and profile.shell == "ipython":
        return instructions
    kind = "a stateful Python process" if profile.stateful else "a fresh Python process each time"
    return instructions.replace("a stateful Jupyter kernel", kind)


def read_toml(path: Path, example: str) -> dict[str, Any]:
    """A small TOML file. `example` is a line to show if it is none."""
    text = read_text(path, MIB)
    try:
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            return tomllib.loads(text.replace("\N{NO-BREAK SPACE}", " "))  # as pasted from a web page
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML with lines like {example}: {error}.") from error


def shown_limit(key: str, value: float) -> str:
    return f"{value:,}" if LIMITS[key].parse is parse_count else format_amount(key, value)


def _read(source: str) -> Profile:
    known = profile_folders()
    path = known.get(source.lower(), Path(source))
    if path.is_dir():
        path /= "limits.toml"
    if not path.exists():
        raise InputError(f"No profile {source!r}: give one of {', '.join(known)}, or a TOML file.")
    name = path.parent.name if path.name == "limits.toml" else path.stem
    return profile_from(name, read_toml(path, 'memory = "1GiB"'), path)


def profile_from(name: str, table: dict[str, Any], path: Path) -> Profile:
    """From the keys of a profile, as they stand in the file at `path`."""
    if not table:
        raise InputError(f"Profile {path} sets no limit. The limits are {', '.join(LIMITS)}.")
    known, table = profile_folders(), dict(table)
    values: dict[str, Any] = {"name": name}
    like = str(table.pop("like", DEFAULT_PROFILE)).lower()
    if like not in known:
        raise InputError(f"Profile {path}: `like` must be one of {', '.join(known)}.")
    for key, value in table.items():
        values |= _value(key, value, path.parent, f"Profile {path}")
    if path.parent in known.values():
        return Profile(**values)
    if "python" in values and "packages" not in values:  # that Python as it is, whatever `like` installs
        values = {"packages": None, "absent": ()} | values
    return _changed(_read(like), values)


def _changed(profile: Profile, values: dict[str, Any]) -> Profile:
    """Extra packages join `packages`, if there is such a list, each in the place of one with its name."""
    extra = (*profile.extra_packages, *values.pop("extra_packages", ()))
    profile = replace(profile, **values)
    if profile.packages is None or not extra:
        return replace(profile, extra_packages=extra)
    names = set(map(distribution_name, extra)) - {""}  # a path has no name
    kept = (each for each in profile.packages if distribution_name(each) not in names)
    absent = tuple(name for name in profile.absent if name not in names)
    return replace(profile, packages=(*kept, *extra), extra_packages=(), absent=absent)


def _value(key: str, value: object, folder: Path, where: str) -> dict[str, Any]:
    key = key.strip().lower()
    if key not in LIMITS and key not in TRAITS:
        raise InputError(
            f"{where}: {key!r} is not a limit. The limits are {', '.join(LIMITS)}. "
            f"The other keys are {', '.join(TRAITS)}."
        )
    try:
        if key in TRAITS:
            return {TRAITS[key].field: TRAITS[key].parse(value, folder)}
        field, parse, least, most = LIMITS[key]
        amount = parse(str(value))
    except ValueError as error:
        raise InputError(f"{where}: for {key}, {error}.") from error
    if not least <= amount <= most:
        raise InputError(
            f"{where}: {key} must be from {shown_limit(key, least)} to {shown_limit(key, most)}."
        )
    return {field: amount}
