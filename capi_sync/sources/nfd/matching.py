"""One term of a rule against one Node's features."""

from collections.abc import Callable, Iterator, Sequence

from capi_sync.api.nfd import Elements, Term
from capi_sync.gotemplate.steps import RuleError, Steps
from capi_sync.sources.nfd.merging import Merged, Values
from capi_sync.sources.nfd.operators import Operator

_LARGE = 32
_REMEMBERED = 32


class Matcher:
    def __init__(self, term: Term) -> None:
        self.spelling = term.feature
        self.feature = term.feature.lower()
        self.expressions = (
            None
            if term.match_expressions is None
            else {name: Operator(each) for name, each in sorted(term.match_expressions.items())}
        )
        self.name = Operator(term.match_name) if term.match_name else None
        self._hits: dict[int, tuple[list[str], int]] = {}
        """By the serial of some elements: the names that matched, and the steps that it took."""

    def match(self, features: Merged, steps: Steps) -> list[Values] | None:
        """Return the elements that matched, as a template sees them, or None for a miss."""
        steps.take()
        flags = features.flags.get(self.feature)
        attributes = features.attributes.get(self.feature)
        instances = features.instances.get(self.feature)
        if flags is None and attributes is None and instances is None:
            return None
        matched: list[Values] = []
        if self.expressions is not None:
            found = list(self._instances(self.expressions, instances or (), steps))
            named = self._named(self.expressions, flags, attributes, steps)
            if named is None and not found:
                return None
            matched += [*(named or ()), *found]
        if self.name is not None:
            if not (hits := self._by_name(self.name, flags, attributes, instances or (), steps)):
                return None
            matched += hits
        return matched

    def _named(
        self,
        expressions: dict[str, Operator],
        flags: Values | None,
        attributes: Values | None,
        steps: Steps,
    ) -> list[Values] | None:
        if flags is None and attributes is None:
            return None
        matched: list[Values] = []

        def holds(name: str, test: Operator) -> bool:
            results = []
            steps.take()
            if flags is not None:
                results.append(test.holds_without_value(present=name in flags))
                matched.extend([{"Name": name}] * results[-1])
            if attributes is not None:
                results.append(test.holds(attributes.get(name), steps))
                matched.extend([{"Name": name, "Value": attributes.get(name, "")}] * results[-1])
            return all(results) if test.op == "DoesNotExist" else any(results)

        return matched if self._all(expressions, holds) else None

    def _instances(
        self, expressions: dict[str, Operator], instances: Sequence[Values], steps: Steps
    ) -> Iterator[Values]:
        def holds(name: str, test: Operator) -> bool:
            return test.holds(instance.get(name), steps)

        steps.take(len(instances))
        for instance in instances:
            if self._all(expressions, holds):
                yield instance

    def _all(
        self, expressions: dict[str, Operator], holds: Callable[[str, Operator], bool]
    ) -> bool:
        """A miss settles the matter even beside an error, so the order is of no account."""
        failure = None
        for name, test in expressions.items():
            try:
                if not holds(name, test):
                    return False
            except RuleError as error:
                failure = failure or f"{self.spelling} {name}: {error}"
        if failure:
            raise RuleError(failure)
        return True

    def _by_name(
        self,
        test: Operator,
        flags: Values | None,
        attributes: Values | None,
        instances: Sequence[Values],
        steps: Steps,
    ) -> list[Values]:
        hits: list[Values] = [{"Name": name} for name in self._names(test, flags or {}, steps)]
        if attributes:
            hits += [
                {"Name": n, "Value": attributes[n]} for n in self._names(test, attributes, steps)
            ]
        hits.sort(key=lambda element: element["Name"])
        return hits + [each for each in instances if self._names(test, each, steps)]

    def _names(self, test: Operator, elements: Values, steps: Steps) -> list[str]:
        # Nodes share a kernel's thousands of options, so they are searched once.
        serial = elements.serial if isinstance(elements, Elements) and len(elements) > _LARGE else 0
        if known := self._hits.get(serial):
            steps.take(known[1])  # Or a rule's result would depend on the Nodes before this one.
            return known[0]
        before = steps.taken
        steps.take()
        try:
            names = [name for name in elements if test.holds(name, steps)]
        except RuleError as error:
            raise RuleError(f"{self.spelling} matchName: {error}") from None
        if serial and len(names) <= _LARGE:
            if len(self._hits) == _REMEMBERED:
                del self._hits[next(iter(self._hits))]
            self._hits[serial] = names, steps.taken - before
        return names
