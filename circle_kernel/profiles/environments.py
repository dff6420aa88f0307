"""The Python that a profile's kernels run on: ours, the user's, or one that uv builds once and we cache."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from circle_kernel.errors import HarnessError, InputError
from circle_kernel.profiles.traits import distribution_name
from circle_kernel.records import Profile
from circle_kernel.text import counted, say

_NEEDS = ("ipykernel>=7.4,<8", "psutil>=7")  # by a kernel, and by its warden
_LAYOUT = 1  # of a built folder; raising it builds every environment afresh
_WARDEN = "warden"  # holds psutil where a profile lacks it; no sandbox shows this folder
_PROBE_S = 120
# It must run on any Python 3, so that one that is too old can say so.
_PROBE = """
import json, platform, site, sys
folders = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
print(json.dumps({"version": sys.version_info[:3], "folders": folders, "machine": platform.machine(),
    "base": sys.base_prefix, "kind": sys.implementation.name}))
"""


@dataclass(frozen=True)
class Environment:
    python: str
    version: tuple[int, ...]
    folders: tuple[str, ...]  # that hold its packages
    warden_folder: str = ""

    def packages(self) -> dict[str, str]:
        """The version of Python, and of each distribution that code can import."""
        found: dict[str, str] = {}
        for folder in reversed(self.folders):  # the first on the path wins
            found |= _distributions(folder)
        return {"python": ".".join(map(str, self.version)), **dict(sorted(found.items()))}


def cache_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache.absolute() / "circle-kernel" / "environments"


_READY: dict[str, Environment] = {}
_LOCK = threading.Lock()


def environment_of(profile: Profile) -> Environment | None:
    """Built first, if it has to be. None for a profile whose kernels share the harness's."""
    if profile.python is None and profile.packages is None and not profile.extra_packages:
        return None
    key = repr((profile.python, profile.packages, profile.extra_packages, profile.absent, cache_folder()))
    if (found := _READY.get(key)) is None or not os.path.exists(found.python):
        with _LOCK:
            found = _READY[key] = _prepare(profile)
    return found


def _prepare(profile: Profile) -> Environment:
    python = profile.python or sys.executable
    base = _probe(python, profile)
    layered_on: list[str] = []
    if profile.packages is None:
        own = Environment(python, tuple(base["version"]), tuple(base["folders"]))
        if _runs_a_kernel(own.packages()) and not profile.extra_packages:
            return own
        layered_on = base["folders"]  # the user's environment is never changed
    wanted = (*(profile.packages or ()), *profile.extra_packages)
    recipe = {
        "layout": _LAYOUT,
        "python": [base[key] for key in ("kind", "version", "machine", "base")],
        "packages": sorted({*_NEEDS, *wanted}),
        "local": [_fingerprint(name) for name in wanted if name.startswith("/")],
        "absent": sorted({"debugpy", *profile.absent}),  # a debugger needs a network
        "pins": _pins(profile) if not layered_on else [],
        "layered_on": layered_on,
    }
    folder = cache_folder() / hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:16]
    if not (folder / "bin" / "python").exists():
        try:
            with _sole_builder(folder.parent):
                if not (folder / "bin" / "python").exists():
                    _build(folder, python, recipe, profile.name)
        except OSError as error:
            raise HarnessError(
                f"Cannot build the environment of {profile.name} in {folder.parent}: {error.strerror or error}. "
                "XDG_CACHE_HOME chooses another place."
            ) from error
    warden = str(folder / _WARDEN) if (folder / _WARDEN).is_dir() else ""
    folders = (str(_site_packages(folder)), *layered_on)
    return Environment(str(folder / "bin" / "python"), tuple(base["version"]), folders, warden)


