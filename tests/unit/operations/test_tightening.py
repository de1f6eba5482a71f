import pytest

from capi_sync.api.budget import BudgetSpec
from capi_sync.operations.tightening import is_tighter

LIVE = {
    "clusterSelector": {"matchLabels": {"env": "prod"}},
    "maxDisruptedNodes": "20%",
    "batchSize": 5,
    "counts": ["LabelChanged", "LabelRemoved"],
}


@pytest.mark.parametrize(
    ("edit", "tighter"),
    [
        ({}, False),
        ({"maxDisruptedNodes": "9%"}, True),
        ({"maxDisruptedNodes": "100%"}, False),
        ({"maxDisruptedNodes": 50}, True),
        ({"maxDisruptedNodes": None}, False),
        ({"maxStrandedWorkloads": 0}, True),
        ({"batchSize": 4}, True),
        ({"interval": "2m"}, True),
        ({"interval": "60s"}, False),
        ({"counts": ["LabelChanged"]}, False),
        ({"counts": ["PodsHarmed"]}, True),
        ({"clusterSelector": {}}, True),
        ({"allNamespaces": True}, True),
    ],
)
def test_an_edit_is_tighter_if_it_could_hold_or_delay_more(edit, tighter):
    new, old = (BudgetSpec.model_validate(each) for each in (LIVE | edit, LIVE))
    assert is_tighter(new, old) == tighter
