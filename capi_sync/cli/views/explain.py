"""The result of `capi-sync explain`."""

from collections import Counter

from rich.console import Console
from rich.text import Text

from capi_sync.cli.terminal import table, text
from capi_sync.cli.views.changes import value
from capi_sync.operations.explain import ExplainedKey, Explanation

_STYLES = {"synced": "green", "once": "green", "shared": "green", "unmanaged": "dim"}


def print_explanation(out: Console, explanation: Explanation) -> None:
    states = Counter(key.state for key in explanation.keys)
    counts = ", ".join(f"{number} {state}" for state, number in sorted(states.items()))
    title = f"Node {explanation.node} in {explanation.cluster}: {counts or 'no keys'}."
    out.print(text(title, "bold"), soft_wrap=True)
    out.print(text(f"It belongs to {' and '.join(explanation.owners) or 'no Machine'}."))
    guards = " and ".join(explanation.budgets)
    out.print(
        text(
            f"Budget {guards} guards its cluster."
            if guards
            else "No NodeChangeBudget guards its cluster."
        )
    )
    if explanation.blocked:
        out.print(text(f"Nothing is written to it, because {explanation.blocked}.", "yellow"))
    for problem in explanation.problems:
        out.print(text(f"{problem.reason}: {problem.message}.", "yellow"), soft_wrap=True)

    if explanation.keys:
        keys = table("Key", "Value", "State", "Source", "Field managers", "Notes")
        for key in explanation.keys:
            plain = "dim" if key.source is None else ""
            keys.add_row(
                text(f"{key.type} {key.key}", plain),
                text("(absent)" if key.value is None else value(key.value), plain),
                text(key.state, _STYLES.get(key.state, "yellow")),
                text(key.source or ""),
                text(", ".join(key.managers), plain),
                _notes(key),
            )
        out.print()
        out.print(keys)
    if explanation.policies:
        policies = table("Policy", "Mode", "Matches", "Why not")
        for policy in explanation.policies:
            matches = text("yes", "green") if policy.matches else text("no", "dim")
            policies.add_row(text(policy.policy), policy.mode, matches, text(policy.reason))
        out.print()
        out.print(policies)
    if explanation.rules:
        rules = table("Feature rule", "Matches", "Why")
        for rule in explanation.rules:
            matches = text("yes", "green") if rule.matches else text("no", "dim")
            rules.add_row(text(rule.rule), matches, text(rule.reason))
        out.print()
        out.print(rules)


def _notes(key: ExplainedKey) -> Text:
    notes = [key.reason] if key.reason else []
    if key.wanted is not None and key.wanted != key.value:
        notes.append(f"wanted: {value(key.wanted)}")
    if key.budgets and key.state != "held":
        notes.append(f"counts against {' and '.join(key.budgets)}")
    notes += [f"beats {loser.source} ({value(loser.value)})" for loser in key.losers]
    return text("; ".join(notes))
