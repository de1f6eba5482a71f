"""Models, conditions and Cluster API's helpers, with no cluster."""

import subprocess
import sys

import pytest
from kubernetes.client import V1Secret
from pydantic import SecretStr, ValidationError

from capi_sync import ApiObject, Conditions, Model, Requeue, Resource, condition, find_condition
from capi_sync import cluster_api as capi
from capi_sync.kube.documents import to_document
from capi_sync.runtime.failures import traceback_of


class Spec(Model):
    provider_id: str = ""
    pod_ips: tuple[str, ...] = ()
    replicas: int | None = 1
    note: str | None = None
    password: SecretStr | None = None


class Status(Model):
    conditions: Conditions = ()


class Toy(ApiObject):
    resource = Resource("example.com", ("v1",), "Toy", "toys")
    status: Status = Status()


def toy(**metadata):
    return Toy.model_validate({"metadata": {"name": "a", "namespace": "n", **metadata}})


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"providerID": "a", "podIPs": ["b"], "unknown": 1}, ("a", ("b",))),
        ({"providerId": "a", "podIps": ["b"], "note": "", "notes": "", "other": 1}, ("a", ("b",))),
    ],
)
def test_both_spellings_are_read(document, expected):
    for spec in (Spec.model_validate(document), Spec(**document)):
        assert (spec.provider_id, spec.pod_ips) == expected


def test_what_is_sent():
    spec = Spec(provider_id="a", replicas=None, password=SecretStr("p"))
    sent = {"providerId": "a", "podIps": [], "replicas": None, "password": "p"}
    assert to_document({"spec": [spec]}) == {"spec": [sent]}


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: Spec().model_copy(update={"replica": 1}), "Write 'replicas'"),
        (lambda: condition("Ready", True, "A", "b"), "takes the object first"),
        (lambda: Requeue(after="30s"), "seconds as a number"),
        (lambda: capi.infrastructure_of("Toy"), "pass your own model"),
        (lambda: capi.cluster_of(toy(), capi.Cluster), r"manager.watch\(Cluster\)"),
    ],
)
def test_a_mistake_says_what_to_write(mistake, advice):
    with pytest.raises(TypeError, match=advice):
        mistake()


def test_a_models_error_does_not_quote_its_input():
    with pytest.raises(ValidationError) as raised:
        Spec(replicas="hunter2")
    assert "hunter2" not in str(raised.value)
    password = b"hunter2"
    with pytest.raises(ValidationError) as raised:
        V1Secret(string_data={"password": password})
    assert ("hunter2" in str(raised.value), "hunter2" in traceback_of(raised.value)) == (
        True,
        False,
    )


@pytest.mark.parametrize(
    ("holds", "status"),
    [
        ("False", "False"),
        ("Unknown", "Unknown"),
        (None, "Unknown"),
        (2, "True"),
        ("false", "False"),
        ("10.0.0.1", "True"),
    ],
)
def test_a_condition_and_finding_it(holds, status):
    obj = toy()
    obj = obj.model_copy(update={"status": Status(conditions=[condition(obj, "A", holds, "B")])})
    assert (find_condition(obj, "A").status, find_condition(obj, "B")) == (status, None)


@pytest.mark.parametrize(
    ("reference", "status"),
    [
        ({"apiVersion": "example.com/v1"}, {"infrastructureReady": True}),
        ({"apiGroup": "example.com"}, {"initialization": {"infrastructureProvisioned": True}}),
    ],
    ids=["v1beta1", "v1beta2"],
)
def test_both_versions_read_the_same(reference, status):
    spec = {"infrastructureRef": reference | {"kind": "Toy", "name": "t"}, "clusterName": "a"}
    spec["bootstrap"] = {"dataSecretName": "data"}
    metadata = {"name": "a", "namespace": "n"}
    cluster = capi.Cluster.model_validate({"metadata": metadata, "spec": spec, "status": status})
    machine = capi.Machine.model_validate({"metadata": metadata, "spec": spec})
    pool = {"metadata": metadata, "spec": {"clusterName": "a", "template": {"spec": spec}}}
    for owner in (cluster, machine, capi.MachinePool.model_validate(pool)):
        assert capi.infrastructure_of(Toy)(owner) == [("n", "t")]
        assert capi.infrastructure_of(capi.Machine)(owner) == []
    new = capi.Cluster.model_validate({"metadata": metadata})
    assert [capi.may_provision(machine, each) for each in (cluster, new, None)] == [1, 0, 0]


@pytest.mark.parametrize(
    ("annotations", "cluster_paused", "expected"),
    [
        ({}, False, ("False", "NotPaused")),
        ({}, True, ("True", "Paused")),
        ({"cluster.x-k8s.io/paused": ""}, False, ("True", "Paused")),
    ],
)
def test_the_paused_condition(annotations, cluster_paused, expected):
    cluster = capi.Cluster(metadata={"name": "c"}, spec={"paused": cluster_paused})
    found = capi.paused_condition(toy(annotations=annotations), cluster)
    assert (found.status, found.reason) == expected


def test_externally_managed():
    mark = {"cluster.x-k8s.io/managed-by": ""}
    objects = toy(), toy(labels=mark), toy(annotations=mark)
    assert list(map(capi.is_externally_managed, objects)) == [False, True, True]


def test_importing_the_package_loads_nothing_else():
    code = "import capi_sync, sys; print([m for m in sys.modules if m.startswith(('capi', 'pyd'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['capi_sync']\n"
