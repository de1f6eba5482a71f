"""NodeFeatureRules, compiled once per version, and one rule against one Node."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from capi_sync.api.findings import Path
from capi_sync.api.nfd import FeatureRule, NodeFeatureRule
from capi_sync.decision.keys import Key
from capi_sync.gotemplate.steps import MAX_RULE_STEPS, OutOfSteps, RuleError, Steps
from capi_sync.sources.nfd.matching import Matcher
from capi_sync.sources.nfd.merging import Merged, Values
from capi_sync.sources.nfd.names import RULE, rule_object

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
    steps: int = 0
    asked: Mapping[Key, str] | None = None
    """The keys that it gives, once the caller has worked them out."""


class CompiledRule:
    def __init__(self, source: str, spec: FeatureRule) -> None:
        self.source = source
        self.spec = spec
        self._terms = [Matcher(term) for term in spec.match_features]
        self._alternatives = [list(map(Matcher, each.match_features)) for each in spec.match_any]
        # Only now, since the template language costs a manager without rules time and memory.
        from capi_sync.gotemplate.template import Template

        sources = {"labelsTemplate": spec.labels_template, "varsTemplate": spec.vars_template}
        self.templates = [Template(name, text) for name, text in sources.items() if text]
        every = [term for terms in (self._terms, *self._alternatives) for term in terms]
        self.features = sorted({term.feature for term in every})
        self._backreferences = [term for term in every if term.feature == BACKREFERENCES]

    def run(self, features: Merged, limit: int = MAX_RULE_STEPS) -> Result:
        result, steps = Result(), Steps(limit)
        try:
            result.matched = self._matches(features, result, steps)
        except RuleError as error:
            return Result(error=str(error), steps=steps.taken)
        except OutOfSteps:
            return Result(error=f"it takes more than {MAX_RULE_STEPS} steps", steps=limit + 1)
        result.steps = steps.taken
        if result.matched:
            result.labels.update(self.spec.labels)
            result.vars.update(self.spec.vars)
        return result

    @property
    def reads_rules(self) -> bool:
        return bool(self._backreferences)

    def may_read(self, failed: "Failed") -> bool:
        """Whether this rule's result can depend on that of an earlier one which fails."""
        return any(
            failed.templates or term.name or not failed.names.isdisjoint(term.expressions or ())
            for term in self._backreferences
            if failed.objects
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

    def _matches(self, features: Merged, result: Result, steps: Steps) -> bool:
        hit = not self._alternatives
        for terms in self._alternatives:
            hit |= self._all(terms, features, result, steps)
            if hit and not self.templates:
                break
        return hit and (not self._terms or self._all(self._terms, features, result, steps))

    def _all(
        self, terms: Sequence[Matcher], features: Merged, result: Result, steps: Steps
    ) -> bool:
        matches: Matches = []
        steps.take()
        for term in terms:
            if (elements := term.match(features, steps)) is None:
                result.missed.append(term.spelling)
                return False
            matches.append((term.spelling, elements))
        result.matches += matches
        for template in self.templates:
            into = result.labels if template.field == "labelsTemplate" else result.vars
            into.update(template.expand(_by_domain(matches), steps))
        return True


@dataclass
class Failed:
    """The rules that fail on one Node, and what they might have given."""

    objects: set[str | None] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    templates: bool = False

    def add(self, rule: CompiledRule) -> None:
        self.objects.add(rule_object(rule.source))
        self.names.update(rule.spec.labels, rule.spec.vars)
        self.templates |= bool(rule.templates)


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
