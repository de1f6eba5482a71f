import pytest

from capi_sync.controllers.crds import missing_fields


def fields(**properties):
    return {"properties": properties}


@pytest.mark.parametrize(
    ("wanted", "served", "missing"),
    [
        (fields(a={}), fields(a={}, later={}), []),
        (fields(a=fields(b={}, c={})), fields(a=fields(b={})), ["Kind.a.c"]),
        (fields(a=fields(b={})), {}, ["Kind.a"]),
        (fields(a={"items": fields(b={})}), fields(a={"items": {}}), ["Kind.a.b"]),
        ({"additionalProperties": fields(b={})}, {"additionalProperties": {}}, ["Kind.b"]),
        (fields(a={}), {"x-kubernetes-preserve-unknown-fields": True}, []),
    ],
)
def test_the_fields_that_a_served_schema_lacks(wanted, served, missing):
    assert list(missing_fields(wanted, served, "Kind")) == missing
