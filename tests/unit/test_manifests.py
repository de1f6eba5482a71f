import json

import pytest
import yaml

from capi_sync.cli.errors import CommandError
from capi_sync.cli.files.documents import MAX_BYTES, MAX_DEPTH
from capi_sync.cli.files.manifests import read_manifests
from capi_sync.cli.files.own_kinds import read_policies
from capi_sync.cli.files.paths import find_files
from tests.support.validation import HEAD, findings_in, policy_text

CLEAN = policy_text('labels: {a: "1.30", b: ""}\n  annotations: {a: "1.30", b: "", c: é🙂}')
DATA = yaml.safe_load(CLEAN)
NOISE = {
    "metadata": {
        "name": "p",
        "namespace": "team",
        "uid": "1",
        "resourceVersion": "7",
        "generation": 3,
        "creationTimestamp": None,
        "deletionTimestamp": "2026-01-01T00:00:00Z",
        "finalizers": ["capi-sync.io/node-keys"],
        "managedFields": [{"manager": "kubectl", "fieldsV1": {"f:spec": {".": {}}}}],
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"},
    },
    "status": {"matchedNodes": 3, "conditions": [{"type": "Ready", "status": "True"}]},
}
VARIANTS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "comments": "# one\n" + CLEAN.replace("\n", " # two\n"),
    "empty documents": f"---\n---\n# nothing\n---\n{CLEAN}---\n",
    "anchors": policy_text(
        'labels: &all {a: "1.30", b: ""}\n  annotations: {<<: [*all, {a: lost, c: lost}], c: é🙂}'
    ),
    "json": json.dumps(DATA, indent="\t"),
    "kubectl get": yaml.dump({"apiVersion": "v1", "kind": "List", "items": [DATA | NOISE]}),
    "typed list": json.dumps(
        {
            "apiVersion": DATA["apiVersion"],
            "kind": "NodeLabelPolicyList",
            "items": [{"metadata": DATA["metadata"], "spec": DATA["spec"]}],
        }
    ),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "policy.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_policies(read_manifests([str(path)]), "team")

    return read


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_reads_the_same_however_it_was_saved(read, variant):
    ((_, clean),), _ = read(CLEAN)
    ((_, policy),), others = read(VARIANTS[variant])
    assert (policy, others) == (clean, [])
    assert (str(policy.key), policy.spec.labels) == ("team/p", {"a": "1.30", "b": ""})
    assert findings_in(VARIANTS[variant]) == []


def test_other_kinds_are_handed_back(read):
    policies, others = read(f"apiVersion: example.com/v1\nkind: AllowList\n---\n{CLEAN}")
    assert (len(policies), [each.data["kind"] for each in others]) == (1, ["AllowList"])


def test_a_directory_gives_its_manifests_in_order(tmp_path):
    for name in ("b.yaml", "a.JSON", ".a.yaml", "notes.txt"):
        (tmp_path / name).write_text(CLEAN)
    found = find_files([str(tmp_path)], recursive=False)
    files = [document.file for document in read_manifests(found.files)]
    assert files == [str(tmp_path / "a.JSON"), str(tmp_path / "b.yaml")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (policy_text("labels: {a: no, b: 1}"), r'yaml:6: spec.labels\[a\]: .*"no" \(and 1 more: `'),
        (policy_text("machineSelector:"), "yaml:6: spec.machineSelector: has no value"),
        (CLEAN + "---\n" + policy_text(metadata="{name: p, namespace: team}"), "given twice"),
        ("kind: List\nitems:\n- {apiVersion: v1, kind: A}\n- {kind: B}", "yaml:4: apiVersion"),
        ("kind: List\nitems: {}", "yaml:2: a List needs `items`"),
        (policy_text("labels: {a: b, <<: {a: c}}"), "yaml:6: .*Move `<<` to the top"),
        (policy_text("labels: {a: !Ref b}"), "yaml:6: the YAML tag !Ref"),
        (policy_text("labels: {a: {{ .Values.a }}}"), "yaml:6: .*template left unrendered"),
    ],
)
def test_the_first_mistake_is_one_message(read, content, message):
    with pytest.raises(CommandError, match=message) as raised:
        read(content)
    assert raised.value.exit_code == 2


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
PAST_LIMITS = {
    "limit of 8 MiB": "#" * (MAX_BYTES + 1),
    f"limit of {MAX_DEPTH} levels": f"{HEAD}spec: {'[' * 100_000}",
    "aliases expanded": LAUGHS,
    "contains itself": "a: &a [*a]",
    "Save it as UTF-8": "# é".encode("latin-1") + b"\n" + CLEAN.encode(),
}


@pytest.mark.parametrize("message", PAST_LIMITS)
def test_a_file_past_a_limit_is_a_finding(message):
    (finding,) = findings_in(PAST_LIMITS[message])
    assert finding["severity"] == "error"
    assert message in finding["message"]
