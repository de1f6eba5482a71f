"""One cluster's rules: which are admitted, in which order they run, and their known results.

A set is built anew when any rule changes, and takes over the compiled rules and results that still
apply. A result is kept by its rule and by the features that the rule reads. When the results weigh
too much, all are dropped.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from capi_sync.api.nfd import NodeFeatureRule
from capi_sync.gotemplate.steps import CHARACTERS_PER_STEP, MAX_NAME, MAX_NODE_STEPS, MAX_RULE_STEPS
from capi_sync.sources.nfd.merging import Merged
from capi_sync.sources.nfd.rules import CompiledRule, Result, compile_rules

_REMEMBERED = 100_000
"""In keys and matched elements, over all the results of one cluster."""
_NO_STEPS_LEFT = f"the rules up to this one take more than {MAX_NODE_STEPS} steps on the Node"


class Size(NamedTuple):
    rules: int = 0
    expressions_and_keys: int = 0
    patterns: int = 0
    template_characters: int = 0
    pattern_characters: int = 0
    characters_in_one_name: int = 0
    """Of a rule, a feature or a key. It is the only one that does not add up."""


MAX_SIZE = Size(2000, 20_000, 500, 256 * 1024, 64 * 1024, MAX_NAME)


def size_of(obj: NodeFeatureRule) -> Size:
    entries, patterns, characters, names = 0, list[str](), 0, list[str]()
    for rule in obj.spec.rules:
        groups = rule.match_features, *(each.match_features for each in rule.match_any)
        terms = [term for group in groups for term in group]
        tests = [test for term in terms for test in (term.match_expressions or {}).values()]
        tests += [term.match_name for term in terms if term.match_name]
        keys = rule.labels, rule.annotations, rule.vars, rule.taints, rule.extended_resources
        entries += len(rule.match_any) + len(terms) + len(tests) + sum(map(len, keys))
        patterns += [value for test in tests if test.op == "InRegexp" for value in test.value]
        names += [rule.name, *rule.labels, *rule.annotations, *rule.extended_resources]
        names += [f"{each.key}:{each.effect}" for each in rule.taints]
        names += [
            name for term in terms for name in (term.feature, *(term.match_expressions or ()))
        ]
        characters += len(rule.labels_template) + len(rule.vars_template)
    longest = max(map(len, names), default=0)
    sizes = entries, len(patterns), characters, sum(map(len, patterns)), longest
    return Size(len(obj.spec.rules), *sizes)


def excess(size: Size) -> str | None:
    for name, found, most in zip(Size._fields, size, MAX_SIZE, strict=True):
        if found > most:
            return f"with it the cluster has more than {most:,} {name.replace('_', ' ')}"
    return None


class RuleSet:
    def __init__(
        self,
        objects: Iterable[NodeFeatureRule] = (),
        unparsable: Mapping[str, str] | None = None,
        crd_problem: str | None = None,
        previous: "RuleSet | None" = None,
    ) -> None:
        self.unparsable = dict(unparsable or {})
        """By name, why an object cannot be used."""
        self.too_large: dict[str, str] = {}
        """Those of them that are past a limit."""
        self.crd_problem = crd_problem
        """Why a rule that is absent may not have been deleted."""
        self.objects: dict[str, tuple[NodeFeatureRule, list[CompiledRule]]] = {}
        readable = [each for each in objects if each.metadata.name not in self.unparsable]
        self._refuse_largest(readable)
        for obj in sorted(readable, key=lambda obj: obj.metadata.name):
            if (name := obj.metadata.name) not in self.unparsable:
                known = previous.objects.get(name) if previous else None
                same = known and (known[0] is obj or known[0].spec == obj.spec)
                self.objects[name] = obj, known[1] if known and same else compile_rules(obj)
        self.rules = [rule for _, rules in self.objects.values() for rule in rules]
        kept, earlier = set(self.rules), previous._results if previous else {}
        self._results: dict[tuple[CompiledRule, object], Result] = {
            key: result for key, result in earlier.items() if key[0] in kept
        }
        self._weight: int = previous._weight if previous else 0

    def _refuse_largest(self, objects: Iterable[NodeFeatureRule]) -> None:
        """The smallest are admitted first, so that one large object does not crowd out the rest."""

        def share(item: tuple[str, Size]) -> tuple[float, str]:
            return max(a / b for a, b in zip(item[1][:-1], MAX_SIZE, strict=False)), item[0]

        total = Size()
        for name, size in sorted(((obj.metadata.name, size_of(obj)) for obj in objects), key=share):
            grown = Size(*(a + b for a, b in zip(total, size, strict=True)))
            grown = grown._replace(characters_in_one_name=size.characters_in_one_name)
            if why := excess(grown):
                self.unparsable[name] = self.too_large[name] = why
            else:
                total = grown

    def run(self, rule: CompiledRule, features: Merged, steps_left: int) -> Result:
        """Nodes with the same hardware share a result, which also outlives edits of other rules."""
        if steps_left <= 0:
            return Result(error=_NO_STEPS_LEFT)
        key = rule, tuple(map(features.serials.get, rule.features))
        if (result := self._results.get(key)) is None:
            result = rule.run(features, min(steps_left, MAX_RULE_STEPS))
            if not rule.reads_rules and (
                result.steps <= steps_left or steps_left >= MAX_RULE_STEPS
            ):
                self._remember(key, result)
        if result.steps > steps_left:
            return Result(error=_NO_STEPS_LEFT, steps=steps_left)
        return result

    def _remember(self, key: tuple[CompiledRule, tuple[object, ...]], result: Result) -> None:
        texts = [
            text for each in (result.labels, result.vars) for pair in each.items() for text in pair
        ]
        weight = 4 + len(texts) + sum(map(len, texts)) // CHARACTERS_PER_STEP + len(result.missed)
        weight += sum(1 + len(elements) for _, elements in result.matches)
        weight += sum(len(each) // 16 for each in key[1] if isinstance(each, tuple))
        if self._weight + weight > _REMEMBERED:
            self._results, self._weight = {}, 0
        self._results[key] = result
        self._weight += weight
