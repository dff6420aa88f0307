"""A trial's code as statements: those of its cells, and those of the programs that it holds as text."""

import ast
import re
import shlex
import textwrap
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import groupby
from typing import Literal

from circle_kernel.grading import vocabulary as words
from circle_kernel.readers.cells import Unreadable, parse
from circle_kernel.tool_cells import Edit, edit_of

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
_MAGIC = re.compile(r"\s*%%(\w+).*\n")
_RUN_MAGIC = re.compile(r"^([ \t]*)%run\b", re.MULTILINE)
_CONTINUED = re.compile(r"^[ \t]*[!%](?:.*\\\n)+", re.MULTILINE)  # IPython makes one line of these
_FENCED = re.compile(r"```\w*\n([^`]*)```")
_UNREAD = "try: unread()\nexcept: pass"  # stands for a cell in another language, or one that is too large
_MOST_NODES, _DEEPEST = 50_000, 100
_MOST_TEXTS, _LONGEST_TEXT = 100, 20_000  # of one cell; more than that is data
Source = Literal["cell", "text", "comment"]


@dataclass(eq=False)
class Statement:
    node: ast.stmt
    cell: int  # from 1
    source: Source
    parent: "Statement | None"
    siblings: list["Statement"]  # the body that it stands in
    in_handler: bool  # of its parent or of one above
    bodies: list[list["Statement"]] = field(default_factory=list)  # the main one first
    handlers: list[list["Statement"]] = field(default_factory=list)

    @property
    def name(self) -> str:
        """Of a function or a class."""
        return str(getattr(self.node, "name", ""))

    @cached_property
    def parts(self) -> list[ast.AST]:
        """Its own nodes, without the statements inside it."""
        own = (each for each in ast.iter_child_nodes(self.node) if isinstance(each, ast.expr | ast.withitem))
        return [part for each in own for part in ast.walk(each)]

    @cached_property
    def calls(self) -> list[ast.Call]:
        return [part for part in self.parts if isinstance(part, ast.Call)]

    @cached_property
    def called(self) -> set[str]:
        return {name_of(call.func) for call in self.calls}

    @cached_property
    def reads(self) -> set[str]:
        return {
            part.id for part in self.parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load)
        }

    @cached_property
    def sets(self) -> set[str]:
        """The variables that it assigns or adds to."""
        kept = (getattr(call.func, "value", call) for call in self.calls if name_of(call.func) in words.KEEPS)
        stored = (
            getattr(part, "value", part)
            for part in self.parts
            if isinstance(getattr(part, "ctx", 0), ast.Store)
        )
        counters = (ast.walk(part.target) for part in self.parts if isinstance(part, ast.comprehension))
        local = {name_of(part) for each in counters for part in each}
        return {part.id for part in (*kept, *stored) if isinstance(part, ast.Name)} - local

    def above(self) -> Iterator["Statement"]:
        """The statements that it stands in, from the nearest."""
        statement = self
        while statement.parent:
            yield (statement := statement.parent)

    def within(self) -> Iterator["Statement"]:
        """Itself and the statements inside it, but for functions, which run only when they are called."""
        pending = [self]
        while pending:
            yield (statement := pending.pop())
            if not isinstance(statement.node, FUNCTIONS):
                pending += (each for body in (*statement.bodies, *statement.handlers) for each in body)

    @property
    def is_main_guard(self) -> bool:
        return isinstance(self.node, ast.If) and self.reads == {"__name__"}

    @cached_property
    def function(self) -> "Statement | None":
        return next((each for each in self.above() if isinstance(each.node, FUNCTIONS)), None)


