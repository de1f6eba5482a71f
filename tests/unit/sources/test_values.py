"""Labels from providers' objects and tables, by each rule of docs/values.md."""

import pytest

from capi_sync.api.meta import Resource
from capi_sync.fleet.providers import contract_version
from capi_sync.sources.policy.values.fields import Fields, keeping
from capi_sync.sources.settings import parse_link
from tests.support.planner import (
    GATE,
    LATER,
    P,
    cluster,
    decide,
    deployment,
    given,
    machine,
    node,
    policy,
    rule,
    table,
)

ON = given(infrastructure=True)
SECRET = "hunter2"
CLAIM = {"metal3.io/BareMetalHost": "elsewhere/h"}
LOOKUP = {"lookup": {"configMap": "cmdb", "key": "t.csv", "match": "Serial", "take": "Row"}}
DEFAULT, OLD = {"default": "none"}, node({P: {"k": "old"}}, owner="Machine")


def on(kind="Metal3Machine", keys=None, **spec):
    reference = {"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": kind, "name": "i"}
    return machine(keys, infrastructureRef=reference, **spec)


def thing(kind, name, labels=None, annotations=None, meta=None, **fields):
    metadata = {"name": name, "namespace": "fleet", "labels": labels, "annotations": annotations}
    return {"kind": kind, "metadata": metadata | (meta or {}), **fields}


def host(labels=None, annotations=None, **status):
    return thing(
        "BareMetalHost", "h", labels, annotations, spec={"userData": SECRET}, status=status
    )


def csv(text, namespace="fleet"):
    return {
        "kind": "ConfigMap",
        "metadata": {"name": "cmdb", "namespace": namespace},
        "data": {"t.csv": text},
    }


def read(path, kind="Host", once=False, **more):
    extra = {"propagation": "OnInitialization"} if once else {}
    return policy(labelsFrom=[{"key": "k", "kind": kind, "fieldPath": path, **more}], **extra)


def copy(*kinds, **prefixes):
    return policy(propagate={"from": list(kinds), **(prefixes or {"labelPrefixes": ["k"]})})


METAL = on(), thing("Metal3Machine", "i", annotations=CLAIM)
ROWS = csv("Serial,Row\ns1,R 1\ns2,\n")
GATED = node(theirs={GATE: ""}, born=LATER)
OWNED = {"ownerReferences": [{"kind": "VSphereMachine", "name": "i"}]}


def gives(name, *objects, value, **more):
    return rule(name, *objects, after={"k": value}, **more)


def keeps(name, *objects, why, state="rejected"):
    keys = {"k": (state, "old", "old", P)}
    return rule(name, *objects, OLD, keys=keys, **({"reasons": {"k": why}} if why else {}))


