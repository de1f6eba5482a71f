"""The rules of docs/policies.md on which keys and values a policy gives."""

from tests.support.planner import (
    GATE,
    IN_MD,
    P,
    cluster,
    decide,
    deployment,
    given,
    machine,
    node,
    policy,
    pool,
    rule,
    table,
)

TEAM = {"labelPrefixes": ["team"]}
PROTECTED_EVERYWHERE = (
    "cluster.x-k8s.io/x",
    "capi-sync.io/x",
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
)
PROTECTED = (
    *PROTECTED_EVERYWHERE,
    *(f"@{name}" for name in PROTECTED_EVERYWHERE),
    *(f"{name}:NoSchedule" for name in PROTECTED_EVERYWHERE),
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "beta.kubernetes.io/x",
    "kubelet.kubernetes.io/x",
    "node.kubernetes.io/instance-type",
    "node.kubernetes.io/windows-build",
    "@alpha.kubernetes.io/provided-node-ip",
    "@csi.volume.kubernetes.io/x",
    "@volumes.kubernetes.io/x",
    "@kubeadm.alpha.kubernetes.io/x",
    "@node.alpha.kubernetes.io/x",
    "node.kubernetes.io/x:NoExecute",
    "node.cloudprovider.kubernetes.io/x:NoSchedule",
    "node.cluster.x-k8s.io/uninitialized:NoSchedule",
    "node.cluster.x-k8s.io/outdated-revision:PreferNoSchedule",
    "ToBeDeletedByClusterAutoscaler:NoSchedule",
    "DeletionCandidateOfClusterAutoscaler:PreferNoSchedule",
)


def reads(kind, path, key="a"):
    return [{"key": key, "kind": kind, "fieldPath": path}]


@table(
    rule(
        "labels, annotations and taints are set",
        policy({"a": "1", "@a": "any text", "a:NoSchedule": "3"}),
        after={"a": "1", "@a": "any text", "a:NoSchedule": "3"},
    ),
    rule(
        "a taint needs no value",
        policy(taints=[{"key": "t", "effect": "NoSchedule"}]),
        after={"t:NoSchedule": ""},
    ),
    rule(
        "a new value changes the taint",
        policy({"t:NoSchedule": "2"}),
        node({P: {"t:NoSchedule": "1"}}),
        keys={"t:NoSchedule": ("synced", "1", "2", P)},
        after={"t:NoSchedule": "2"},
    ),
    rule(
        "a new effect makes another taint",
        policy({"t:NoExecute": ""}),
        node({P: {"t:NoSchedule": ""}}),
        keys={"t:NoSchedule": ("removed", "", None, P), "t:NoExecute": ("synced", None, "", P)},
        after={"t:NoExecute": ""},
    ),
    rule(
        "a key that leaves the spec is removed",
        policy({"a": "1"}),
        node({P: {"a": "1", "b": "1", "@c": "1"}}),
        after={"a": "1"},
    ),
)
def test_fixed_keys(objects, expected):
    assert decide(objects, expected) == expected


@table(
    *(
        rule(
            f"it reads {path} of the {kind}",
            cluster({"k": "c1", "@k": "c2"}, topology={"version": "v1.31.0"}),
            machine({**IN_MD, "k": "m1", "@k": "m2"}, failureDomain="z1", version="v1.30.0"),
            deployment({"k": "template"}, {"k": "d1", "@k": "d2"}),
            policy(labelsFrom=reads(kind, path)),
            after={"a": value},
        )
        for kind, path, value in (
            ("Machine", "metadata.name", "m"),
            ("Machine", "metadata.namespace", "fleet"),
            ("Machine", "metadata.labels['k']", "m1"),
            ("Machine", "metadata.annotations['k']", "m2"),
            ("Machine", "spec.failureDomain", "z1"),
            ("Machine", "spec.version", "v1.30.0"),
            ("MachineDeployment", "metadata.name", "md"),
            ("MachineDeployment", "metadata.labels['k']", "d1"),
            ("MachineDeployment", "metadata.annotations['k']", "d2"),
            ("Cluster", "metadata.name", "eu"),
            ("Cluster", "metadata.labels['k']", "c1"),
            ("Cluster", "metadata.annotations['k']", "c2"),
            ("Cluster", "spec.topology.version", "v1.31.0"),
        )
    ),
    rule(
        "MachineDeployment also stands for a MachinePool",
        pool(),
        policy(labelsFrom=reads("MachineDeployment", "metadata.name")),
        after={"a": "mp"},
    ),
    rule(
        "an empty label is a value",
        machine({"k": ""}),
        policy(labelsFrom=reads("Machine", "metadata.labels['k']")),
        after={"a": ""},
    ),
    rule(
        "a missing field keeps the last good value",
        machine(),
        policy(labelsFrom=reads("Machine", "spec.failureDomain")),
        node({P: {"a": "z1"}}, owner="Machine"),
        keys={"a": ("rejected", "z1", "z1", P)},
        steps=[],
        status={P: ("InvalidValue", 1, 0, 0)},
    ),
    rule(
        "an invalid value keeps the last good one, while other keys are written",
        machine(version="v1.30.0+k3s1"),
        policy({"b": "1"}, labelsFrom=reads("Machine", "spec.version")),
        node({P: {"a": "v1"}}, owner="Machine"),
        after={"a": "v1", "b": "1"},
        status={P: ("InvalidValue", 1, 0, 0)},
    ),
    rule(
        "a missing value does not let a lower policy in",
        machine(),
        policy(labelsFrom=reads("Machine", "spec.version")),
        policy({"a": "2"}, name="q"),
        node({P: {"a": "v1"}}, owner="Machine"),
        after={"a": "v1"},
    ),
    rule(
        "a Node without a Machine gets the other keys",
        policy({"b": "1"}, labelsFrom=reads("Machine", "metadata.name")),
        after={"b": "1"},
    ),
)
def test_labels_from(objects, expected):
    assert decide(objects, expected) == expected


