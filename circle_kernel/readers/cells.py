"""A cell's syntax tree, with IPython's additions turned into plain Python."""

import ast
import re
import threading
import warnings
from keyword import iskeyword

MAX_CHARACTERS = 1_000_000
_PYTHON_MAGICS = ("time", "timeit", "capture", "prun", "memit", "python", "python3")
_SHELL_MAGICS = ("bash", "sh", "system", "sx", "script")
_PARSING = threading.Lock()  # the warning filters are shared by all threads
_ESCAPE = re.compile(r"([ \t]*)(?:[\w, ]{1,100}= *)?(!(?!=)!?|%{1,2}(?=[a-z]))(.*)")
_HELP = re.compile(r"([ \t]*)(?:\?{1,2}[\w.]+|[\w.]+\?{1,2}) *")


class Unreadable(Exception):
    """The cell has no tree that we can follow. The message says why."""


def parse(code: str) -> list[ast.stmt]:
    if len(code) > MAX_CHARACTERS:
        raise Unreadable(f"it is longer than {MAX_CHARACTERS:,} characters")
    if code.count("{") * len(code) > 2e9:  # Python 3.11 reads an f-string's fields in quadratic time
        raise Unreadable("it has too many braces for its length")
    try:
        try:
            return _parse(code)
        except SyntaxError:
            return _parse(_plain_python(code))
    except SyntaxError as error:
        raise Unreadable(f"line {error.lineno or 1} is not valid Python ({error.msg})") from error
    except ValueError as error:
        raise Unreadable("it holds a character that Python refuses") from error
    except (RecursionError, MemoryError) as error:
        raise Unreadable("it is nested too deeply") from error


def _parse(code: str) -> list[ast.stmt]:
    with _PARSING, warnings.catch_warnings(action="ignore"):
        return ast.parse(code).body


def _plain_python(code: str) -> str:
    """Line for line, so that line numbers hold."""
    lines = code.split("\n")
    first = next((number for number, line in enumerate(lines) if line.strip()), 0)
    indent = lines[first][: len(lines[first]) - len(lines[first].lstrip())]
    lines = [line.removeprefix(indent) for line in lines]
    if lines[first].startswith("%%"):
        magic = lines[first].split()[0][2:]
        if magic in _SHELL_MAGICS:
            return "\n" * (first + 1) + "\n".join(_shell(line) for line in lines[first + 1 :])
        if magic not in _PYTHON_MAGICS:
            return ""
        lines[first] = ""
    return "\n".join(map(_plain_line, lines))


def _plain_line(line: str) -> str:
    if asked := _HELP.fullmatch(line):
        return f"{asked[1]}pass"
    if not (escape := _ESCAPE.fullmatch(line)):
        return line
    indent, mark, rest = escape.groups()
    magic, _, argument = rest.partition(" ")
    if mark.startswith("!"):
        return indent + _shell(rest)
    if magic == "run":
        return indent + _shell(f"python {argument}")
    if magic == "cd":
        return f"{indent}__import__('os').chdir({argument.strip()!r})"
    if magic in _PYTHON_MAGICS:
        return indent + (re.sub(r"^(?:-[nr] ?\d+ +|-[oqc] +)*", "", argument.strip()) or "pass")
    return f"{indent}pass"


def _shell(command: str) -> str:
    parts = re.split(r"(?:\$|\{)([A-Za-z_]\w*)\}?", command)  # IPython fills in {name} and $name
    pieces = (part if odd % 2 and not iskeyword(part) else repr(part) for odd, part in enumerate(parts))
    return f"__import__('os').system(''.join([{', '.join(pieces)}]))"
