"""What `plan` makes of its flags and files, before it needs a cluster."""

import pytest
import yaml

from capi_sync.api.selector import parse_selector
from capi_sync.cli.errors import CommandError
from capi_sync.cli.files import paths
from capi_sync.cli.files.paths import find_files
from tests.support.fleet import a_policy
from tests.support.process import capi_sync

CLUSTER = "apiVersion: cluster.x-k8s.io/v1beta2\nkind: Cluster\nmetadata:\n  name: eu\n"


@pytest.fixture
def tree(tmp_path):
    for name in ("a.yaml", "teams/ml/b.YML", "teams/notes.txt", ".github/ci.yaml", "z.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        policy = a_policy(name[-6:].strip("/")[0], labels={"a": "b"})
        (tmp_path / name).write_text(yaml.safe_dump(policy))
    (tmp_path / "teams/ml/up").symlink_to(tmp_path)
    (tmp_path / "teams/again.yaml").symlink_to(tmp_path / "a.yaml")
    return tmp_path


def test_a_tree_is_read_once_without_what_is_hidden(tree):
    found = find_files([str(tree)], recursive=True)
    assert found.files == [str(tree / name) for name in ("a.yaml", "z.json", "teams/ml/b.YML")]
    assert found.warnings == []


@pytest.mark.parametrize("command", [["validate"], ["apf", "--offline"]])
def test_a_skipped_subdirectory_is_mentioned(tree, command):
    assert f"subdirectory {tree}/teams. Pass -R" in capi_sync(*command, "-f", tree).stderr
    assert "subdirectory" not in capi_sync(*command, "-R", "-f", tree).stderr


def test_validate_reads_a_tree_with_a_bare_kustomization(tree):
    (tree / "kustomization.yaml").write_text("resources: [a.yaml]\n")
    result = capi_sync("validate", "-R", "-f", tree)
    assert (result.returncode, "3 objects checked" in result.stdout) == (0, True)


def test_a_tree_past_the_limit_is_refused(tree, monkeypatch):
    monkeypatch.setattr(paths, "MAX_ENTRIES", 5)
    with pytest.raises(CommandError, match="limit for -R of 5 entries"):
        find_files([str(tree)], recursive=True)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("", []),
        ("a=b, c == d,e!=f", ["a=b", "c=d", "e!=f"]),
        ("a in (x, y),b notin(z),c,!d", ["a in (x,y)", "b!=z", "c", "!d"]),
        ("example.com/a=", ["example.com/a="]),
    ],
)
def test_selectors_are_read_as_kubectl_reads_them(text, meaning):
    assert list(map(str, parse_selector(text).requirements)) == meaning


@pytest.mark.parametrize(
    ("flags", "file", "words"),
    [
        (["--prune"], None, "Name them with -f"),
        (["-l", "a=b"], CLUSTER, "Add --prune"),
        (["--prune", "-l", "a=b,"], CLUSTER, "-l: cannot read"),
        (["--prune", "-l", "a=b c"], CLUSTER, "-l: cannot read"),
        (["--prune", "-l", "a/b/c"], CLUSTER, "at most one '/'"),
        (["--fail-on", "held,evictd"], None, "'evictd' is not one of conflicts, held"),
        ([], CLUSTER + "  labels: {v: 1.30}", ':5: metadata.labels[v]: must be text. Write "1.30"'),
        ([], CLUSTER + "  labels: {env: '${ENV}'}", ":5: metadata.labels[env]: the value"),
        ([], CLUSTER + "  labels: [a]", "must be a map"),
        ([], CLUSTER + "spec: {paused: maybe}", ":5: spec.paused: should be a valid boolean"),
        ([], CLUSTER.replace("v1beta2", "v1"), "Did you mean 'cluster.x-k8s.io/v1beta2'?"),
        ([], CLUSTER.replace("Cluster", "cluster"), "Did you mean 'Cluster'?"),
        ([], CLUSTER.replace("name:", "nom:"), "metadata.name: required"),
        ([], f"{CLUSTER}---\n{CLUSTER}", "Cluster default/eu is given twice"),
        ([], CLUSTER.replace("cluster.x-k8s.io", "db.example.com"), "there is no NodeLabelPolicy"),
    ],
)
def test_a_mistake_is_named(flags, file, words):
    result = capi_sync("plan", *flags, *(["-f", "-"] if file else []), input=file or "")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert words in result.stderr