@table(
    gives("a host's field", ON, *METAL, host(a={"b": "x"}), read("status.a.b"), value="x"),
    gives("a host's name", ON, *METAL, host(), read("metadata.name"), value="h"),
    gives(
        "a label", ON, *METAL, host({"a.io/b": "x"}), read("metadata.labels['a.io/b']"), value="x"
    ),
    gives("an item", ON, *METAL, host(a=[{"b": "x"}]), read("status.a[0]['b']"), value="x"),
    gives("a number", ON, *METAL, host(a=0), read("status.a", **DEFAULT), value="0"),
    gives("a boolean", ON, *METAL, host(a=False), read("status.a", **DEFAULT), value="false"),
    gives("a missing field", ON, *METAL, host(), read("status.a.b", **DEFAULT), value="none"),
    gives("an empty field", ON, *METAL, host(a=""), read("status.a", **DEFAULT), value="none"),
    gives("an empty default", ON, *METAL, host(), read("status.a", default=""), value=""),
    gives(
        "an address loses its credentials",
        *(
            ON,
            on(),
            thing(
                "Metal3Machine", "i", spec={"image": {"url": f"http://u:{SECRET}@h/a?t={SECRET}"}}
            ),
        ),
        read("spec.image.url", "InfrastructureMachine", transform=["Sanitize"]),
        value="http-h-a",
    ),
    gives(
        "a host that the machine owns",
        *(ON, on("VSphereMachine"), thing("VSphereMachine", "i"), read("status.host")),
        thing("VSphereVM", "other", status={"host": "no"}),
        thing("VSphereVM", "vm", meta=OWNED, status={"host": "esx1"}),
        value="esx1",
    ),
    gives(
        "a host in another namespace",
        *(ON, on("TinkerbellMachine"), read("metadata.name")),
        thing(
            "TinkerbellMachine",
            "i",
            spec={"hardwareName": "hw"},
            status={"targetNamespace": "tink"},
        ),
        thing("Hardware", "hw", meta={"namespace": "tink"}),
        value="hw",
    ),
    gives(
        "a path that a flag admits",
        given(infrastructure=True, allow_field_paths=[r"^spec\.userData$"]),
        *(*METAL, host(), read("spec['userData']")),
        value=SECRET,
    ),
    gives("the Node's name", read("metadata.name", "Node"), value="n"),
    gives("its providerID", read("spec.providerID", "Node", transform=["Sanitize"]), value="id-n"),
    gives(
        "a row, then the steps",
        *(ON, *METAL, host(serial="S1"), ROWS),
        read("status.serial", **LOOKUP, transform=["Lowercase", "Sanitize"]),
        value="r-1",
    ),
    gives(
        "a row for an old kind",
        *(
            machine(version="v1"),
            csv("Serial,Row\nv1,old"),
            read("spec.version", "Machine", **LOOKUP),
        ),
        value="old",
    ),
    *(
        gives(
            name,
            ON,
            *METAL,
            host(**status),
            ROWS,
            read("status.s", **LOOKUP, **DEFAULT),
            value="none",
        )
        for name, status in {"no row": {"s": "s9"}, "no cell": {"s": "s2"}, "no serial": {}}.items()
    ),
    keeps(
        "no flag",
        *METAL,
        host(),
        read("status.a", **DEFAULT),
        why="the manager runs without --infrastructure",
    ),
    keeps(
        "no field", ON, *METAL, host(), read("status.a"), why="the BareMetalHost has no status.a"
    ),
    keeps(
        "a list",
        ON,
        *METAL,
        host(a=[1]),
        read("status.a", **DEFAULT),
        why="status.a of BareMetalHost fleet/h is a list or an object",
    ),
    keeps(
        "nothing is left",
        ON,
        *METAL,
        host(a="?"),
        read("status.a", transform=["Sanitize"], **DEFAULT),
        why="Sanitize leaves nothing of '?'",
    ),
    keeps(
        "two hosts",
        ON,
        on("VSphereMachine"),
        thing("VSphereMachine", "i"),
        read("status.a", **DEFAULT),
        *(thing("VSphereVM", name, meta=OWNED) for name in "ab"),
        why="VSphereMachine fleet/i owns more than one VSphereVM",
    ),
    *(
        keeps(name, *objects, read("status.a", **DEFAULT), state=state, why="")
        for name, (state, *objects) in {
            "no host": ("stale", ON, *METAL),
            "no claim": ("stale", ON, on(), thing("Metal3Machine", "i"), host()),
            "no infrastructure machine": ("stale", ON, on(), host()),
            "no Machine": ("stale", ON, host()),
            "no link": ("stale", ON, on("AWSMachine"), thing("AWSMachine", "i")),
            "forbidden": ("rejected", ON | {"forbidden": ["BareMetalHost"]}, *METAL, host()),
            "not listed": ("held", ON | {"listing": ["Metal3Machine"]}, *METAL, host()),
        }.items()
    ),
    *(
        keeps(name, ON, *METAL, host(), *objects, read("status.s", **LOOKUP, **DEFAULT), why=why)
        for name, (why, *objects) in {
            "no table": ("there is no ConfigMap fleet/cmdb with the label capi-sync.io/inventory",),
            "another namespace's table": ("", csv("Serial,Row\na,b", "other")),
            "no column": (
                "t.csv in ConfigMap fleet/cmdb: it has no column 'Row'. Line 1 has 'Serial'",
                csv("Serial\na"),
            ),
            "no UTF-8": (
                't.csv in ConfigMap fleet/cmdb: it is not text in UTF-8. Export it as "CSV UTF-8"',
                csv("") | {"data": {}, "binaryData": {"t.csv": "//4="}},
            ),
        }.items()
    ),
)
def test_labels_from(objects, expected):
    assert decide(objects, expected) == expected


