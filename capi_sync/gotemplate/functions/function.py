"""One function: the arguments that it takes, and the steps that a call costs."""

from collections.abc import Callable
from typing import NamedTuple

from capi_sync.gotemplate.functions.values import NOUNS, check_length, kind_of, noun, weigh
from capi_sync.gotemplate.steps import RuleError, Steps


class Function(NamedTuple):
    run: Callable[..., object]
    takes: tuple[type, ...] = ()
    more: type | None = None
    """The type of any further arguments."""
    shallow: bool = False
    """It does not walk through a list or a map, so their size costs nothing."""
    metered: bool = False
    """It can work much longer than its values suggest, and so gets the steps as well."""

    def __call__(self, arguments: list[object], steps: Steps) -> object:
        extra = len(arguments) - len(self.takes)
        for value, kind in zip(arguments, (*self.takes, *[self.more] * extra), strict=True):
            if kind not in (object, kind_of(value)) and (kind, type(value)) != (float, int):
                raise RuleError(f"needs {NOUNS.get(kind or object)}, not {noun(value)}")
            self._pay(value, steps)
        result = self.run(steps, *arguments) if self.metered else self.run(*arguments)
        if isinstance(result, str):
            check_length(len(result))
        self._pay(result, steps)
        return result

    def accepts(self, count: int) -> bool:
        return count == len(self.takes) or (self.more is not None and count > len(self.takes))

    def _pay(self, value: object, steps: Steps) -> None:
        if not self.shallow or isinstance(value, str):
            weigh(value, steps)


def by_character(run: Callable[..., object], *takes: type, more: type | None = None) -> Function:
    """Return a function that loops over its text in Python, which is slow enough to count."""

    def metered(steps: Steps, *arguments: object) -> object:
        steps.take(sum(len(each) for each in arguments if isinstance(each, str)) // 4)
        return run(*arguments)

    return Function(metered, takes, more, metered=True)


def with_must(functions: dict[str, Function]) -> dict[str, Function]:
    """Add each one's `must` twin. Both fail a rule in the same cases."""
    return functions | {f"must{name[0].upper()}{name[1:]}": f for name, f in functions.items()}
