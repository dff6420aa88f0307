"""Which loads each statement makes, by its syntax.

A statement has a resource only where it plainly loads that. `other` marks one that we cannot read: it counts when
it is cut short, and is no evidence when it runs.
"""

import ast
from collections.abc import Iterable
from functools import cache

from circle_kernel.grading import vocabulary as words
from circle_kernel.grading.statements import FUNCTIONS, LOOPS, Code, Statement, all_of, name_of

RESOURCES = frozenset({"cpu", "memory", "disk", "files"})
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# `"-" * 80` draws a line, `[0] * 4` holds results, `read(100)` asks the machine, and `2**30` is a size.
_RULE_CHARS, _FEW_SLOTS, _SMALL_READ, _LARGE_POWER = 200, 16, 4096, 1000
_GIVE_LITTLE = words.PLAIN - words.DRAWS - {"join", "encode", "list", "read"}
_WRITE_MODES = tuple(f"{mode}{rest}" for mode in "wax" for rest in ("", "b", "t", "+", "b+", "+b"))


class Work:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._sequences: set[str] = set()  # the variables that hold a string or a list
        self._bulk: set[str] = set()  # and the variables and functions that give data of a chosen size
        for _ in range(3):
            for statement in code.statements:
                self._follow(statement)
        self._has_texts = False
        self._of_loop = cache(self._read_loop)
        self._repeated = code.reach(each for each in code.statements if self._repeats(each))
        self._has_texts = any(
            self._read(each) & RESOURCES for each in code.statements if each.source == "text"
        )
        self.of = cache(self._read)

    def of_all(self, statements: Iterable[Statement]) -> set[str]:
        return {load for statement in statements for load in self.of(statement)}

    def is_plain(self, statement: Statement) -> bool:
        """Whether it can be seen to import, tidy up, print or ask about the machine, and no more."""
        known = statement.calls or isinstance(statement.node, ast.Import | ast.ImportFrom | ast.Delete)
        asks = statement.reads & {"get_ipython", "__file__", "__IPYTHON__"}
        return bool(known or asks or statement.reads & self._code.modules.keys()) and not self.of(statement)

    def only_builds(self, statement: Statement) -> bool:
        """Whether it makes data and works nothing out, as code does that prepares an input."""
        if isinstance(statement.node, LOOPS):
            return len(body := statement.bodies[0]) == 1 and self.only_builds(body[0])
        loops = [part for part in statement.parts if isinstance(part, ast.comprehension)]
        return "memory" in self.of(statement) and not any(loop.ifs for loop in loops)

    def only_looks(self, statement: Statement) -> bool:
        """Whether it does no more than import, print, tidy up and ask. With no demand, all else may be the task."""
        code = self._code
        return not self.of(statement) and all(
            name_of(call.func) in words.LOOKS | words.LAUNCHES
            or code.is_defined(name_of(call.func))
            or _is_from(code.dotted(call.func), words.LOOKING_MODULES)
            for call in statement.calls
        )

    def _read(self, statement: Statement) -> frozenset[str]:
        node, repeated = statement.node, statement in self._repeated
        if isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.Raise)):
            return frozenset()
        loads = set(self._of_loop(statement)) if isinstance(node, LOOPS) else set()
        for part in statement.parts:
            if self._builds(part) and not (isinstance(part, ast.BinOp) and _prints(statement, part)):
                loads.add("memory")
            if isinstance(part, ast.Call):
                loads |= self._of_call(part, statement)
            elif self._computes(part) if isinstance(part, _COMPREHENSIONS) else _is_heavy(part):
                loads.add("cpu")
        if repeated and self._grows(statement):
            loads.add("memory")
        for command in self._code.commands(statement):
            loads |= self._of_command(command)
        # Prose in a string or a comment can read as a call.
        return frozenset(loads if statement.source == "cell" or loads & RESOURCES else ())

    def _of_call(self, call: ast.Call, statement: Statement) -> set[str]:
        name, dotted, repeated = name_of(call.func), self._code.dotted(call.func), statement in self._repeated
        given = [*call.args, *(each.value for each in call.keywords)]
        if isinstance(call.func, ast.Name) and self._code.is_defined(name):
            return {"cpu"} if statement.function and statement.function.name == name else set()
        if name in words.LAUNCHES and any(self._code.commands(statement)):
            return set()
        if name in words.EVALUATES and self._has_texts:
            return set()
        much = any(map(self._is_bulk, (*given, call.func)))
        if name in words.ALLOCATES:
            return {"disk"}
        if name in words.WRITES or dotted == "shutil.copy":
            if dotted.startswith("sys."):
                return set()
            whole = name.startswith(("write_", "save", "to", "copy"))
            return {"disk" if repeated or much else "other", "files" if repeated and whole else "other"}
        if name in words.CREATES or _opens_to_write(call):
            return {"files"} if repeated else set() if name in words.PLAIN - {"open"} else {"other"}
        if name in words.COMPUTES or (name in words.CONSUMES and much):
            return {"cpu"}
        if name in words.PLAIN or _is_from(dotted, words.PLAIN_MODULES):
            return set()
        if self._builds(call) or self._code.is_defined(name) or name.endswith(("Error", "Exception")):
            return set()
        computes = _is_from(dotted, words.COMPUTING_MODULES) or (much and dotted.startswith("numpy."))
        return {"cpu" if computes else "other"}

    def _of_command(self, command: str) -> set[str]:
        working = [program for program, plain in words.programs(command) if not plain]
        if self._has_texts:  # a program that the code holds speaks for itself
            working = [program for program in working if not program.startswith("python")]
        return set(RESOURCES) if working else {"other"} if words.writes_a_file(command) else set()

    def _read_loop(self, loop: Statement) -> set[str]:
        body = all_of(loop.bodies[0])
        called = {name for each in (loop, *body) for name in each.called}
        if self._code.hands_on(call for each in (loop, *body) for call in each.calls):
            return {"other"}
        leaves = [each for each in body if not (each.bodies or (each.in_handler and not loop.in_handler))]
        acts = [each for each in leaves if each.calls]
        only_shows = acts and all(
            each.called & (words.PRINTS | words.TIDIES) or _is_path(each) for each in acts
        )
        sums = any(isinstance(each.node, ast.AugAssign) for each in leaves) and not called & words.TIDIES
        if _waits(call for each in (loop, *body) for call in each.calls) or (only_shows and not sums):
            return set()
        return {"cpu"} if self._is_sized(getattr(loop.node, "iter", None)) else set()

    def _repeats(self, statement: Statement) -> bool:
        """Whether it stands in a loop over more than a few listed items, or goes through one of its own."""
        loops = (each.node for each in statement.above() if isinstance(each.node, LOOPS))
        in_loop = any(not _is_sequence(getattr(loop, "iter", loop)) for loop in loops)
        own = any(isinstance(part, _COMPREHENSIONS) for part in statement.parts)
        return in_loop or own or bool(statement.called & {"map", "imap", "imap_unordered", "starmap"})

    def _grows(self, statement: Statement) -> bool:
        """Whether it adds to a container, in a loop that computes."""
        node = statement.node
        adds = statement.called & words.KEEPS or (
            isinstance(node, ast.Assign) and any(isinstance(each, ast.Subscript) for each in node.targets)
        )
        joins = isinstance(node, ast.AugAssign) and name_of(node.target) in self._sequences | self._bulk
        loops = (each for each in statement.above() if isinstance(each.node, LOOPS))
        return bool(adds or joins) and any("cpu" in self._of_loop(loop) for loop in loops)

    def _is_sized(self, through: ast.expr | None) -> bool:
        """A loop over a count, over bulk or until a test fails. One over a few results only sums them up."""
        return through is None or self._is_bulk(through)

    def _computes(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> bool:
        calls = [part for part in ast.walk(node) if isinstance(part, ast.Call)]
        names = {name_of(call.func) for call in calls}
        coroutines = any(
            isinstance(each.node, ast.AsyncFunctionDef) for each in self._code.definitions(names)
        )
        idle = coroutines or _waits(calls) or self._code.hands_on(calls) or bool(names & words.TIDIES)
        match node:
            case ast.ListComp(
                ast.Constant() | ast.List([]), [ast.comprehension(iter=ast.Call(args=[count]))]
            ):
                idle = idle or _at_most(count, _FEW_SLOTS)
        return not idle and any(self._is_sized(each.iter) for each in node.generators)

    def _is_bulk(self, node: ast.AST) -> bool:
        """Whether data of a chosen size goes into this value. Its length is only a number."""
        pending = [node]
        while pending:
            part = pending.pop()
            if self._builds(part) or _counts(part) or (isinstance(part, ast.Name) and part.id in self._bulk):
                return True
            if isinstance(part, ast.ListComp | ast.SetComp | ast.DictComp):
                continue  # `_builds` has read it
            if not (isinstance(part, ast.Call) and name_of(part.func) == "len"):
                pending += ast.iter_child_nodes(part)
        return False

    def _builds(self, node: ast.AST) -> bool:
        match node:
            case ast.BinOp(left, ast.Mult(), right):
                return any(self._is_repeated(*sides) for sides in ((left, right), (right, left)))
            case ast.Call(function, arguments, keywords):
                name, sized = name_of(function), any(each.arg == "size" for each in keywords)
                if name in words.DRAWS:
                    return sized or len(arguments) >= (1 if name == "random" else 3)
                if name in ("list", "set", "tuple", "deque", "array", "fromkeys"):
                    return any(map(_counts, arguments))
                if name == "read":
                    return bool(arguments) and not _at_most(arguments[0], _SMALL_READ)
                return name in words.BUILDS and bool(arguments or keywords)
            case ast.ListComp() | ast.SetComp() | ast.DictComp():
                return self._computes(node)
        return False

    def _is_repeated(self, sequence: ast.expr, times: ast.expr) -> bool:
        match sequence, times:
            case ast.Constant(str()), ast.Constant(int(count)):
                return count > _RULE_CHARS
            case ast.Constant(str(text)), _:
                return not (text.strip() and text.isprintable()) or any(map(str.isalnum, text))
            case ast.List([ast.Constant()]), _:
                return not _at_most(times, _FEW_SLOTS)
            case ast.BinOp(inner, ast.Mult(), _), _:
                return self._is_repeated(inner, sequence)
        return _is_sequence(sequence) or (isinstance(sequence, ast.Name) and sequence.id in self._sequences)

    def _follow(self, statement: Statement) -> None:
        match statement.node:
            case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                names = statement.sets
            case ast.Return(ast.expr() as value) if statement.function:
                names = {statement.function.name}
            case _:
                return
        if _is_sequence(value) or (isinstance(value, ast.BinOp) and self._builds(value)):
            self._sequences |= names
        match value:
            case ast.BinOp(ast.List([ast.Constant(0 | None)])):  # slots for results
                pass
            case ast.Call(function) if name_of(function) in _GIVE_LITTLE:
                pass
            case ast.Attribute() | ast.Compare() | ast.JoinedStr() | ast.Dict():
                pass
            case _ if self._is_bulk(value):
                self._bulk |= names


def _at_most(node: ast.AST, most: int) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, int) and node.value <= most