@pytest.mark.parametrize(
    "path", ["spec.userData", "spec['userData']", "metadata.annotations['a']", "metadata.labels"]
)
@pytest.mark.parametrize("more", [{}, DEFAULT, LOOKUP], ids=["plain", "default", "lookup"])
def test_a_path_that_may_hold_a_secret_is_refused(path, more):
    objects = [ON, *METAL, host(annotations={"a": SECRET}), ROWS, read(path, **more)]
    result = decide(objects, ["after", "status", "messages", "reasons"])
    assert (result["after"], result["status"][P][0]) == ({}, "InvalidValue")
    assert "may hold a secret" in result["messages"][P]
    assert SECRET not in str(result)


BOTH = copy("Host", "InfrastructureMachine")
K = {"k": "host"}


@table(
    rule(
        "the earlier kind wins",
        *(
            ON,
            on(),
            thing("Metal3Machine", "i", {"k": "i", "k2": "i", "x": "i"}, CLAIM),
            host(K),
            BOTH,
        ),
        after={"k": "host", "k2": "i"},
    ),
    rule(
        "a dropped label goes, after live reads",
        *(ON, *METAL, host(), copy("Host"), OLD),
        after={},
        reads=[
            "BareMetalHost/fleet/h",
            "Cluster/fleet/eu",
            "Machine/fleet/m",
            "Metal3Machine/fleet/i",
            "NodeLabelPolicy/capi-sync-system",
            "NodeLabelPolicy/fleet",
        ],
    ),
    rule(
        "a label falls to its default only after live reads",
        *(ON, *METAL, host(s="s2"), ROWS, read("status.s", **LOOKUP, **DEFAULT), OLD),
        after={"k": "none"},
        reads=[
            "BareMetalHost/fleet/h",
            "Cluster/fleet/eu",
            "ConfigMap/fleet/cmdb",
            "Machine/fleet/m",
            "Metal3Machine/fleet/i",
            "NodeLabelPolicy/capi-sync-system",
            "NodeLabelPolicy/fleet",
        ],
    ),
    rule(
        "a host that is restored without its status",
        *(ON, *METAL, thing("BareMetalHost", "h"), read("status.a", **DEFAULT), OLD),
        after={"k": "old"},
    ),
    gives(
        "a new Node whose host has no status",
        *(ON, *METAL, thing("BareMetalHost", "h"), read("status.a", **DEFAULT)),
        value="none",
    ),
    rule("a host that is gone", ON, *METAL, copy("Host"), OLD, after={"k": "old"}),
    rule("a Machine that is gone", ON, host(), copy("Host"), OLD, after={"k": "old"}),
    rule(
        "its absence promotes no later kind",
        *(ON, on(), thing("Metal3Machine", "i", {"k": "i"}, CLAIM), BOTH, OLD),
        after={"k": "old"},
    ),
    rule(
        "a provider without hosts",
        ON,
        on("AWSMachine"),
        thing("AWSMachine", "i"),
        BOTH,
        OLD,
        after={},
    ),
    rule(
        "an unreadable kind is reported",
        *(ON | {"forbidden": ["BareMetalHost"]}, *METAL, copy("Host"), OLD),
        after={"k": "old"},
        status={P: ("InvalidValue", 1, 0, 0)},
    ),
    rule("no flag", *METAL, host(), copy("Host"), OLD, after={"k": "old"}),
    rule(
        "annotations are not copied, nor the link's",
        *(ON, *METAL, host(annotations={"metal3.io/a": SECRET})),
        policy(
            propagate={
                "from": ["Host", "InfrastructureMachine", "Machine"],
                "annotationPrefixes": ["m"],
                "labelPrefixes": ["k"],
            }
        ),
        after={},
    ),
    rule(
        "unless a flag admits them",
        given(infrastructure=True, allow_field_paths=[r"annotations\['a"]),
        *(
            *METAL,
            host(annotations={"a": "1", "b": SECRET}),
            copy("Host", annotationPrefixes=["a", "b"]),
        ),
        after={"@a": "1"},
    ),
    *(
        rule(
            f"a gated Node waits for the list, {name}",
            *(ON | {"listing": ["BareMetalHost", "ConfigMap"]}, *METAL, each, GATED),
            after={GATE: ""},
            status={P: ("Progressing", 1, 0, 0)},
        )
        for name, each in {
            "for a field": read("status.a", **DEFAULT),
            "for a table": read("metadata.name", "Node", **LOOKUP),
            "to propagate": copy("Host"),
            "to set once": read("status.a", once=True),
        }.items()
    ),
    rule("but not for a missing host", ON, *METAL, read("status.a"), GATED, after={}),
    rule(
        "a changed row is a disruption",
        *(csv("Serial,Row\nn,new"), OLD),
        policy(
            labelsFrom=read("metadata.name", "Node", **LOOKUP)["spec"]["labelsFrom"],
            rollout={"batchSize": 1},
        ),
        limited=[P],
    ),
)
def test_propagate_and_the_gate(objects, expected):
    assert decide(objects, expected) == expected


