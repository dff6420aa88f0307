"""The parts of the host that confined code may read: programs, libraries and this Python."""

import os
import site
import sys

_SYSTEM = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share", "include")
_SETTINGS = ("ld.so.cache", "alternatives", "fonts", "mime.types", "protocols", "services", "os-release")
DEVICES = tuple(f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom"))


def readable_paths() -> list[str]:
    """Never a whole prefix, since people keep projects in /usr/src and beside a virtual environment."""
    prefixes = {"/", "/usr", "/usr/local", sys.base_prefix, sys.prefix}
    paths = {os.path.join(prefix, name) for prefix in prefixes for name in (*_SYSTEM, "pyvenv.cfg")}
    paths |= {f"/etc/{name}" for name in _SETTINGS} | {"/var/cache/fontconfig", "/nix/store"}
    paths |= {*site.getsitepackages(), site.getusersitepackages()} & set(sys.path)
    present = {path for path in paths if os.path.exists(path)}
    present |= {os.path.realpath(path) for path in present} | {os.path.realpath(sys.executable)}
    found: list[str] = []
    for path in sorted(present):
        if not any(path.startswith(f"{outer}/") for outer in found):
            found.append(path)
    return found
