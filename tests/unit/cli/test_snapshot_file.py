"""A stored snapshot opens whole, and a bad one is refused with the cause."""

import codecs
import gzip
import json

import pytest

from tests.support.process import ROOT, capi_sync

# It was taken from real API servers. It stands for what users have stored: never edit it.
STORED = (ROOT / "tests/cases/snapshot-v1.jsonl").read_bytes()
LINES = STORED.splitlines(keepends=True)


def plan(tmp_path, content):
    (tmp_path / "fleet.snapshot").write_bytes(content)
    (tmp_path / "none").mkdir(exist_ok=True)
    flags = "--prune", "-f", tmp_path / "none", "-o", "json"
    return capi_sync("plan", "--snapshot", tmp_path / "fleet.snapshot", *flags)


SAVED_AS = {
    "it is": STORED,
    "CRLF": STORED.replace(b"\n", b"\r\n"),
    "a BOM": codecs.BOM_UTF8 + STORED,
    "empty lines": STORED.replace(b"\n", b"\n\n"),
    "no last newline": STORED.rstrip(),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_version_1_opens_whole(tmp_path, content):
    found = json.loads(plan(tmp_path, content).stdout)
    avx = "feature.node.kubernetes.io/avx"
    assert [(each["node"], each["key"], each["new"]) for each in found["changes"]] == [
        ("a", avx, None), ("a", "team", None), ("a", "t:PreferNoSchedule", None),
        ("b", avx, None), ("b", "t:PreferNoSchedule", None),
    ]  # fmt: skip
    assert [(each["name"], each["effect"]) for each in found["impact"]] == [
        ("agent", "Evicted"), ("agent", "Unschedulable"), ("solo", "Unschedulable"),
    ]  # fmt: skip
    assert "says nothing of workloads without Pods" in found["impactUnknown"][0]["reason"]
    assert [each["name"] for each in found["deleted"]] == ["fleet/guard", "avx", "fleet/team"]
    assert found["unread"] == ["cluster fleet/lost", "cluster fleet/new"]


def without(words):
    [line] = [each for each in LINES if words in each][:1]
    return STORED.replace(line, b"", 1)


REFUSED = {
    "empty": (b"", "is cut short"),
    "cut in its header": (STORED[:100], "is cut short"),
    "cut in a line": (STORED[: len(STORED) // 2], "is cut short"),
    "cut after a line": (b"".join(LINES[:-2]), "is cut short"),
    "cut in its last line": (STORED[:-3], "is cut short"),
    "a later format": (STORED.replace(b'"version":1', b'"version":3', 1), "later format version 3"),
    "a Node is missing": (without(b'"manager":"kubelet"'), "is damaged"),
    "a section is missing": (without(b'"lines":0'), "of its"),
    "a wrong value": (STORED.replace(b'"constraints":0', b'"constraints":9'), "its checksum"),
    "a wrong name": (STORED.replace(b"nodeSelector", b"nodeSelectoR"), "its checksum"),
    "version 0": (STORED.replace(b'"version":1', b'"version":0', 1), "is damaged"),
    "two in one": (STORED * 2, "something follows its end"),
    "compressed": (gzip.compress(STORED, mtime=0), "is not a snapshot"),
    "a manifest": (b"kind: Cluster\n", "is not a snapshot"),
    "a long line": (LINES[0] + b" " * 33 * 2**20, "is too large"),
}


@pytest.mark.parametrize(("content", "words"), REFUSED.values(), ids=REFUSED)
def test_a_bad_snapshot_is_refused(tmp_path, content, words):
    result = plan(tmp_path, content)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr.splitlines()[-1]


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(2**29 + 1)
    result = capi_sync("status", "--snapshot", tmp_path / "large")
    assert (result.returncode, "too large: the limit is 512 MiB" in result.stderr) == (2, True)


def test_version_1_cannot_judge_a_control_plane(tmp_path):
    (file := tmp_path / "fleet.snapshot").write_bytes(STORED)
    plane = {"apiVersion": "controlplane.cluster.x-k8s.io/v1beta2", "kind": "KubeadmControlPlane"}
    plane["metadata"] = {"name": "a", "namespace": "fleet"}
    flags = "-f", "-", "-o", "json", "--changed-only", "--fail-on=evicted"
    result = capi_sync("plan", "--snapshot", file, *flags, input=json.dumps(plane))
    found = json.loads(result.stdout)
    assert (result.returncode, found["unread"]) == (2, ["KubeadmControlPlane fleet/a"])
    assert any("version 1 has no KubeadmControlPlane" in each for each in found["warnings"])