PAUSED = {"conditions": [{"type": "Paused", "status": "True"}]}
UNREPORTED = {
    "no status": None,
    "only a pause": PAUSED,
    "not ready": {"ready": False, "conditions": [{"type": "Ready", "status": "False"}]},
    "not provisioned": {"initialization": {"provisioned": False}},
    "being inspected": {"provisioning": {"state": "inspecting"}},
    "an unset boolean": PAUSED | {"a": False},
    "an unset number": PAUSED | {"a": 0},
    "an unset text": PAUSED | {"a": ""},
}
REPORTED = {
    "ready": {"ready": True},
    "provisioned": {"initialization": {"provisioned": True}},
    "a ready condition": {"conditions": [{"type": "Ready", "status": "True"}]},
    "a provisioned host": {"provisioning": {"state": "provisioned"}},
    "a host that another provisioned": {"provisioning": {"state": "externally provisioned"}},
}


def with_status(kind, status):
    if kind == "Host":
        return ON, *METAL, thing("BareMetalHost", "h", status=status)
    return ON, on("AWSMachine"), thing("AWSMachine", "i", status=status)


@pytest.mark.parametrize("kind", ["InfrastructureMachine", "Host"])
@pytest.mark.parametrize(
    ("status", "state", "value"),
    [
        *(pytest.param(each, "stale", "old", id=name) for name, each in UNREPORTED.items()),
        *(pytest.param(each, "synced", "none", id=name) for name, each in REPORTED.items()),
        pytest.param({"ready": True, "a": False}, "synced", "false", id="a reported boolean"),
        pytest.param({"ready": False, "a": "stopped"}, "synced", "stopped", id="a filled field"),
    ],
)
def test_a_status_counts_once_it_says_provisioned_or_ready(kind, status, state, value):
    objects = [*with_status(kind, status), read("status.a", kind, **DEFAULT), OLD]
    assert decide(objects, ["keys"])["keys"] == {"k": (state, "old", value, P)}


ONCE = read("status.a", "InfrastructureMachine", once=True, **DEFAULT), node(born=LATER)
TINK = ON, on("TinkerbellMachine"), thing("Hardware", "hw", K), copy("Host"), OLD


@table(
    rule("set once: waits", *with_status("", PAUSED), *ONCE, after={}, ledger={}),
    gives("set once: ready", *with_status("", {"ready": True}), *ONCE, value="none"),
    *(
        rule(
            f"the gate, {name}",
            *with_status(kind, status),
            *(read("status.a", kind, **DEFAULT), GATED),
            after={"k": "none"} | gate,
        )
        for name, kind, status, gate in (
            ("before a machine reports", "InfrastructureMachine", PAUSED, {GATE: ""}),
            ("after that", "InfrastructureMachine", {"ready": True}, {}),
            ("with a host, which need never report", "Host", PAUSED, {}),
        )
    ),
    *(
        gives(name, *TINK, thing("TinkerbellMachine", "i", **fields), value=value)
        for name, status, value in (
            ("the host's namespace is not reported yet", PAUSED, "old"),
            ("it is the machine's own", {"ready": True}, "host"),
        )
        for fields in [{"spec": {"hardwareName": "hw"}, "status": status}]
    ),
)
def test_what_waits_for_a_status(objects, expected):
    assert decide(objects, expected) == expected


