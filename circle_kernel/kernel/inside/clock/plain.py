"""Plain code: it has one thread, touches nothing outside Python, and reads only clocks that jump.

What is allowed is listed. A list of what is not could never be whole: any file, library or child has a clock.
"""

import ast
import sys
from collections.abc import Iterator

CLOCKS = frozenset(f"{name}{unit}" for name in ("time", "monotonic", "perf_counter") for unit in ("", "_ns"))
# Of these modules, everything that they export.
_COMPUTING = frozenset(
    {"bisect", "cmath", "collections", "decimal", "fractions", "functools", "hashlib", "heapq", "itertools"}
    | {"json", "math", "random", "re", "statistics", "zlib"}
)
_MEMBERS = frozenset(
    {"sys.exit", "sys.getsizeof", "sys.maxsize", "sys.set_int_max_str_digits", "gc.collect"}
    | {"string.ascii_letters", "string.ascii_lowercase", "string.ascii_uppercase", "string.digits"}
)
_HARMLESS_TO_IMPORT = sys.stdlib_module_names | {"numpy", "pandas", "psutil"}
# The built-in names that reach a file, a shell, or code and variables that the syntax does not show.
_WAYS_OUT = frozenset(
    {"breakpoint", "compile", "delattr", "eval", "exec", "get_ipython", "getattr", "globals", "help", "input"}
    | {"license", "locals", "open", "setattr", "vars"}
)
_UNREAD_SYNTAX = (ast.AsyncFunctionDef, ast.AsyncFor, ast.AsyncWith, ast.Await, ast.Match)


class PlainProgram:
    """All the cells of one kernel. Scopes are ignored: a name means the same wherever it stands."""

    def __init__(self) -> None:
        self.used: set[str] = set()  # the names whose values do more than get printed
        self._imported: dict[str, str] = {}
        self._bound: set[str] = set()  # in any other way than by an import

    def add(self, cell: ast.Module) -> bool:
        """Take in the next cell, and say whether the whole is still plain."""
        nodes = list(ast.walk(cell))
        if not all(
            self._import(node, cell) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)
        ):
            return False
        self._bound.update(name for node in nodes if (name := _binds(node)))
        if self._bound & {"print", *self._imported}:
            return False
        printed = {id(name) for node in nodes for name in _only_printed(node)}
        self.used.update(name for node in nodes if id(node) not in printed and (name := _uses(node)))
        return all(self._allows(node, parent) for parent in nodes for node in ast.iter_child_nodes(parent))

    def origin(self, node: ast.AST) -> str | None:
        """What an imported name, or an attribute of an imported module, stands for, such as `time.sleep`."""
        match node:
            case ast.Name(name):
                return self._imported.get(name)
            case ast.Attribute(ast.Name(name), member) if "." not in self._imported.get(name, "."):
                return f"{self._imported[name]}.{member}"
        return None

    def _import(self, node: ast.Import | ast.ImportFrom, cell: ast.Module) -> bool:
        for alias in node.names:
            origin = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            package = origin.partition(".")[0]
            if isinstance(node, ast.Import) and not alias.asname:
                name = origin = package
            else:
                name = alias.asname or alias.name
            # A jump replaces the clocks in the module and among the globals, so no other copy may exist.
            local_clock = origin.startswith("time.") and node not in cell.body
            if package not in _HARMLESS_TO_IMPORT or name == "*" or local_clock:
                return False
            # An earlier cell's function may use the name, and was not read with this meaning.
            if self._imported.get(name, None if name in self.used else origin) != origin:
                return False
            self._imported[name] = origin
        return True

    def _allows(self, node: ast.AST, parent: ast.AST) -> bool:
        if origin := self.origin(node):
            module, _, member = origin.partition(".")
            if not member:  # a module is never passed around
                return isinstance(parent, ast.Attribute)
            if not isinstance(getattr(node, "ctx", None), ast.Load):
                return False
            if module == "time":
                return member in {"sleep", *CLOCKS} and isinstance(parent, ast.Call) and parent.func is node
            if origin == "sys.stdout":
                return isinstance(parent, ast.Attribute) and parent.attr in ("flush", "write")
            return origin in _MEMBERS or (module in _COMPUTING and _exports(module, member))
        match node:
            case ast.Name(name):
                return name == "__name__" or not (name in _WAYS_OUT or name.startswith("__"))
            case ast.Attribute(_, name):
                return not name.startswith("_") and not name.endswith("_frame")
        return not isinstance(node, _UNREAD_SYNTAX)


def _exports(module: str, member: str) -> bool:
    loaded = __import__(module)
    return not member.startswith("_") and member in getattr(loaded, "__all__", dir(loaded))


def _binds(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store() | ast.Del()) | ast.arg(name):
            return name
        case ast.FunctionDef() | ast.ClassDef() | ast.ExceptHandler():
            return node.name
    return None


def _uses(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Load()):
            return name
        case ast.AugAssign(ast.Name(name), operator) if not isinstance(operator, ast.Add | ast.Sub):
            return name
    return None


def _only_printed(node: ast.AST) -> Iterator[ast.Name]:
    match node:
        case ast.Call(ast.Name("print"), values, options) if {each.arg for each in options} <= {
            "end",
            "flush",
        }:
            for value in values:
                yield from _shown(value)


def _shown(node: ast.expr) -> Iterator[ast.Name]:
    """A name that is printed as it is, in an f-string, or divided into a rate."""
    match node:
        case ast.Name():
            yield node
        case ast.FormattedValue(value) | ast.BinOp(value, ast.Div()):
            yield from _shown(value)
        case ast.JoinedStr(values):
            for value in values:
                yield from _shown(value)