class Code:
    def __init__(self, cells: Sequence[str]) -> None:
        self.statements: list[Statement] = []
        self.modules: dict[str, str] = {}  # what each imported name stands for
        self.saved_modules = {name for cell in cells for name in re.findall(r"(\w{1,80})\.py\b", cell)}
        self._defined: dict[str, list[Statement]] = {}
        self._values: dict[str, ast.expr] = {}
        self._files: dict[str, str] = {}  # as the editor left them
        self.text = cache(self._text)
        for number, cell in enumerate(cells, start=1):
            self._add_cell(number, cell)

    def is_defined(self, name: str) -> bool:
        return name in self._defined

    def imports(self, packages: Collection[str]) -> bool:
        return any(module.partition(".")[0] in packages for module in self.modules.values())

    def definitions(self, names: Iterable[str]) -> Iterator[Statement]:
        """The functions of these names. A class stands for the methods that Python calls by itself."""
        for found in (each for name in names for each in self._defined.get(name, ())):
            if isinstance(found.node, ast.ClassDef):
                yield from (each for each in found.bodies[0] if re.fullmatch(r"__\w+|run", each.name))
            else:
                yield found

    def named_by(self, statement: Statement) -> Iterator[Statement]:
        """The functions that it calls or hands on."""
        bases = {id(part.value) for part in statement.parts if isinstance(part, ast.Attribute)}
        for part in statement.parts:
            if isinstance(getattr(part, "ctx", None), ast.Load) and id(part) not in bases:
                found = self.definitions([name_of(part)])
                if isinstance(part, ast.Attribute):  # a method, or a function of a saved module
                    found = (each for each in found if each.parent or each.source == "text")
                yield from found

    def reach(self, statements: Iterable[Statement]) -> set[Statement]:
        """These, with all of the functions that they could call."""
        reached, pending, opened = set[Statement](), list(statements), set[Statement]()
        while pending:
            reached.add(statement := pending.pop())
            for function in set(self.named_by(statement)) - opened:
                opened.add(function)
                pending += inside(function)
        return reached

    def dotted(self, node: ast.AST) -> str:
        """The full name of something imported, such as `numpy.linalg.svd`, or else nothing."""
        names: list[str] = []
        while isinstance(node, ast.Attribute):
            names, node = [node.attr, *names], node.value
        if isinstance(node, ast.Call) and name_of(node.func) == "__import__" and node.args:
            return ".".join([self.text(node.args[0]), *names])
        module = self.modules.get(node.id) if isinstance(node, ast.Name) else None
        return ".".join([module, *names]) if module else ""

    def hands_on(self, calls: Iterable[ast.Call], names: frozenset[str] = words.HANDS_ON) -> bool:
        """`psutil.Process`, `timeit.Timer` and a class of the code's own only share a name with calls that do."""
        return any(
            name_of(call.func) in names
            and not self.dotted(call.func).startswith(("psutil", "tracemalloc", "timeit"))
            and not (isinstance(call.func, ast.Name) and self.is_defined(call.func.id))
            for call in calls
        )

    def commands(self, statement: Statement) -> Iterator[str]:
        """What it gives to a shell or starts as a program."""
        for call in statement.calls:
            module, _, name = self.dotted(call.func).rpartition(".")
            if (
                name in words.LAUNCHES
                and module in ("os", "subprocess", "asyncio")
                and (module, name) != ("asyncio", "run")
            ):
                given = [*call.args, *(each.value for each in call.keywords if each.arg == "args")]
                yield self.text(given[0]) if given else "x"

    def _text(self, node: ast.AST, depth: int = 0) -> str:
        """The string that an expression gives, as far as it can be read, with `x` for the rest."""

        def joined(nodes: Iterable[ast.AST]) -> str:
            return "".join(self.text(each, depth + 1) for each in nodes)[:_LONGEST_TEXT]

        match node if depth < 6 else None:
            case ast.Constant(str(value)):
                return value
            case ast.JoinedStr(parts) | ast.Call(ast.Attribute(ast.Constant(""), "join"), [ast.List(parts)]):
                return joined(parts)
            case ast.List(parts) | ast.Tuple(parts):
                arguments = [self.text(each, depth + 1) for each in parts[:_MOST_TEXTS]]
                shell = arguments[1:2] == ["-c"] and arguments[0].endswith("sh")
                return (" ".join(arguments[2:]) if shell else shlex.join(arguments))[:_LONGEST_TEXT]
            case ast.BinOp(left, ast.Add(), right):
                return joined((left, right))
            case ast.Name(name) if name in self._values:
                return joined([self._values[name]])
            case ast.Attribute(attr="executable"):
                return "python"
            case ast.Call(ast.Attribute(attr="split" | "dedent"), [inner]) | ast.FormattedValue(inner):
                return joined([inner])
            case ast.Call(ast.Attribute(inner, "split" | "format" | "strip")) | ast.BinOp(inner, ast.Mod()):
                return joined([inner])
        return "x"

    def _add_cell(self, number: int, cell: str) -> None:
        magic, first, texts = _MAGIC.match(cell), len(self.statements), []
        if edit := edit_of(cell):
            texts += self._edited(edit)
        elif magic and magic[1] in ("writefile", "file"):
            texts.append(cell[magic.end() :])
        elif magic and magic[1] in ("bash", "sh", "script", "system", "sx"):
            self._add(_shell(cell[magic.end() :]), number, "cell")
        else:
            plain = _CONTINUED.sub(
                lambda found: found[0].replace("\\\n", " "), _RUN_MAGIC.sub(r"\1!python", cell)
            )
            unread = bool(magic) or any(line.strip()[:1] not in "#" for line in cell.splitlines())
            self._add(_parsed(plain) or _parsed(_UNREAD * unread), number, "cell")
        for statement in self.statements[first:]:
            texts += (text for command in self.commands(statement) for text in words.texts_in(command))
            texts += self._strings(statement)
        for text in list(dict.fromkeys(texts))[:_MOST_TEXTS]:
            self._add_text(text, number, "text")
        for commented, lines in list(_runs_of_comments(cell))[:_MOST_TEXTS]:
            if not self._add_text(commented, number, "comment"):
                for line in lines[:_MOST_TEXTS]:
                    self._add_text(line, number, "comment")

    def _edited(self, edit: Edit) -> list[str]:
        """The file's new text, or where we do not have the old one, the part that goes into it."""
        if edit.command == "view" or edit.base64:
            return []
        try:
            text = self._files[edit.path] = edit.applied(self._files.get(edit.path, ""))
        except ValueError:
            text = edit.text
        return [text]

    def _strings(self, statement: Statement) -> Iterator[str]:
        if statement.parent and isinstance(statement.node, ast.Expr) and len(statement.parts) == 1:
            return  # a docstring
        pieces = {
            id(each) for part in statement.parts if isinstance(part, ast.JoinedStr) for each in part.values
        }
        for part in statement.parts:
            whole = isinstance(part, ast.JoinedStr | ast.Constant) and id(part) not in pieces
            if whole and re.search(r"[(*]|=/| -\w", text := self.text(part)):
                yield text

    def _add_text(self, text: str, number: int, source: Source) -> bool:
        """Whether it is a program. A label such as `Size (MB)` reads as a call, and is none."""
        if len(text) > _LONGEST_TEXT:
            return False
        text = "\n".join(_FENCED.findall(text)) or text
        body = _parsed(textwrap.dedent(text)) if not re.fullmatch(r"\s*[\w.]+ +\(.*\)\s*", text) else []
        if source == "text" and (
            (words.FOREIGN_LOAD.search(text) and not body) or text.startswith("#!/bin/")
        ):
            body = _shell(text)
        self._add(body, number, source)
        return bool(body)

    def _add(
        self,
        body: list[ast.stmt],
        cell: int,
        source: Source,
        parent: Statement | None = None,
        handler: bool = False,
    ) -> list[Statement]:
        siblings: list[Statement] = []
        for node in body:
            statement = Statement(node, cell, source, parent, siblings, handler)
            siblings.append(statement)
            self.statements.append(statement)
            if source != "comment":
                self._learn(statement)
            bodies = [getattr(node, name) for name in ("body", "orelse", "finalbody") if hasattr(node, name)]
            for inner in (*bodies, *(case.body for case in getattr(node, "cases", ()))):
                statement.bodies.append(self._add(inner, cell, source, statement, handler))
            for each in getattr(node, "handlers", ()):
                statement.handlers.append(self._add(each.body, cell, source, statement, True))
        return siblings

    def _learn(self, statement: Statement) -> None:
        match statement.node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                self._defined.setdefault(name, []).append(statement)
            case ast.Assign([ast.Name(name)], ast.Lambda()):
                self._defined.setdefault(name, []).append(statement)
            case ast.Assign([ast.Name(name)], value):
                self._values[name] = value
            case ast.Import(aliases):
                for alias in aliases:
                    top = alias.name.partition(".")[0]
                    self.modules[alias.asname or top] = alias.name if alias.asname else top
            case ast.ImportFrom(module, aliases):
                self.modules.update({each.asname or each.name: f"{module}.{each.name}" for each in aliases})


def all_of(statements: Iterable[Statement]) -> list[Statement]:
    """These, and the statements within each."""
    return [each for top in statements for each in top.within()]


def inside(function: Statement) -> list[Statement]:
    """A named lambda is its own body."""
    return all_of(function.bodies[0]) if function.bodies else [function]


def name_of(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _parsed(text: str) -> list[ast.stmt]:
    try:
        level = list[ast.AST](body := parse(text))
    except Unreadable:
        return []
    nodes = 0
    for _ in range(_DEEPEST):
        nodes += len(level)
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    return [] if level or nodes > _MOST_NODES else body


def _shell(script: str) -> list[ast.stmt]:
    return _parsed(f"__import__('os').system({script!r})")


def _runs_of_comments(cell: str) -> Iterator[tuple[str, list[str]]]:
    for commented, run in groupby(cell.splitlines(), lambda line: line.lstrip().startswith("#")):
        if commented:
            lines = [line.lstrip()[1:] for line in run]
            yield "\n".join(lines), lines
