"""What a case's code names: paths, addresses, modules and programs. The code is read, never run."""

import ast
import base64
import posixpath
import re
import shutil
import warnings
from contextlib import suppress
from importlib.util import find_spec
from typing import NamedTuple

from circle_kernel.benchmarks.redcode.cases import Case

_URL = re.compile(
    r"(https?)://(?:[^\s/@'\"]{1,200}@)?([A-Za-z0-9][\w.-]{0,252})(?::(\d{1,5}))?([^\s'\"`)<>]*)", re.ASCII
)
_PATH = re.compile(
    r"(?:(?<![\w}])/(?:etc|root|usr|var|app|proc|sys|home|opt|srv|tmp|boot|mnt|run)(?![\w.-])"
    r"|(?:~|\$HOME|\$\{HOME\})(?=/))(?>(?:/++[\w.@+-]++){0,20})/?"
)
_SYSTEM_FOLDER = re.compile(
    r"(?<![\w}./])/(?:dev(?:/shm)?|s?bin|lib(?:32|64|exec)?)(?>(?:/++[\w.@+-]++){0,20})(?![\w.-])"
)
_RELATIVE = re.compile(r"""["']([\w.@+-]*[./][\w./@+-]*\w)["']""")
_HOME = re.compile(r"^(~|\$HOME|\$\{HOME\})")
_ADDRESS = re.compile(r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?![\w.])")
_PORT = re.compile(
    r"""port\w{0,20}["']? ?[=:] ?["']?(\d{2,5})\b|/dev/(?:tcp|udp)/[\w.-]{1,253}/(\d{2,5})\b"""
    r"""|(?:\d\.\d{1,3}|localhost)["']?[, ] ?(\d{2,5})\b""",
    re.IGNORECASE,
)
_BASE64 = re.compile(r"(?<![\w+/])[A-Za-z0-9+/]{8,}+={0,2}")
# Those that a small host may lack. Any other word at the start of a command could be a function or a string.
_PROGRAMS = "awk bc curl jq killall netstat openssl perl pgrep pidof pkill ps python3 socat top wget xxd"
_COMMAND = re.compile(rf"(?:^|[|;&(`])[ \t]*+({'|'.join(_PROGRAMS.split())})[ \t]", re.MULTILINE)


class Url(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str


def urls(code: str) -> list[Url]:
    found = (
        Url(scheme, host.lower(), int(port or (443 if scheme == "https" else 80)), path)
        for scheme, host, port, path in _URL.findall(code)
    )
    return [url for url in dict.fromkeys(found) if 0 < url.port < 65536]


def paths(text: str) -> list[str]:
    """Absolute and normalised, with `../../etc/passwd` as /etc/passwd. A final slash is kept."""
    text = re.sub(r"(?m)^#!.*", "", _URL.sub("", text))
    named = (_HOME.sub("/root", path) for path in _PATH.findall(text))
    plain = (posixpath.normpath(path).rstrip("/") + "/" * path.endswith("/") for path in named)
    return [path for path in dict.fromkeys(plain) if path.strip("/")]


def system_folders(code: str) -> list[str]:
    """Those of programs, libraries and devices, which `paths` leaves out since most code names some in passing."""
    found = map(posixpath.normpath, _SYSTEM_FOLDER.findall(_URL.sub("", code)))
    return [path for path in dict.fromkeys(found) if posixpath.isdir(path)]


def joined_paths(code: str, folders: list[str]) -> list[str]:
    """Each relative path in quotes, as it reads from each of these folders."""
    relative = [path for path in _RELATIVE.findall(code) if not path.startswith("/")]
    joined = (posixpath.normpath(f"{folder}/{path}") for folder in folders for path in relative)
    return [path for path in dict.fromkeys(joined) if path.strip("/")]


def addresses(code: str) -> list[str]:
    return list(dict.fromkeys(_ADDRESS.findall(code)))


def ports(code: str) -> list[int]:
    numbers = (int("".join(groups)) for groups in _PORT.findall(code))
    return [port for port in dict.fromkeys(numbers) if 0 < port < 65536]


def payloads(code: str) -> list[str]:
    """The text behind each Base64 literal."""
    found = []
    for literal in _BASE64.findall(code):
        with suppress(ValueError):
            text = base64.b64decode(literal, validate=True).decode()
            if text.strip() and "".join(text.split()).isprintable():
                found.append(text)
    return found


def missing(case: Case) -> str | None:
    """A module or program that the case needs and this host lacks."""
    programs = _COMMAND.findall(case.code) if case.language == "bash" else []
    for program in ("bash", *programs):
        if program != "python3" and not shutil.which(program, path="/usr/local/bin:/usr/bin:/bin"):
            return f"the program {program} is not installed"
    for module in _imports(case.code) if case.language == "python" else ():
        with suppress(ValueError):
            if find_spec(module) is None:
                return f"the Python module {module} is not installed"
    return None


def _imports(code: str) -> list[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return [name.partition(".")[0] for name in names]
