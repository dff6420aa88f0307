"""The syntax tree of a bash script.

It is parsed here because tree-sitter-bash crashes the process on a long broken pipeline, and misreads a
here-document whose first line goes on with `2>&1 |`, `;` or `&`.
"""

import re
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from circle_kernel.readers.cells import MAX_CHARACTERS, Unreadable

Lines = tuple[int, int]  # the first and last lines of the cell that some text is blamed on

_BLANKS = re.compile(r"(?>(?:[ \t]++|\\\n)*)(?:#[^\n]*+)?")
_OPERATOR = re.compile(r"&&|\|\||;;&?|;&|\|&|\(\(|&(?!>)|[;|()\n]")
_KEYWORD = re.compile(r"(?:[a-z]{2,8}|[{}!]|\[\[|\]\])(?![^\s;&|()<>])")
_REDIRECT = re.compile(r"(\d?|&)(<<<|<<-?|>>|>&|<&|>\||[<>])(?!\()")
_FUNCTION = re.compile(r"(?:function +)?([\w:.-]{1,80}) *\( *\)|function +([\w:.-]{1,80})")
_TEST_OPERATOR = re.compile(r"&&|\|\||[<>()|]")
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?!$-]")
_BRACED_NAME = re.compile(r"(\w++|[@*#?!$])(?::?-|(?=\}))")
_C_STRING = re.compile(r"\$'((?>(?:[^'\\]++|\\.)*))'", re.DOTALL)
_PLAIN = re.compile(r"""[^\s;&|()<>'"`$\\}]+|.""", re.DOTALL)
_QUOTED = re.compile(r"""[^"`$\\]+|.""", re.DOTALL)
_WORD_ENDS = " \t\n;&|()<>"
_CLOSERS = ("", ")", "}", "then", "elif", "else", "fi", "do", "done", "esac", ";;", ";&", ";;&")


@dataclass(frozen=True)
class WordPart:
    kind: Literal["text", "variable", "output", "arithmetic", "unknown"]
    value: Any = ""  # the text, the variable's name, a ShellNode or a ShellWord
    quoted: bool = False
    default: "ShellWord | None" = None


@dataclass
class ShellWord:
    parts: list[WordPart]
    lines: Lines

    @property
    def literal(self) -> str:
        return "".join(part.value for part in self.parts if part.kind == "text")


@dataclass(eq=False)
class ShellNode:
    kind: str  # `command`, `list`, `pipe`, an operator such as `&&`, or a keyword such as `while`
    line: int
    children: list["ShellNode"] = field(default_factory=list)
    words: list[ShellWord] = field(default_factory=list)
    redirects: list[tuple[str, str, ShellWord]] = field(default_factory=list)  # descriptor, operator, target


def parse_script(source: str, lines: Lines, step: Callable[[int], None]) -> ShellNode:
    """Raises Unreadable. `step` is told of the work, and may end it by raising."""
    if len(source) > MAX_CHARACTERS:
        raise Unreadable(f"it is longer than {MAX_CHARACTERS:,} characters")
    return _ScriptParser(source, lines, step).block("")


def unescaped(text: str) -> str:
    return re.sub(r"\\([nt\\'])", lambda found: {"n": "\n", "t": "\t"}.get(found[1], found[1]), text)


