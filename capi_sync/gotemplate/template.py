"""Running a `labelsTemplate` or `varsTemplate`, within bounds on its work and its output."""

from collections import ChainMap
from collections.abc import Mapping

from capi_sync.gotemplate.functions.semver import Version
from capi_sync.gotemplate.functions.table import CALLABLE
from capi_sync.gotemplate.functions.values import check_length, noun, printed, weigh
from capi_sync.gotemplate.functions.versions import VERSION_FIELDS
from capi_sync.gotemplate.steps import (
    CHARACTERS_PER_STEP,
    MAX_NAME,
    STEPS_PER_KEY,
    RuleError,
    Steps,
)
from capi_sync.gotemplate.syntax import Action, Block, Call, Constant, Expression, parse

_Scope = ChainMap[str, object]


class Template:
    """A flaw is raised only when the template runs, as in NFD."""

    def __init__(self, field: str, source: str) -> None:
        self.field = field
        self.flaw: str | None = None
        try:
            self._block = parse(source)
        except RuleError as error:
            self.flaw = str(error)

    def expand(self, data: Mapping[str, object], steps: Steps) -> dict[str, str]:
        """Return the `key=value` lines of the output."""
        try:
            if self.flaw:
                raise RuleError(self.flaw)
            run = _Run(steps)
            run.block(self._block, ChainMap({".": data, "$": data}))
            text = "".join(run.output)
            steps.take(text.count("\n") + len(text) // CHARACTERS_PER_STEP)
            lines = list(filter(None, map(str.strip, text.split("\n"))))
            steps.take(STEPS_PER_KEY * len(lines))
            return dict(map(_pair, lines))
        except RuleError as error:
            raise RuleError(f"{self.field}: {error}") from None


def _pair(line: str) -> tuple[str, str]:
    key, equals, value = line.partition("=")
    if not equals:
        raise RuleError(f"the line {line[:63]!r} is not key=value")
    if len(key) > MAX_NAME:
        raise RuleError(f"the key {key[:63]!r} is longer than {MAX_NAME} characters")
    return key, value


class _Run:
    def __init__(self, steps: Steps) -> None:
        self.output: list[str] = []
        self._length = 0
        self._steps, self._step = steps, steps.take

    def block(self, block: Block, scope: _Scope) -> None:
        self._step(1 + len(block) // 4)
        for item in block:
            if isinstance(item, str):
                self._write(item)
            else:
                self._action(item, scope)

    def _action(self, action: Action, scope: _Scope) -> None:
        value, names = self._value(action.value, scope), action.variables
        if not action.keyword:
            weigh(value, self._steps)
            self._write("<no value>" if value is None else printed(value))
        elif action.keyword == ":=":
            scope[names[0]] = value
        elif action.keyword == "=":
            next(each for each in scope.maps if names[0] in each)[names[0]] = value
        elif action.keyword == "range" and (items := _items(value)):
            self._step(len(items))
            for item in items:
                bound = dict(zip(reversed(names), reversed(item), strict=False))
                self.block(action.body, scope.new_child({".": item[1], **bound}))
        else:
            inner = scope.new_child(dict.fromkeys(names, value))
            if value and action.keyword == "with":
                inner["."] = value
            self.block(action.body if value else action.otherwise, inner)

    def _value(self, expression: Expression, scope: _Scope) -> object:
        self._step()
        if isinstance(expression, Constant):
            return expression.value
        if isinstance(expression, Call):
            return self._call(expression, scope)
        start = expression.start
        value = scope[start] if isinstance(start, str) else self._value(start, scope)
        for name in expression.names:
            if isinstance(value, Mapping) and name in value:
                value = value[name]
            elif isinstance(value, Version) and name in VERSION_FIELDS:
                value = VERSION_FIELDS[name](value)
            elif isinstance(value, Mapping):
                raise RuleError(f"there is no .{name} in what the rule matched")
            else:
                raise RuleError(f".{name} of {noun(value)} is not supported")
        return value

    def _call(self, call: Call, scope: _Scope) -> object:
        if call.name in ("and", "or"):
            for argument in call.arguments:
                if bool(value := self._value(argument, scope)) == (call.name == "or"):
                    break
            return value
        arguments = [self._value(argument, scope) for argument in call.arguments]
        try:
            return CALLABLE[call.name](arguments, self._steps)
        except RuleError as error:
            raise RuleError(f"{call.name}: {error}") from None

    def _write(self, text: str) -> None:
        self._length += len(text)
        check_length(self._length)
        self.output.append(text)


def _items(value: object) -> list[tuple[object, object]]:
    if isinstance(value, list | None):
        return list(enumerate(value or ()))
    if isinstance(value, Mapping):
        return sorted(value.items())
    raise RuleError(f"range over {noun(value)} is not supported")
