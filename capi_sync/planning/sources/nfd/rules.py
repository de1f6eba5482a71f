"""NodeFeatureRules, compiled once per version, and one rule against one Node."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from capi_sync.api.findings import Path
from capi_sync.api.nfd import FeatureRule, NodeFeatureRule
from capi_sync.planning.sources.nfd.errors import RuleError
from capi_sync.planning.sources.nfd.matching import Matcher
from capi_sync.planning.sources.nfd.merging import Merged, Values
from capi_sync.planning.sources.nfd.names import RULE
from capi_sync.planning.sources.nfd.template import Template

BACKREFERENCES = "rule.matched"

Matches = list[tuple[str, list[Values]]]
"""Each term's feature, with the elements that matched."""


@dataclass(slots=True)
class Result:
    matched: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    vars: dict[str, str] = field(default_factory=dict)
    matches: Matches = field(default_factory=list)
    missed: list[str] = field(default_factory=list)
    """The features of the terms that did not match."""
    error: str | None = None


class CompiledRule:
    def __init__(self, source: str, spec: FeatureRule) -> None:
        self.source = source
        self.spec = spec
        self._terms = [Matcher(term) for term in spec.match_features]
        self._alternatives = [list(map(Matcher, each.match_features)) for each in spec.match_any]
        sources = {"labelsTemplate": spec.labels_template, "varsTemplate": spec.vars_template}
        self.templates = [Template(name, text) for name, text in sources.items() if text]
        self._backreferences = [
            term
            for terms in (self._terms, *self._alternatives)
            for term in terms
            if term.feature == BACKREFERENCES
        ]

    def run(self, features: Merged) -> Result:
        result = Result()
        try:
            result.matched = self._matches(features, result)
        except RuleError as error:
            return Result(error=str(error))
        if result.matched:
            result.labels.update(self.spec.labels)
            result.vars.update(self.spec.vars)
        return result

    @property
    def reads_rules(self) -> bool:
        return bool(self._backreferences)

    def may_read(self, earlier: "CompiledRule") -> bool:
        """Whether this rule's result can depend on an earlier one's."""
        gives = earlier.spec.labels.keys() | earlier.spec.vars.keys()
        return any(
            earlier.templates or term.name or not gives.isdisjoint(term.expressions or ())
            for term in self._backreferences
        )

    def flaws(self) -> Iterator[tuple[Path, str]]:
        """Yield the mistakes that show without a Node."""
        groups: list[tuple[Path, list[Matcher]]] = [((), self._terms)]
        groups += [(("matchAny", index), each) for index, each in enumerate(self._alternatives)]
        for parent, terms in groups:
            for index, term in enumerate(terms):
                path = (*parent, "matchFeatures", index)
                for name, test in (term.expressions or {}).items():
                    if test.flaw:
                        yield (*path, "matchExpressions", name), test.flaw
                if term.name and term.name.flaw:
                    yield (*path, "matchName"), term.name.flaw
        yield from (((each.field,), each.flaw) for each in self.templates if each.flaw)

    def _matches(self, features: Merged, result: Result) -> bool:
        hit = not self._alternatives
        for terms in self._alternatives:
            hit |= self._all(terms, features, result)
            if hit and not self.templates:
                break
        return hit and (not self._terms or self._all(self._terms, features, result))

    def _all(self, terms: Sequence[Matcher], features: Merged, result: Result) -> bool:
        matches: Matches = []
        for term in terms:
            if (elements := term.match(features)) is None:
                result.missed.append(term.spelling)
                return False
            matches.append((term.spelling, elements))
        result.matches += matches
        for template in self.templates:
            into = result.labels if template.field == "labelsTemplate" else result.vars
            into.update(template.expand(_by_domain(matches)))
        return True


def _by_domain(matches: Matches) -> dict[str, dict[str, list[Values]]]:
    data: dict[str, dict[str, list[Values]]] = {}
    for feature, elements in matches:
        domain, _, name = feature.partition(".")
        data.setdefault(domain, {}).setdefault(name, []).extend(elements)
    return data


def compile_rules(obj: NodeFeatureRule) -> list[CompiledRule]:
    seen, compiled = Counter[str](), []
    for rule in obj.spec.rules:
        seen[rule.name] += 1
        # Nothing makes the names in one object differ.
        repeat = f"#{seen[rule.name]}" if seen[rule.name] > 1 else ""
        compiled.append(CompiledRule(f"{RULE}/{obj.metadata.name}/{rule.name}{repeat}", rule))
    return compiled


class RuleSet:
    """One cluster's rules, in the order in which they run."""

    def __init__(
        self,
        objects: Iterable[NodeFeatureRule] = (),
        unparsable: Mapping[str, str] | None = None,
        crd_problem: str | None = None,
        previous: "RuleSet | None" = None,
    ) -> None:
        self.unparsable = unparsable or {}
        """By name, why an object cannot be read."""
        self.crd_problem = crd_problem
        """Why a rule that is absent may not have been deleted."""
        self.objects: dict[str, tuple[NodeFeatureRule, list[CompiledRule]]] = {}
        for obj in sorted(objects, key=lambda obj: obj.metadata.name):
            if (name := obj.metadata.name) not in self.unparsable:
                known = previous.objects.get(name) if previous else None
                same = known and (known[0] is obj or known[0].spec == obj.spec)
                self.objects[name] = obj, known[1] if known and same else compile_rules(obj)
        self.rules = [rule for _, rules in self.objects.values() for rule in rules]