@table(
    rule(
        "it copies the labels that start with a prefix",
        machine({"team": "1", "team-b": "2", "a-team": "3", "@team": "4"}),
        policy(propagate=TEAM),
        after={"team": "1", "team-b": "2"},
    ),
    rule(
        "annotations have prefixes of their own",
        machine({"team": "1", "@team": "2"}),
        policy(propagate={"annotationPrefixes": ["team"]}),
        after={"@team": "2"},
    ),
    rule(
        "by default the Machine beats the MachineDeployment, and the Cluster gives nothing",
        cluster({"team-c": "c"}),
        machine({**IN_MD, "team": "m"}),
        deployment({"team": "d", "team-d": "d"}),
        policy(propagate=TEAM),
        after={"team": "m", "team-d": "d"},
    ),
    rule(
        "the earlier kind in from wins",
        cluster({"team": "c"}),
        machine({"team": "m"}),
        policy(propagate=TEAM | {"from": ["Cluster", "Machine"]}),
        after={"team": "c"},
    ),
    rule(
        "a MachineDeployment offers its template, then its own metadata",
        machine(IN_MD),
        deployment({"team": "template"}, {"team": "own", "team-b": "own"}),
        policy(propagate=TEAM),
        after={"team": "template", "team-b": "own"},
    ),
    rule(
        "a MachinePool does the same",
        pool({"team": "template"}, {"team": "own", "team-b": "own"}),
        policy(propagate=TEAM),
        after={"team": "template", "team-b": "own"},
    ),
    rule(
        "a key that its origin drops is removed",
        machine(),
        policy(propagate=TEAM),
        node({P: {"team": "m"}}, owner="Machine"),
        after={},
    ),
    rule(
        "an invalid label in a template is not copied",
        pool({"team": "not valid", "team-b": "1"}),
        policy(propagate=TEAM),
        after={"team-b": "1"},
        problems=[("InvalidValue", P)],
    ),
    rule(
        "labelsFrom beats propagate",
        machine({"team": "copied"}),
        policy(propagate=TEAM, labelsFrom=reads("Machine", "metadata.name", "team")),
        after={"team": "m"},
    ),
    rule(
        "labels beats both",
        machine({"team": "copied"}),
        policy(
            {"team": "fixed"}, propagate=TEAM, labelsFrom=reads("Machine", "metadata.name", "team")
        ),
        after={"team": "fixed"},
    ),
)
def test_propagate(objects, expected):
    assert decide(objects, expected) == expected


@table(
    *(
        rule(
            f"{key} is refused, and the other keys are written",
            policy({key: "x", "a": "1"}),
            after={"a": "1"},
            problems=[("InvalidValue", P)],
        )
        for key in PROTECTED
    ),
    *(
        rule(f"{key} is not protected", policy({key: "x"}), after={key: "x"})
        for key in (
            "node-role.kubernetes.io/worker",
            "node.kubernetes.io/x",
            "@kubernetes.io/os",
            "volumes.kubernetes.io/x",
            "node.cluster.x-k8s.io/x:NoSchedule",
        )
    ),
    rule(
        "labelsFrom cannot write a protected key",
        machine(),
        policy(labelsFrom=reads("Machine", "metadata.name", "kubernetes.io/hostname")),
        after={},
        problems=[("InvalidValue", P)],
    ),
    rule(
        "propagate cannot write a protected key",
        machine(IN_MD),
        policy(propagate={"labelPrefixes": ["cluster."]}),
        after={},
        status={P: ("InvalidValue", 1, 0, 0)},
    ),
    rule(
        "allow-keys admits only the keys that match",
        policy({"kubernetes.io/os": "x", "kubernetes.io/arch": "x"}),
        given(allow_keys="/os$"),
        after={"kubernetes.io/os": "x"},
    ),
    rule(
        "allow-keys matches a taint by its key",
        policy({"node.kubernetes.io/x:NoSchedule": ""}),
        given(allow_keys="/x$"),
        after={"node.kubernetes.io/x:NoSchedule": ""},
    ),
    *(
        rule(
            f"allow-keys never admits {key}",
            policy({key: "x"}),
            given(allow_keys=".*"),
            steps=[],
            problems=[("InvalidValue", P)],
        )
        for key in (
            GATE,
            "@capi-sync.io/applied",
            "@capi-sync.io/taints",
            "@capi-sync.io/once",
            "@capi-sync.io/resources",
        )
    ),
)
def test_protected_keys(objects, expected):
    assert decide(objects, expected) == expected
