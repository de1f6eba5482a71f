"""A plan's table and its Markdown, for text and sizes that no small fleet has."""

import io
import re

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from capi_sync.api.meta import ObjectKey
from capi_sync.cli.commands.plan import plan_data, print_plan
from capi_sync.cli.views.markdown import plan_markdown
from capi_sync.cli.views.summary import Summary
from capi_sync.impact.effects import EFFECTS, Impact
from capi_sync.operations.holds import Held
from capi_sync.operations.impact import FleetImpact
from capi_sync.operations.proposal import Deleted
from capi_sync.operations.reader import Unreached
from capi_sync.operations.records import KeyChange, KeyConflict
from capi_sync.operations.survey import PausedNode, Preview, Unread

KEY = "node-restriction.kubernetes.io/accelerator-generation"
POLICY = "NodeLabelPolicy/machine-learning-platform/gpu-pool-labels"


def full_of(text, size=1):
    """A plan with the text in every place that a cluster or a file fills."""
    names = [f"{text}{number}" for number in range(size)]
    preview = Preview(
        changes=[KeyChange(text, each, "label", each, text, None, text) for each in names],
        conflicts=[KeyConflict(text, text, "label", each, *[text] * 4) for each in names],
        unreachable=[Unreached(ObjectKey(text, each), text) for each in names],
        warnings=names,
        unguarded=[],
        impact=FleetImpact(
            [Impact(text, text, text, each, "Evicted", 1, text, (2, 1), (text,)) for each in names]
            + [Impact(text, text, text, "last", effect, 1, text) for effect in EFFECTS[1:]]
        ),
        deleted=[Deleted(text, each) for each in names],
        unread=list(map(Unread, names)),
        unjudged=names,
        paused=[PausedNode(text, each, text) for each in names],
    )
    return Summary(preview, text)


def table(summary, *, every_node=False):
    out = Console(file=io.StringIO(), width=80, markup=False, highlight=False)
    print_plan(out, summary, every_node=every_node)
    return out.file.getvalue()


def test_a_fleet_is_summed_up_in_80_columns_and_no_name_is_broken():
    changes = [
        KeyChange(f"fleet/c{n % 40}", f"node-{n}", "label", key, old, new, POLICY)
        for n in range(2000)
        for key, old, new in ((KEY, "hopper", None), ("example.com/serial", None, f"s{n}"))
    ]
    impact = [
        Impact(
            f"fleet/c{n}", "ml", "Deployment", "inference", "Unschedulable", 3, f"it needs {KEY}"
        )
        for n in range(40)
    ]
    held = Held("machine-learning-platform/gpu-pool-labels", "fleet/c0", 50, 5, "3fa9c2d1-50", "")
    held = held._replace(name="gpu-pool-labels-4be07")
    summary = Summary(Preview(changes=changes, impact=FleetImpact(impact), held=[held]))
    shown = table(summary)
    assert len(shown.splitlines()) < 25
    assert f"- label {KEY}\n    Value: hopper  Nodes: 2000  Clusters: 40\n" in shown
    assert "(2000 values)" in shown
    assert re.search(
        r"Deployment ml/inference\s+Pods: 120  Fitting Nodes: 0 -> 0  In: 40 clusters", shown
    )
    assert held.policy in shown
    assert f"capi-sync approve {held.name}" in shown
    detail = table(summary, every_node=True)
    assert {KEY, POLICY, "node-1999"} <= set(re.findall(r"[^\s,]+", detail))
    assert max(map(len, (shown + detail).splitlines())) <= 80


def test_the_worst_comes_first_in_every_format():
    summary = full_of("x")
    summary.preview.impact.items.reverse()
    summary.preview.impact.sort()
    for shown in (table(summary), plan_markdown(summary, "", every_node=False)):
        assert tuple(re.findall("|".join(EFFECTS), shown)) == EFFECTS
    assert tuple(each["effect"] for each in plan_data(summary)["impact"]) == EFFECTS
    assert EFFECTS[:2] == ("Evicted", "Unschedulable")


def test_a_name_wider_than_the_terminal_stays_whole():
    runs = re.findall(r"(x+)(\.\.\.)?", table(full_of("x" * 100), every_node=True))
    assert {len(run) for run, shortened_value in runs if not shortened_value} == {100}


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*"`|\\\n\r *_#[]()!<>&\x1b", "<img>", "@a", "```"]), max_size=8))
def test_text_stays_text_in_markdown(parts):
    def shape(text):
        markdown = plan_markdown(full_of(f"MARK{text}"), "", every_node=True)
        tokens = MarkdownIt().enable("table").parse(markdown)
        inner = [child for token in tokens for child in token.children or ()]
        assert not [each for each in inner if "MARK" in each.content and each.type != "code_inline"]
        return [each.type for each in (*tokens, *inner)]

    assert shape("".join(parts)) == shape("")


def test_markdown_fits_a_comment_and_no_part_crowds_out_another():
    for text in ("name", "é`" * 3000):
        markdown = plan_markdown(full_of(text, 1500), "", every_node=True)
        assert len(markdown.encode()) <= 60_000
        assert "1500 Pods of 1500 workloads would be evicted" in markdown
        assert "more do not fit here" in markdown
        assert "| Unschedulable |" in markdown or text != "name"