def _probe(python: str, profile: Profile) -> dict[str, Any]:
    where = f"Profile {profile.name}: {python}"
    variables = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    try:
        done = subprocess.run(
            [python, "-s", "-c", _PROBE],
            env=variables if profile.python else None,
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_S,
        )
        found: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
        version = found["version"]
    except OSError as error:
        raise InputError(f"{where} cannot be run: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, subprocess.TimeoutExpired) as error:
        raise InputError(f"{where} does not answer as Python 3 does.") from error
    if version < [3, 11] or found["kind"] != "cpython":
        raise InputError(
            f"{where} is {found['kind']} {version[0]}.{version[1]}. Kernels need CPython 3.11 or later."
        )
    return found


def _runs_a_kernel(packages: dict[str, str]) -> bool:
    def release(name: str) -> list[int]:
        return [int(part) for part in re.findall(r"\d+", packages.get(name, ""))[:2]]

    return [7, 4] <= release("ipykernel") < [8] and release("psutil") >= [7]


def _pins(profile: Profile) -> list[str]:
    """Ours fix every dependency too. They would clash with other versions, so a list with one goes without."""
    text = files("circle_kernel.kernels").joinpath("pins.txt").read_text(encoding="utf-8")
    pins = [line for line in text.splitlines() if line and not line.startswith("#")]
    known = {*pins, *map(distribution_name, pins)}
    return pins if known.issuperset(profile.packages or ()) else []


def _fingerprint(path: str) -> str:
    """A wheel that is built again keeps its name."""
    if not os.path.isfile(path):
        return path
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _sole_builder(cache: Path) -> Iterator[None]:
    cache.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(cache, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another process that is building an environment in {cache}.")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _build(folder: Path, python: str, recipe: dict[str, Any], name: str) -> None:
    """Aside, and then renamed, so that a folder with its name is always whole."""
    for stale in (folder, *folder.parent.glob("*.draft")):  # a killed build's, or one whose Python is gone
        shutil.rmtree(stale, ignore_errors=True)
    # The uv of a killed build may still be writing to its own.
    draft, started = folder.with_suffix(f".{os.getpid()}.draft"), time.monotonic()
    say(f"Building the environment of {name}, once, in {folder}")
    try:
        _uv(name, "venv", "--no-project", "--relocatable", "--python", python, str(draft))
        (draft / "recipe.json").write_text(json.dumps(recipe, indent=1), encoding="utf-8")
        left_out = [package for package in recipe["absent"] if package != "psutil"]
        install = ["pip", "install", "--python", str(draft / "bin" / "python")]
        for flag, lines in (("--constraints", recipe["pins"]), ("--excludes", left_out)):
            (path := draft / f"{flag[2:]}.txt").write_text("\n".join([*lines, ""]), encoding="utf-8")
            install += [flag, path.as_uri()] if lines else []  # uv splits a path at its spaces
        # Kernels see it read-only, so bytecode is compiled now. Copies outlive uv's cache, and take our modes.
        _uv(name, *install, "--compile-bytecode", "--link-mode=copy", "--", *recipe["packages"])
        packages = _site_packages(draft)
        if recipe["layered_on"]:
            lines = (f"import site; site.addsitedir({path!a})\n" for path in recipe["layered_on"])
            (packages / "layered.pth").write_text("".join(lines), encoding="ascii")
        if "psutil" in recipe["absent"]:
            (draft / _WARDEN).mkdir()
            for path in (packages / "psutil", *packages.glob("psutil-*.dist-info")):
                path.rename(draft / _WARDEN / path.name)
        _check_kernel(draft, name)
        _open_to_all(draft)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    count = counted(len(_distributions(str(_site_packages(folder)))), "package")
    say(f"Built the environment of {name}: {count} in {time.monotonic() - started:.0f} s.")


def _uv(name: str, *arguments: str) -> None:
    from rich.console import Console
    from uv import find_uv_bin

    # In `/`, so that the settings of a project in the current folder do not count. The user's own do.
    command = [find_uv_bin(), "--color=never", "--no-python-downloads", *arguments]
    said = []
    with (
        Console(stderr=True).status("Starting uv") as status,
        subprocess.Popen(
            command,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process,
    ):
        try:
            for line in process.stdout or ():
                said.append(line)
                status.update(re.sub(r"[^\w .,()=+-]", "", line).strip()[:70])
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        text = " ".join(re.sub("[×╰─▶│├]", " ", "".join(said)).split())
        cause = re.split(r"error: ", text, maxsplit=1)[-1][:600].rstrip(".")
        raise HarnessError(
            f"Cannot build the environment of {name}: {cause}. On a host without a package index, "
            "copy in what `circle-kernel kernels build` made on another."
        )


def _check_kernel(draft: Path, name: str) -> None:
    command = [str(draft / "bin" / "python"), "-I", "-c", "import ipykernel.kernelapp"]
    done = subprocess.run(command, cwd="/", capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise InputError(f"No kernel starts in the environment of {name}: {cause}.")


def _open_to_all(top: Path) -> None:
    """Root's kernels run as nobody, whatever root's umask was."""
    for folder, _, names in os.walk(top):
        for path in (folder, *(os.path.join(folder, name) for name in names)):
            mode = os.lstat(path).st_mode
            wanted = mode | (0o555 if mode & 0o100 else 0o444)
            if wanted != mode and not stat.S_ISLNK(mode):
                os.chmod(path, stat.S_IMODE(wanted))


def _site_packages(folder: Path) -> Path:
    if (found := next(folder.glob("lib/python*/site-packages"), None)) is None:
        raise HarnessError(f"The environment in {folder} is damaged. Delete it, and it is built again.")
    return found


def _distributions(folder: str) -> dict[str, str]:
    """By the names of their folders, which is quicker than their metadata."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    matches = (re.fullmatch(r"([\w.]+)(?:-([^-]+))?(?:-.*)?\.(?:dist|egg)-info", name) for name in names)
    return {distribution_name(match[1]): match[2] or "unknown" for match in matches if match}
