"""Parsing the supported part of Go's template language. The rest is refused by name."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from capi_sync.gotemplate.functions.table import CALLABLE, FUNCTIONS
from capi_sync.gotemplate.steps import RuleError

MAX_BYTES = 64 * 1024
MAX_DEPTH = 32

_SPACE = " \t\r\n"
_OPEN = re.compile(r"\{\{(-[ \t\r\n])?")
_COMMENT = re.compile(r"/\*(?:(?!\*/).)*+\*/(?=\}\}|[ \t\r\n]-\}\})", re.DOTALL)
_TOKEN = re.compile(
    r"""(?P<close>[ \t\r\n]++-\}\}|[ \t\r\n]*+\}\})|(?P<space>[ \t\r\n]++)
    |(?P<string>"(?:[^"\\\n]|\\.)*+"|`[^`]*+`)|(?P<mark>:=|[|,=(])
    |(?P<path>(?:\$\w*|\))(?:\.[^\W\d]\w*)*|(?:\.[^\W\d]\w*)+|\.(?![\w.]))
    |(?P<word>[^ \t\r\n|,=():}]+|.)""",
    re.VERBOSE | re.DOTALL,
)
_UNSUPPORTED = ("define", "template", "block", "break", "continue", "nil")


class _Token(NamedTuple):
    kind: str
    text: str


@dataclass(frozen=True, slots=True)
class FieldChain:
    start: "str | Expression"
    """`.`, a variable's name, or a pipeline in brackets."""
    names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Constant:
    value: str | int | float | bool


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    arguments: tuple["Expression", ...]


Expression = FieldChain | Constant | Call


@dataclass(frozen=True, slots=True)
class Action:
    keyword: str
    """`if`, `with`, `range`, `:=` or `=`, or empty for one that prints."""
    variables: tuple[str, ...]
    value: Expression
    body: "Block" = ()
    otherwise: "Block" = ()


Block = tuple[str | Action, ...]


def parse(source: str) -> Block:
    if len(source.encode()) > MAX_BYTES:
        raise RuleError(f"it is longer than {MAX_BYTES // 1024} KiB")
    block, ended_by = _Parser(list(_tokens(source))).block()
    if ended_by:
        raise RuleError(f"{{{{{ended_by}}}}} belongs to no if, with or range")
    return block


def _tokens(source: str) -> Iterator[_Token]:
    at, trim = 0, False
    while True:
        opening = _OPEN.search(source, at)
        text = source[at : opening.start() if opening else None]
        text = text.lstrip(_SPACE) if trim else text
        yield _Token("text", text.rstrip(_SPACE) if opening and opening[1] else text)
        if opening is None:
            return
        comment = _COMMENT.match(source, opening.end())
        at, joined = (comment or opening).end(), False
        while (token := _TOKEN.match(source, at)) and token.lastgroup != "close":
            at, kind = token.end(), token.lastgroup or ""
            if joined and kind in ("string", "path", "word") and token[0][0] != ")":
                raise RuleError(f"put a space before {token[0][:63]}")
            joined = kind in ("string", "path", "word")
            if kind != "space":
                yield _Token(kind, token[0])
        if token is None:
            raise RuleError("a {{ is never closed")
        at, trim = token.end(), token[0].endswith("-}}")
        if not comment:
            yield _Token("close", "}}")