BY_NAME = read("metadata.name", "Node", **LOOKUP, **DEFAULT, transform=["Sanitize"])
INVALID, SYNCED = {P: ("InvalidValue", 1, 0, 0)}, {P: ("Synced", 1, 1, 0)}


def having(value, key="k"):
    return node({P: {key: value}}, owner="Machine")


@table(
    *(
        gives(name, csv(text), BY_NAME, OLD, value="old", status=INVALID)
        for name, text in {
            "its row is gone": "Serial,Row\nother,a\n",
            "every row is gone": "Serial,Row\n(0 rows)\n",
            "the file is cut off": "Serial,Row\nother,a\not",
            "stray quotes swallow its row": 'Serial,Row\na,"x\nn,old\nb,y"\n',
            "its row is short": "Serial,Group,Row,Tenant\na,b,c,d\nn,r1,blue\n",
            "a letter would be lost": "Serial,Row\nn,東京 1\n",
        }.items()
    ),
    gives("its cell is emptied", csv("Serial,Row\nn,\n"), BY_NAME, OLD, value="none"),
    gives("it never had a row", ROWS, BY_NAME, value="none"),
    gives("and keeps the default", ROWS, BY_NAME, having("none"), value="none", status=SYNCED),
    rule("no row at all is no default", csv("Serial,Row\n(0 rows)\n"), BY_NAME, after={}),
    *(
        gives(name, csv(f"Serial,Row\nn,{cell}"), BY_NAME, having(had), value=value, **more)
        for name, cell, had, value, more in (
            ("an upgrade keeps a lost accent", "Zürich", "Z-rich", "Z-rich", {"status": INVALID}),
            ("and lost letters", "東京 1", "1", "1", {"status": INVALID}),
            ("until it is set by hand", "Zürich", "Zurich", "Zurich", {"status": SYNCED}),
            ("or the cell changes", "Genève", "Z-rich", "Geneve", {}),
        )
    ),
)
def test_a_label_outlives_its_row(objects, expected):
    assert decide(objects, expected) == expected


INSTANCE = "app.kubernetes.io/instance"


@pytest.mark.parametrize(
    "key",
    [
        INSTANCE,
        "app.kubernetes.io/managed-by",
        "argocd.argoproj.io/instance",
        "@argocd.argoproj.io/tracking-id",
        "kustomize.toolkit.fluxcd.io/name",
        "helm.toolkit.fluxcd.io/namespace",
        "helm.sh/chart",
        "@meta.helm.sh/release-name",
        "applyset.kubernetes.io/part-of",
        "@kubectl.kubernetes.io/last-applied-configuration",
        "kapp.k14s.io/app",
        "objectset.rio.cattle.io/hash",
        "@configsync.gke.io/resource-id",
        "@config.k8s.io/owning-inventory",
    ],
)
def test_no_prefix_copies_a_tracking_key(key):
    plain = {"app.kubernetes.io/name": "a", "overwhelm.sh/a": "b"}
    prefixes = [key.lstrip("@"), "app.kubernetes.io/", "o"]
    every = copy("Machine", "Cluster", labelPrefixes=prefixes, annotationPrefixes=prefixes)
    objects = [machine({key: "x"} | plain), cluster({key: "x"}), every]
    assert decide(objects, ["after", "problems"]) == {"after": plain, "problems": []}


APPS, TRACKED = copy("Machine", labelPrefixes=["app."]), machine({INSTANCE: "new"})


