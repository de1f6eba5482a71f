import pytest

from capi_sync import Cluster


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