class _Parser:
    def __init__(self, tokens: list[_Token]) -> None:
        self._rest = tokens[::-1]
        self._variables = ["$"]
        self._depth = 0

    def block(self) -> tuple[Block, str]:
        """Return the block, and the `end` or `else` that ended it, if any."""
        items: list[str | Action] = []
        while self._rest:
            if self._rest[-1].kind == "text":
                items.append(self._rest.pop().text)
            elif ended_by := self._take("end", "else"):
                return tuple(filter(None, items)), ended_by
            elif keyword := self._take("if", "with", "range"):
                items.append(self._control(keyword))
            else:
                items.append(Action(*self._statement(1)))
        return tuple(filter(None, items)), ""

    def _control(self, keyword: str) -> Action:
        known = len(self._variables)
        with self._nested():
            sign, variables, value = self._statement(2 if keyword == "range" else 1)
            if sign == "=":
                raise RuleError(f"= is not supported in {keyword}: use :=")
            declared = len(self._variables)
            body, ended_by = self.block()
            del self._variables[declared:]
            otherwise: Block = ()
            if ended_by == "else" and keyword != "range" and self._take(keyword):
                otherwise = (self._control(keyword),)
            else:
                if ended_by == "else":
                    self._expect("}}")
                    otherwise, ended_by = self.block()
                if ended_by != "end":
                    raise RuleError(f"{keyword} has no {{{{end}}}}")
                self._expect("}}")
        del self._variables[known:]
        return Action(keyword, variables, value, body, otherwise)

    def _statement(self, most_variables: int) -> tuple[str, tuple[str, ...], Expression]:
        ahead = [token.text for token in self._rest[:-5:-1]] + [""] * 4
        count = 2 if ahead[1] == "," and most_variables == 2 else 1
        sign, variables = ahead[2 * count - 1], tuple(ahead[: 2 * count : 2])
        if sign in (":=", "=") and all(re.fullmatch(r"\$\w+", name) for name in variables):
            del self._rest[-2 * count :]
        else:
            sign, variables = "", ()
        value = self._pipeline()
        self._expect("}}")
        if sign == "=":
            self._check_declared(variables[0])
        else:
            self._variables += variables
        return sign, variables, value

    def _pipeline(self, piped: Expression | None = None) -> Expression:
        with self._nested():
            value: Expression
            if self._rest[-1].text in FUNCTIONS:
                value = _call(self._rest.pop().text, *self._arguments(piped))
            else:
                value = self._operand()
                method = (
                    f".{value.names[-1]}" if isinstance(value, FieldChain) and value.names else ""
                )
                if method in CALLABLE and (arguments := self._arguments(piped)):
                    assert isinstance(value, FieldChain)
                    value = _call(method, FieldChain(value.start, value.names[:-1]), *arguments)
                elif piped:
                    raise RuleError("only a function can follow |")
            return self._pipeline(value) if self._take("|") else value

    def _arguments(self, piped: Expression | None) -> list[Expression]:
        arguments = []
        while self._rest[-1].text[0] not in "|)}":
            arguments.append(self._operand())
        return [*arguments, piped] if piped else arguments

    def _operand(self) -> Expression:
        kind, text = self._rest.pop()
        if text == "(":
            inner = self._pipeline()
            closing, *names = self._rest.pop().text.split(".")
            if closing != ")":
                raise RuleError("a ( is never closed")
            return FieldChain(inner, tuple(names))
        if kind == "path" and text[0] != ")":
            start, *names = text.split(".")
            if start:
                self._check_declared(start)
            return FieldChain(start or ".", tuple(filter(None, names)))
        if kind == "string":
            return Constant(_unquoted(text))
        if text in ("true", "false"):
            return Constant(text == "true")
        if re.fullmatch(r"[+-]?(0|[1-9][0-9]{0,17})", text):
            return Constant(int(text))
        if re.fullmatch(r"[+-]?[0-9]{1,18}\.[0-9]{1,18}", text):
            return Constant(float(text))
        if text in FUNCTIONS:
            if FUNCTIONS[text].accepts(0):
                return Call(text, ())
            raise RuleError(f"put the call of {text} in brackets")
        if text.isidentifier() and text not in _UNSUPPORTED:
            raise RuleError(f"the function {text[:63]} is not supported")
        raise RuleError(f"{text[:63]} is not supported" if kind == "word" else f"unexpected {text}")

    def _check_declared(self, variable: str) -> None:
        if variable not in self._variables:
            raise RuleError(f"the variable {variable[:63]} is not declared")

    def _take(self, *texts: str) -> str:
        return self._rest.pop().text if self._rest[-1].text in texts else ""

    def _expect(self, text: str) -> None:
        if not self._take(text):
            raise RuleError(f"expected {text}, not {self._rest[-1].text[:63]}")

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise RuleError(f"it is nested more than {MAX_DEPTH} deep")
        yield
        self._depth -= 1


def _call(name: str, *arguments: Expression) -> Call:
    if not CALLABLE[name].accepts(len(arguments)):
        raise RuleError(f"{name} does not take {len(arguments)} arguments")
    return Call(name, arguments)


def _unquoted(text: str) -> str:
    if text[0] == "`":
        return text[1:-1].replace("\r", "")
    for escape in re.findall(r"\\.", text):
        if escape[1] not in 'nrt"\\':
            raise RuleError(f"the escape {escape} is not supported")
    return str(json.loads(text, strict=False))
