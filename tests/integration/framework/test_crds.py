"""Any ordinary model gives a CRD that round-trips its values, or an error that names the field."""

import json
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from itertools import count
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import Field, create_model

from capi_sync import ApiObject, Model, Resource, custom_resource_definition
from capi_sync.kube.documents import to_document
from envtest import ApiError
from tests.support.waiting import wait_for

SERIAL = count()


class Colour(Enum):
    RED, BLUE = "r.d", "blue"


class Tree(Model):
    children: list["Tree"] = Field(default_factory=list)


numbers, words = st.integers(-(2**53), 2**53), st.text("ab é🙂", max_size=3)
LEAVES = [
    (str, words),
    (int, numbers),
    (bool, st.booleans()),
    (float, st.floats(-1e9, 1e9, allow_subnormal=False)),
    (int | str, numbers | words),
    (int | float, numbers | st.just(0.5)),
    (Annotated[int, Field(gt=0, lt=9)], st.integers(1, 8)),
    (Annotated[float, Field(gt=0, ge=-1, le=1)], st.sampled_from([0.5, 1.0])),
    (Annotated[int, Field(gt=0)] | Annotated[str, Field(pattern="%$")], st.sampled_from([1, "5%"])),
    (Annotated[str, Field(min_length=1, pattern="^a", examples=["a"])], st.just("ab")),
    (Literal["a"], st.just("a")),
    (Literal["a", 1, None], st.sampled_from(["a", 1, None])),
    (Literal[1, 2], st.sampled_from([1, 2])),
    (Colour, st.sampled_from(Colour)),
    (bytes, st.just(b"a b")),
    (date, st.dates(date(1970, 1, 1))),
    (datetime, st.datetimes(datetime(1970, 1, 1), timezones=st.just(UTC))),
    (timedelta, st.sampled_from([timedelta(0), timedelta(days=400)])),
    (Decimal, st.just(Decimal("1.50"))),
    (UUID, st.uuids()),
    (tuple[int, int], st.tuples(numbers, numbers)),
    (set[str], st.sets(words)),
    (frozenset[int | str], st.frozensets(numbers | words)),
    (Any, st.sampled_from([None, 1, "a", [1, None], {"a": {"b": [True]}}])),
    (dict[str, Any], st.just({"a": [1], "b": {"c": "d"}})),
    (dict[int, str], st.dictionaries(numbers, words, max_size=2)),
    (dict[Annotated[str, Field(pattern="^a")], int], st.just({"a": 1})),
]


@st.composite
def models(draw, types):
    """Return a model, and a strategy for its values."""
    fields, values = {}, {}
    for name in draw(st.sets(st.sampled_from(["a", "pod_ip", "provider_id", "spec"]), min_size=1)):
        annotation, values[name] = draw(types)
        default = draw(values[name])
        ways = [..., default, Field(default_factory=lambda default=default: default)]
        fields[name] = annotation, ways[draw(st.integers(0, 2))]
    model = create_model(f"M{next(SERIAL)}", __base__=Model, **fields)
    return model, st.builds(lambda each: model(**each), st.fixed_dictionaries(values))


def containers(types):
    return st.one_of(
        types.map(lambda t: (t[0] | None, t[1] | st.none())),
        types.map(lambda t: (list[t[0]], st.lists(t[1], max_size=2))),
        types.map(lambda t: (tuple[t[0], ...], st.lists(t[1], max_size=2).map(tuple))),
        types.map(lambda t: (dict[str, t[0]], st.dictionaries(st.just("k"), t[1]))),
        models(types),
    )


def kind_with(spec, *versions):
    name = f"Kind{next(SERIAL)}"
    kind = create_model(name, __base__=ApiObject, spec=(spec, ...))
    kind.resource = Resource("example.com", versions or ("v1",), name, f"{name.lower()}s")
    return kind