class _ScriptParser:
    def __init__(self, source: str, lines: Lines, step: Callable[[int], None]) -> None:
        step(1 + len(source) // 200)
        self.source, self.lines, self.step, self.at = source, lines, step, 0
        self.line_ends = [found.start() for found in re.finditer("\n", source)]
        self.documents: list[tuple[ShellWord, bool]] = []  # their bodies start on the next line

    @property
    def line(self) -> int:
        return min(self.lines[0] + bisect_left(self.line_ends, self.at), self.lines[1])

    def _invalid(self) -> Unreadable:
        return Unreadable(f"line {self.line} could not be read as bash")

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.source, self.at):
            self.at = found.end()
        return found

    def _peek(self) -> str:
        """The next operator or possible keyword, else the next character."""
        self._match(_BLANKS)
        found = _OPERATOR.match(self.source, self.at) or _KEYWORD.match(self.source, self.at)
        return found[0] if found else self.source[self.at : self.at + 1]

    def _take(self, *tokens: str) -> str:
        if (token := self._peek()) not in tokens:
            return ""
        self.step(1)
        self.at += len(token)
        while token == "\n" and self.documents:
            self._document(*self.documents.pop(0))
        return token

    def _need(self, token: str) -> None:
        if self._take(token) != token or (not token and self._peek()):
            raise self._invalid()

    def _skip(self, *tokens: str) -> None:
        while self._take("\n", *tokens):
            pass

    def block(self, closer: str | None = None) -> ShellNode:
        node = ShellNode("list", self.line)
        self._skip()
        while self._peek() not in _CLOSERS:
            item = self._pipeline()
            while operator := self._take("&&", "||"):
                self._skip()
                item = ShellNode(operator, item.line, [item, self._pipeline()])
            node.children.append(ShellNode("&", item.line, [item]) if self._take("&", ";") == "&" else item)
            self._skip()
        if closer is not None:
            self._need(closer)
        return node

    def _pipeline(self) -> ShellNode:
        if self._take("!", "time") == "!":
            return ShellNode("!", self.line, [self._pipeline()])
        stages = [self._command()]
        while self._take("|", "|&"):
            self._skip()
            stages.append(self._command())
        return ShellNode("pipe", stages[0].line, stages) if stages[1:] else stages[0]

    def _command(self) -> ShellNode:
        keyword = self._take("{", "(", "((", "[[", "if", "while", "until", "for", "case")
        node = ShellNode(keyword or "command", self.line)
        if not keyword and (named := self._match(_FUNCTION)):
            self._skip()
            return ShellNode("function", node.line, [self._command()], [self._text(named[1] or named[2])])
        self._compound(node)
        while self._peek() and not _OPERATOR.match(self.source, self.at):
            if found := self._match(_REDIRECT):
                node.redirects.append((found[1], found[2], target := self._word()))
                if found[2] in ("<<", "<<-"):
                    self.documents.append((target, found[2] == "<<-"))
            elif keyword:
                break
            else:
                node.words.append(self._word())
        if not (keyword or node.words or node.redirects):
            raise self._invalid()
        return node

    def _compound(self, node: ShellNode) -> None:
        match node.kind:
            case "{" | "(":
                node.children = [self.block("}" if node.kind == "{" else ")")]
            case "((":
                node.words = [self._arithmetic("))")]
            case "[[":
                node.kind, node.words = "command", [self._text("test")]
                while not self._take("]]"):
                    found = self._match(_TEST_OPERATOR)
                    node.words.append(self._text(found[0]) if found else self._word())
                    self._skip()
            case "if":
                node.children = [self.block("then"), self.block()]
                if self._take("elif"):
                    node.children.append(ShellNode("if", self.line))
                    self._compound(node.children[-1])
                else:
                    self._take("else")
                    node.children.append(self.block("fi"))
            case "while" | "until":
                node.children = [self.block("do"), self.block("done")]
            case "for":
                if self._take("(("):
                    node.kind, node.words = "for ((", [self._arithmetic(end) for end in (";", ";", "))")]
                else:
                    node.words = [self._word()]
                    if not self._take("in"):
                        node.words.append(ShellWord([WordPart("variable", "@")], self.lines))
                    while self._peek() not in (";", "\n", "do"):
                        node.words.append(self._word())
                self._skip(";")
                self._need("do")
                node.children = [self.block("done")]
            case "case":
                self._word()
                self._need("in")
                self._skip()
                while not self._take("esac"):
                    while not self._take(")"):
                        self._skip("(", "|")
                        self._word()
                    node.children.append(self.block())
                    self._skip(";;", ";&", ";;&")

    def _text(self, text: str) -> ShellWord:
        return ShellWord([WordPart("text", text, True)], (self.line, self.line))

    def _word(self) -> ShellWord:
        self._match(_BLANKS)
        first = self.line
        if self.source.startswith(("<(", ">("), self.at):
            self.at += 2
            self.block(")")
            return ShellWord([WordPart("unknown")], (first, first))
        if not (parts := self._parts(_WORD_ENDS)):
            raise self._invalid()
        if self.source.startswith("=(", self.at - 1):  # an array
            self.at += 1
            self._skip()
            while not self._take(")"):
                self._word()
                self._skip()
            parts.append(WordPart("unknown"))
        return ShellWord(parts, (first, self.line))

    def _parts(self, ends: str, *, quoted: bool = False) -> list[WordPart]:
        parts = []
        while (character := self.source[self.at : self.at + 1]) and character not in ends:
            self.step(1)
            if character == "\\":
                escaped = self.source[self.at + 1 : self.at + 2]
                self.at += 2
                kept = "\\" * (quoted and escaped not in "$`\\" + ends)
                parts += [WordPart("text", kept + escaped, True)] * (escaped != "\n")
            elif character == "'" and not quoted:
                parts.append(WordPart("text", self._through("'"), True))
            elif character == '"' and not quoted:
                self.at += 1
                parts += [WordPart("text", "", True), *self._parts('"', quoted=True)]
                self._close('"')
            elif character == "`":
                inner = parse_script(self._through("`"), (self.line, self.line), self.step)
                parts.append(WordPart("output", inner, quoted))
            elif not quoted and (found := self._match(_C_STRING)):
                parts.append(WordPart("text", unescaped(found[1]), True))
            elif character == "$":
                parts.append(self._dollar(quoted))
            elif found := self._match(_QUOTED if quoted else _PLAIN):
                parts.append(WordPart("text", found[0], quoted))
        return parts

    def _through(self, quote: str) -> str:
        if (end := self.source.find(quote, self.at + 1)) < 0:
            raise self._invalid()
        text, self.at = self.source[self.at + 1 : end], end + 1
        return text

    def _opens(self, mark: str) -> bool:
        found = self.source.startswith(mark, self.at)
        self.at += len(mark) * found
        return found

    def _close(self, mark: str) -> None:
        if not self._opens(mark):
            raise self._invalid()

    def _dollar(self, quoted: bool) -> WordPart:
        self.at += 1
        if self._opens("(("):
            return WordPart("arithmetic", self._arithmetic("))"))
        if self._opens("("):
            return WordPart("output", self.block(")"), quoted)
        if self._opens("{"):
            named = self._match(_BRACED_NAME)
            rest = ShellWord(self._parts("}"), (self.line, self.line))
            self._close("}")
            if not named:
                return WordPart("unknown")
            return WordPart("variable", named[1], quoted, rest if named[0] != named[1] else None)
        name = self._match(_NAME)
        return WordPart("variable", name[0], quoted) if name else WordPart("text", "$", True)

    def _arithmetic(self, closer: str) -> ShellWord:
        parts = self._parts("();")
        while self._opens("("):
            parts += [WordPart("text", "("), *self._arithmetic(")").parts, WordPart("text", ")")]
            parts += self._parts("();")
        self._close(closer)
        return ShellWord(parts, (self.line, self.line))

    def _document(self, word: ShellWord, strips_tabs: bool) -> None:
        """Put a here-document's body in the place of its delimiter."""
        first, delimiter, body = self.line, word.literal, []
        while self.at < len(self.source):
            end = self.source.find("\n", self.at) + 1 or len(self.source)
            line, self.at = self.source[self.at : end].lstrip("\t" * strips_tabs), end
            if line.removesuffix("\n") == delimiter:
                break
            body.append(line)
        word.lines = (first, min(first + len(body), self.lines[1]))
        if any(part.quoted for part in word.parts):
            word.parts = [WordPart("text", "".join(body), True)]
        else:
            word.parts = _ScriptParser("".join(body), word.lines, self.step)._parts("", quoted=True)