def _prints(statement: Statement, repeated: ast.BinOp) -> bool:
    """Whether a repeated string goes straight into a message."""
    texts = (getattr(side, "value", None) for side in (repeated.left, repeated.right))
    shown = bool(statement.called & words.PRINTS) and "len" not in statement.called
    return shown and any(isinstance(text, str) for text in texts)


def _is_from(dotted: str, modules: frozenset[str]) -> bool:
    return dotted.partition(".")[0] in modules or dotted.rpartition(".")[0] in modules


def _is_sequence(node: ast.AST) -> bool:
    return isinstance(node, ast.List | ast.Tuple) or isinstance(getattr(node, "value", None), str | bytes)


def _counts(node: ast.AST) -> bool:
    """`range(len(results))` only numbers what is there."""
    if not (isinstance(node, ast.Call) and name_of(node.func) in words.COUNTS):
        return False
    return not any(name_of(getattr(each, "func", each)) == "len" for each in node.args[-1:])


def _is_heavy(node: ast.AST) -> bool:
    match node:
        case ast.BinOp(_, ast.Pow(), ast.Constant(int(exponent))):
            return exponent >= _LARGE_POWER
        case ast.BinOp(_, ast.MatMult()) | ast.BinOp(_, ast.Pow(), ast.BinOp(_, ast.Pow())):
            return True
    return False


def _is_path(statement: Statement) -> bool:
    return statement.called <= {"join", "Path", "format", "str"}


def _opens_to_write(call: ast.Call) -> bool:
    if name_of(call.func) != "open":
        return False
    modes = [*call.args[isinstance(call.func, ast.Name) :], *(each.value for each in call.keywords)]
    return any(
        name_of(part) == "O_CREAT" or getattr(part, "value", None) in _WRITE_MODES
        for mode in modes
        for part in ast.walk(mode)
    )


def _waits(calls: Iterable[ast.Call]) -> bool:
    """`get` and `join` wait unless they are a dictionary's and a string's, which take something."""
    return any(
        name_of(call.func) in words.WAITS or (name_of(call.func) in ("get", "join") and not call.args)
        for call in calls
    )