def apply(api, kind, name, spec, version="v1"):
    resource = kind.resource
    head = {"apiVersion": f"example.com/{version}", "kind": resource.kind}
    path = f"/apis/example.com/{version}/namespaces/default/{resource.plural}/{name}"
    body = head | {"metadata": {"name": name}, "spec": spec}
    headers = {"Content-Type": "application/apply-patch+yaml"}
    return wait_for(lambda: api.request("PATCH", f"{path}?fieldManager=a", body, headers=headers))


def install(api, kind):
    path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions?fieldValidation=Strict"
    api.request("POST", path, custom_resource_definition(kind))


def round_trip(api, model, values):
    install(api, kind := kind_with(model))
    for number, value in enumerate(values):
        stored = apply(api, kind, f"o{number}", to_document(value))
        assert kind.model_validate_json(json.dumps(stored)).spec == value


@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_any_model_round_trips(workload, data):
    # A CRD is slow to establish, so each holds many types.
    types = st.recursive(st.sampled_from(LEAVES), containers, max_leaves=4)
    drawn = data.draw(st.lists(models(types), min_size=8, max_size=8))
    parts = {f"f{number}": each for number, each in enumerate(drawn)}
    model = create_model("Spec", __base__=Model, **{n: (t, ...) for n, (t, _) in parts.items()})
    values = st.fixed_dictionaries({name: each for name, (_, each) in parts.items()})
    round_trip(workload.api, model, [model(**data.draw(values)) for _ in range(2)])


@settings(max_examples=3, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_every_plain_type_in_every_place(workload, data):
    fields, values, nones = {}, {}, {}
    for number, (annotation, strategy) in enumerate(LEAVES):
        value = data.draw(strategy)
        inner = create_model(f"M{next(SERIAL)}", __base__=Model, a=(annotation | None, None))
        for name, place, default, held, none in [
            ("required", annotation | None, ..., value, None),
            ("default", annotation | None, data.draw(strategy), value, None),
            ("item", list[annotation | None], [], [value], [None]),
            ("value", dict[str, annotation | None], {}, {"k": value}, {"k": None}),
            ("inner", inner, inner(), inner(a=value), inner()),
        ]:
            key = f"{name}{number}"
            fields[key], values[key], nones[key] = (place, default), held, none
    model = create_model("Spec", __base__=Model, **fields)
    round_trip(workload.api, model, [model(**values), model(**nones)])


def test_limits_rules_and_versions_hold(workload):
    fixed = {"x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "cannot change"}]}

    class Spec(Model):
        size: Annotated[int, Field(gt=0)] = 1
        colour: Colour | None = Colour.RED
        names: set[str] = Field(default_factory=set)
        image: str = Field("a", json_schema_extra=fixed)

    install(workload.api, kind := kind_with(Spec, "v2", "v1"))
    assert apply(workload.api, kind, "a", {}, "v1")["spec"]["size"] == 1
    for wrong in ({"size": 0}, {"colour": "red"}, {"names": ["a", "a"]}, {"image": "b"}):
        with pytest.raises(ApiError, match=next(iter(wrong))):
            apply(workload.api, kind, "a", wrong, "v2")


@pytest.mark.parametrize(
    ("annotation", "default", "words"),
    [
        (Tree, ..., "recursion in {}.children[]"),
        (list[int | list[int]], ..., "union in {}[]"),
        (Tree | Colour, ..., "in {}"),
        (tuple[int, str], ..., "tuple in {}"),
        (Callable[[], int], ..., "type in {}"),
        (Annotated[int, Field(gt=0)], 0, "default in {}"),
        (datetime, datetime(2000, 1, 1), "default in {}"),
        (Annotated[str, Field(pattern=re.compile("(?!a)"))], ..., "pattern in {}"),
    ],
)
def test_what_no_crd_can_hold_is_named(annotation, default, words):
    kind = kind_with(create_model("Spec", __base__=Model, my_field=(annotation, default)))
    with pytest.raises(TypeError, match=re.escape(words.format(f"{kind.__name__}.spec.myField"))):
        custom_resource_definition(kind)
