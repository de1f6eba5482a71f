import pytest

from capi_sync import Cluster
from capi_sync.cluster_api import Machine, is_paused


def cluster(status):
    return Cluster.model_validate({"metadata": {"name": "eu"}, "status": status})


def condition(type, status):
    return {"conditions": [{"type": type, "status": status}]}


@pytest.mark.parametrize(
    ("status", "initialized"),
    [
        ({"phase": "Provisioning"}, False),
        ({"initialization": {"infrastructureProvisioned": True}}, False),
        ({"initialization": {"controlPlaneInitialized": True}}, True),
        ({"controlPlaneReady": True}, True),
        ({"controlPlaneReady": False, **condition("ControlPlaneInitialized", "True")}, True),
        (condition("ControlPlaneInitialized", "False"), False),
        (condition("InfrastructureReady", "True"), False),
    ],
)
def test_whether_the_control_plane_was_initialised_in_either_version(status, initialized):
    assert cluster(status).status.control_plane_initialized == initialized


def test_other_conditions_are_no_change():
    assert cluster(condition("Available", "True")).reads_same(
        cluster(condition("Available", "False"))
    )


@pytest.mark.parametrize(
    ("cluster", "own", "paused"),
    [
        ({"spec": {"paused": True}}, {}, True),
        ({}, {"cluster.x-k8s.io/paused": "false"}, True),
        ({"metadata": {"name": "c", "annotations": {"cluster.x-k8s.io/paused": ""}}}, {}, False),
        ({}, {}, False),
    ],
)
def test_an_object_is_paused_as_in_cluster_api(cluster, own, paused):
    metadata = {"name": "m", "annotations": own}
    machine = Machine.model_validate({"metadata": metadata, "spec": {"clusterName": "c"}})
    assert (
        is_paused(machine, Cluster.model_validate({"metadata": {"name": "c"}} | cluster)) == paused
    )