@table(
    rule(
        "nor from a host",
        ON,
        *METAL,
        host({INSTANCE: "x"}),
        copy("Host", labelPrefixes=["a"]),
        after={},
    ),
    rule(
        "one that was copied before stays",
        *(TRACKED, APPS, having("x", INSTANCE)),
        keys={INSTANCE: ("stale", "x", "x", P)},
    ),
    rule(
        "until it is pruned", given(prune="stale"), TRACKED, APPS, having("x", INSTANCE), after={}
    ),
    rule(
        "or removed by hand",
        *(TRACKED, APPS, node({P: {INSTANCE: "x"}}, owner="Machine", lost=[INSTANCE])),
        after={},
        ledger={},
    ),
    rule(
        "a policy may name it",
        TRACKED,
        read(f"metadata.labels['{INSTANCE}']", "Machine", key=INSTANCE),
        after={INSTANCE: "new"},
    ),
)
def test_tracking_keys(objects, expected):
    assert decide(objects, expected) == expected


HINT = "capacity.cluster-autoscaler.kubernetes.io/labels"
OPTED_IN = {"@capi-sync.io/autoscaler-hints": "true"}


def test_a_hint_takes_a_row_but_no_default_for_what_is_not_known_yet():
    group, zone = deployment(own=OPTED_IN, failureDomain="s1"), csv("Serial,Row\ns1,r1")
    by_zone = read("spec.failureDomain", "Machine", **LOOKUP)
    hints = decide([group, zone, by_zone], ["hints"])["hints"]
    assert hints[HINT] == "k=r1"
    hinted = deployment(own=OPTED_IN | {f"@{key}": text for key, text in hints.items()})
    assert decide([hinted, by_zone], ["hints"])["hints"] == {}
    for kind in ("Node", "Machine", "Host"):
        unknown = read("metadata.name", kind, **DEFAULT)
        assert decide([ON, group, unknown], ["hints"])["hints"] == {}


@pytest.mark.parametrize(
    ("labels", "contract", "version"),
    [
        ({"v1beta2": "v1beta2", "v1beta1": "v1beta1"}, "v1beta2", "v1beta2"),
        ({"v1beta2": "v1beta2", "v1beta1": "v1beta1"}, "v1beta1", "v1beta1"),
        ({"v1beta1": "v1beta2_v1beta1", "v1alpha4": "v1"}, "v1beta2", "v1beta2"),
        ({"v1beta1": "v2alpha1_v1beta10_v1beta9"}, "v1beta2", "v1beta10"),
        ({"v1beta2": "v2beta1_v1"}, "v1beta2", "v1"),
        ({"v1beta2": "v1"}, "v1beta1", None),
    ],
)
def test_the_version_that_cluster_api_reads(labels, contract, version):
    labels = {f"cluster.x-k8s.io/{name}": each for name, each in labels.items()}
    assert contract_version(labels, contract) == version


@pytest.mark.parametrize(
    "text",
    [
        "A",
        "A=Secret",
        "A=Secret.core",
        "a=B.c.io",
        "A=B.c.io:name",
        "A=B.c.io:spec.a:spec.b:spec.c",
    ],
)
def test_a_bad_link_is_refused(text):
    with pytest.raises(ValueError, match="is not"):
        parse_link(text)


@pytest.mark.parametrize(
    ("url", "kept"),
    [
        ("https://h/a?user=ci@corp.com&sig=SECRET", "https://h/a"),
        ("https://u:SECRET@h:8/a?user=ci@corp.com&sig=SECRET", "https://h:8/a"),
        ("https://h:8?user=ci@corp.com&sig=SECRET#SECRET", "https://h:8"),
        ("https://u:SEC/R@ET@h/a", "https://h/a"),
        ("https://u:SEC?RET@h/a", "https://h/a"),
        ("https://SECRET@h/a", "https://h/a"),
        ("https://u@corp.com:SECRET@h/a", "https://h/a"),
        ("oci://quay.io:5000/os@sha256:ab", "oci://quay.io:5000/os@sha256:ab"),
        ("see http://[fd00::1]:80/a?SECRET@x for more", "see http://[fd00::1]:80/a for more"),
    ],
)
def test_a_url_loses_its_credentials(url, kept):
    model = keeping(Resource("g", ("v1",), "K", "ks"), Fields(frozenset(["status.url"])), ())
    obj = model.model_validate({"metadata": {"name": "a"}, "status": {"url": url}})
    assert obj.kept["status.url"] == kept
