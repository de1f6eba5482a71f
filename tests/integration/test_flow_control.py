"""Our defaults, validation and stock objects must be those of a real API server."""

import json

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from capi_sync.apf.checks import check_flow_control
from capi_sync.apf.models import FlowSchema, PriorityLevelConfiguration
from capi_sync.apf.stock import stock_levels, stock_schema_specs, stock_schemas
from envtest import ApiError
from tests.support.flow_control import V1, as_file, exempt_level, limited_level, subject
from tests.support.validation import invoke

QUICK = settings(max_examples=200, suppress_health_check=list(HealthCheck))


def mostly(good, bad=()):
    return st.sampled_from([*good] * 8 + [*bad])


def block(required=None, **optional):
    return st.fixed_dictionaries(required or {}, optional=optional)


def metadata(*fixed):
    zero = "flowcontrol.k8s.io/v1beta3-preserve-zero-concurrency-shares"
    return block(
        {"name": mostly(["a", "a.b"], [*fixed, *fixed, "A", "a:b"])},
        labels=mostly([{"a": "b"}], [{"a": "b c"}, {"a/b/c": ""}, {"a": "v" * 64}]),
        annotations=mostly([{}], [{zero: ""}, {"a b": ""}]),
    )


NUMBERS = mostly([None, 0, 1, 6, 100], [-1, 7, 101, 1025, 10**7, 10**7 + 1, 2**31, "1", 1.5, True])
SHARES = "nominalConcurrencyShares"
CLAIM = {SHARES: NUMBERS, "lendablePercent": NUMBERS}
QUEUING = block(queues=NUMBERS, handSize=NUMBERS, queueLengthLimit=NUMBERS)
RESPONSE = block({"type": st.just("Queue"), "queuing": QUEUING}) | block(
    type=mostly(["Reject"], ["Queue", "Drop"]), queuing=mostly([None], [{}])
)
LIMITED = block({"limitResponse": RESPONSE}, **CLAIM, borrowingLimitPercent=NUMBERS)
LEVELS = block({"type": st.just("Limited"), "limited": LIMITED}) | block(
    type=mostly(["Exempt", "Limited"], ["exempt"]), exempt=block(**CLAIM), limited=LIMITED
)

VERBS = mostly([["*"], ["get", "proxy"]], [[], ["*", "get"], ["post"], ["*", "post"], None])
NAMES = mostly([["*"], ["", "A/b"]], [[], ["*", "a"], "a"])
SUBJECTS = mostly(
    [subject("User", "*"), subject("Group", "A:b"), subject("ServiceAccount", "*", namespace="a")],
    [
        {},
        {"kind": "Group"},
        subject("User", ""),
        subject("User", "a") | {"group": {}, "serviceAccount": {}},
        subject("ServiceAccount", "A", namespace="*"),
        subject("ServiceAccount", ""),
    ],
)
RESOURCES = block(
    {"verbs": VERBS, "apiGroups": NAMES, "resources": NAMES},
    clusterScope=mostly([True, False], ["true"]),
    namespaces=mostly([["*"], ["a", "b"]], [[], ["*", "A"], ["a", "b.c", ""]]),
)
PATHS = mostly(["/", "/a/*", "/*", "/a"], ["*", "", "a", "/a b", "/a//b", "/a*", "/*/*", "/*/a"])
URLS = block({"verbs": VERBS, "nonResourceURLs": st.lists(PATHS, max_size=3)})
RULES = block(
    {"subjects": st.lists(SUBJECTS, max_size=3)},
    resourceRules=st.lists(RESOURCES, min_size=1, max_size=2),
    nonResourceRules=st.lists(URLS, min_size=1, max_size=2),
)
SCHEMAS = block(
    {
        "priorityLevelConfiguration": mostly([{"name": "a"}], [None, {}, {"name": "A"}]),
        "rules": st.lists(RULES, max_size=2),
    },
    matchingPrecedence=mostly([0, 2, 10_000], [1, -1, 10_001, None]),
    distinguisherMethod=mostly([{"type": "ByUser"}, {"type": "ByNamespace"}], [{}, {"type": "a"}]),
)


def assert_same_verdict(plane, model, meta, spec):
    resource = model.resource
    data = {"apiVersion": V1, "kind": resource.kind, "metadata": meta, "spec": spec}
    ours, findings = check_flow_control(data, resource)
    path = f"/apis/{V1}/{resource.plural}"
    method = "POST"
    if meta["name"] in ("exempt", "catch-all"):
        method, path = "PUT", f"{path}/{meta['name']}"
    causes = {(finding.field, finding.reason.value) for finding in findings}
    try:
        stored, refusal = plane.api.request(method, f"{path}?dryRun=All", data), None
    except ApiError as error:
        stored, refusal = None, error
    if refusal is None:
        assert causes == set()
        assert ours.spec == model.model_validate(stored).spec
        return
    assert ours is None
    assert refusal.status in (400, 422)
    if refusal.status == 422:
        theirs = {(each["field"], each["reason"]) for each in refusal.body["details"]["causes"]}
        assert causes == theirs


@QUICK
@given(meta=metadata("exempt", "catch-all"), spec=LEVELS)
def test_levels_get_the_verdict_of_a_dry_run(workload, meta, spec):
    # Only 1.29 refuses a Limited level with no shares.
    assume("1.29." not in workload.version or spec.get("limited", {}).get(SHARES) != 0)
    assert_same_verdict(workload, PriorityLevelConfiguration, meta, spec)


@QUICK
@given(meta=metadata("exempt", "catch-all"), spec=SCHEMAS)
def test_schemas_get_the_verdict_of_a_dry_run(workload, meta, spec):
    assert_same_verdict(workload, FlowSchema, meta, spec)


def test_the_stock_objects_are_the_servers(workload):
    def specs(model):
        listed = workload.api.list(f"{V1}/{model.resource.kind}")
        return {each["metadata"]["name"]: model.model_validate(each).spec for each in listed}

    assert specs(PriorityLevelConfiguration) == {n: each.spec for n, each in stock_levels().items()}
    schemas = specs(FlowSchema)
    assert schemas.keys() >= stock_schemas().keys()
    assert [name for name in schemas if schemas[name] not in stock_schema_specs()[name]] == []


def test_a_stock_server_audits_clean_and_its_own_export_is_valid(workload):
    export = as_file(
        *workload.api.list("FlowSchema"), *workload.api.list("PriorityLevelConfiguration")
    )
    result = invoke("apf", "--kubeconfig", workload.kubeconfig, "-f-", "-ojson", input=export)
    assert result.exit_code == 0
    assert json.loads(result.stdout) == json.loads(invoke("apf", "--offline", "-ojson").stdout)
    assert json.loads(result.stdout)["violations"] == []


def test_apf_starts_from_the_live_levels_and_writes_nothing(workload):
    workload.api.create(limited_level("big", 10_000))
    repair = as_file(limited_level("big", 10), exempt_level(5))
    result = invoke("apf", "--kubeconfig", workload.kubeconfig, "-f-", "-ojson", input=repair)
    data = json.loads(result.stdout)
    assert (result.exit_code, data["findings"]) == (0, [])
    assert {"name": "leader-election", "nominal": 1, "lower": 1, "upper": 601} in data["before"]
    assert {"name": "leader-election", "nominal": 24, "lower": 24, "upper": 624} in data["levels"]
    assert ("big", "level-share") in [(each["name"], each["rule"]) for each in data["violations"]]
    live = workload.api.get("PriorityLevelConfiguration", "big")
    assert live["spec"]["limited"]["nominalConcurrencyShares"] == 10_000
