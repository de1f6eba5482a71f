"""What `main` says of a provider's kinds, and what it prints for them."""

import gzip
import json
import sys
from base64 import b64encode
from urllib.parse import quote_plus

import pytest
import yaml
from kubernetes.client import V1ConfigMap, V1Node, V1Pod
from pydantic import Field, create_model

from capi_sync import ApiObject, Conditions, Model, Resource, condition, main
from capi_sync import cluster_api as capi
from capi_sync.cluster_api.redaction import without_data


def part(**fields):
    return create_model("Part", __base__=Model, **{k: (v, None) for k, v in fields.items()})


def kind(name, spec, status=None, plural=None, namespaced=True):
    parts = {"spec": (spec, ...)} | ({"status": (status | None, None)} if status else {})
    model = create_model(name, __base__=ApiObject, **parts)
    plural = plural or f"{name.lower()}s"
    model.resource = Resource("x.example.com", ("v1",), name, plural, namespaced)
    return model


def with_template(name, spec, status, **options):
    return [kind(name, spec, status, **options), kind(f"{name}Template", capi.TemplateOf[spec])]


class Spec(Model):
    provider_id: capi.ProviderID = ""


class RequiredId(Model):
    provider_id: capi.ProviderID


class Misspelt(Model):
    provider_id: str = ""


class PoolSpec(Model):
    provider_id_list: capi.ProviderIDList = ()


def machine(spec=Spec, status=capi.MachineStatus, **options):
    return with_template("XMachine", spec, status, **options)


DONE = {"initialization": capi.Initialization | None}
BOTH = DONE | {"ready": bool | None}
POOL = part(**BOTH, replicas=int | None)
ENDPOINT = part(control_plane_endpoint=capi.Endpoint | None)
AS_LIST = part(**BOTH, failure_domains=list[capi.FailureDomain] | None)
AS_MAP = part(**BOTH, failure_domains=dict[str, part(control_plane=bool | None)] | None)
SECRET = {"data_secret_name": str | None}
CREATED = {"initialization": part(data_secret_created=bool | None) | None}


@pytest.fixture
def manifests(monkeypatch, capsys):
    monkeypatch.setattr("capi_sync.runtime.program.main.configure_logs", lambda *_: None)

    def manifests(*words, setup=lambda manager: None, **options):
        monkeypatch.setattr(sys, "argv", ["x", "manifests", *words])
        main("x", setup, **options)
        manifests.text, manifests.warnings = capsys.readouterr()
        return {(e["kind"], e["metadata"]["name"]): e for e in yaml.safe_load_all(manifests.text)}

    return manifests


@pytest.mark.parametrize(
    ("kinds", "contract", "rule"),
    [
        (machine(plural="machines"), "v1beta2", "must have the plural xmachines"),
        (machine(namespaced=False), "v1beta2", "must have a namespace"),
        (machine(part(size=str | None)), "v1beta2", "lacks spec.providerID"),
        (machine(Misspelt), "v1beta2", "has providerId"),
        (machine(RequiredId), "v1beta2", "requires spec.providerID"),
        (machine(status=part(ready=bool | None)), "v1beta2", "lacks status.initialization"),
        (machine(status=part(**DONE)), "v1beta1", "lacks status.ready"),
        (machine(status=part(ready=str | None)), "v1beta1", "has status.ready as string"),
        (machine(status=part(**DONE, addresses=list[str] | None)), "v1beta2", "MachineAddress"),
        (machine(status=part(**DONE, conditions=list[str] | None)), "v1beta2", "as `Conditions`"),
        (machine()[:1], "v1beta2", "has no XMachineTemplate"),
        ([machine()[0], kind("XMachineTemplate", Spec)], "v1beta2", "lacks spec.template.spec"),
        (
            [kind("XMachinePool", part(provider_id_list=list[str] | None), POOL)],
            "v1beta2",
            "lacks spec.providerIDList",
        ),
        (with_template("XConfig", Spec, part(**SECRET, **DONE)), "v1beta2", "dataSecretCreated"),
        (with_template("XConfig", Spec, part(**CREATED)), "v1beta2", "status.dataSecretName"),
        (with_template("XCluster", ENDPOINT, AS_MAP), "v1beta2", "failureDomains as a list"),
        (with_template("XCluster", ENDPOINT, AS_LIST), "v1beta1", "failureDomains as a dict"),
    ],
)
def test_a_broken_rule_of_the_contract_is_named(manifests, kinds, contract, rule):
    with pytest.raises(SystemExit, match=rule):
        manifests(kinds=kinds, contract=contract)
    assert manifests(kinds=kinds)


@pytest.mark.parametrize(
    ("kinds", "contract", "warning"),
    [
        (machine(), "v1beta1", ""),
        (machine(), "v1beta2", ""),
        ([kind("XMachinePool", PoolSpec, POOL)], "v1beta2", ""),
        (with_template("XConfig", Spec, part(**SECRET, **CREATED)), "v1beta2", ""),
        (with_template("XCluster", ENDPOINT, AS_LIST), "v1beta2", ""),
        (with_template("XCluster", ENDPOINT, AS_MAP), "v1beta1", ""),
        ([kind("XIdentity", Spec, namespaced=False), kind("XConfig", Spec)], "v1beta2", ""),
        ([kind("XCluster", ENDPOINT, part(**DONE))], "v1beta2", "has no XClusterTemplate"),
        (with_template("XCluster", Spec, part(**DONE)), "v1beta2", "controlPlaneEndpoint"),
    ],
)
def test_what_the_contract_leaves_open_is_at_most_warned_of(manifests, kinds, contract, warning):
    assert manifests(kinds=kinds, contract=contract)
    assert warning in manifests.warnings
    assert bool(manifests.warnings) == bool(warning)


def version(objects, plural):
    return objects["CustomResourceDefinition", f"{plural}.x.example.com"]["spec"]["versions"][0]


def test_a_machine_has_columns_and_the_author_adds_more(manifests):
    kinds, size = machine(), {"name": "Size", "type": "string", "jsonPath": ".spec.size"}
    objects = manifests(kinds=kinds, columns={kinds[0]: [size]})
    names = [each["name"] for each in version(objects, "xmachines")["additionalPrinterColumns"]]
    assert names == ["Ready", "Reason", "ProviderID", "Size", "Age"]
    assert "additionalPrinterColumns" not in version(objects, "xmachinetemplates")
    with pytest.raises(ValueError, match="each column of XMachine"):
        manifests(kinds=kinds, columns={kinds[0]: [size | {"type": "text"}]})


def test_a_rule_against_change_holds_for_a_machine_and_not_for_its_template(manifests):
    class Fixed(Spec):
        image: str = Field(
            json_schema_extra={"x-kubernetes-validations": [{"rule": "self == oldSelf"}]}
        )

    objects = manifests(kinds=machine(Fixed))
    assert "oldSelf" in str(version(objects, "xmachines"))
    assert "oldSelf" not in str(version(objects, "xmachinetemplates"))


def test_the_authors_flags_reach_setup_and_the_deployment(manifests):
    def flags(parser):
        parser.add_argument("--region", required=True)
        parser.add_argument("--spot", action="store_true")

    seen, words = [], ["--region", "${REGION}", "--image", "eu", "--spot"]
    objects = manifests(*words, flags=flags, setup=lambda manager: seen.append(manager.flags))
    assert (seen[0].region, seen[0].spot) == ("${REGION}", True)
    [container] = objects["Deployment", "x"]["spec"]["template"]["spec"]["containers"]
    assert container["args"][-3:] == ["--region", "${REGION}", "--spot"]


def test_nothing_depends_on_a_name_that_clusterctl_changes(manifests):
    class Described(Spec):
        script: str = Field("", description="It may use ${HOME}, and costs $$")

    async def allow(review):
        return None

    def setup(manager):
        manager.watch(V1Node), manager.watch(V1Pod)
        manager.webhooks.validate(V1Pod, allow)

    objects = manifests(kinds=machine(Described), contract="v1beta2", setup=setup)
    assert "${" not in manifests.text
    assert "It may use ${HOME}, and costs $$" in str(version(objects, "xmachines"))
    assert {each["metadata"].get("namespace") for each in objects.values()} == {None, "x-system"}
    assert "x-system" not in str(objects["Deployment", "x"]["spec"])
    [hook] = objects["ValidatingWebhookConfiguration", "x"]["webhooks"]
    [(key, value)] = objects["Namespace", "x-system"]["metadata"]["labels"].items()
    own = {"key": key, "operator": "NotIn", "values": [value]}
    assert own in hook["namespaceSelector"]["matchExpressions"]

    manifests(contract="v1beta2", setup=lambda each: each.watch(V1ConfigMap, namespace="shared"))
    assert "clusterctl would move the Role in shared" in manifests.warnings


@pytest.mark.parametrize("reason", ["quota-exceeded", "", "Quota exceeded", "4xx", "A,", "Ready\n"])
def test_a_reason_that_kubernetes_refuses_raises(reason):
    obj = kind("X", Spec, part(conditions=Conditions | None))(metadata={"name": "a"}, spec=Spec())
    assert condition(obj, "Ready", False, "Quota_Exceeded:2").reason == "Quota_Exceeded:2"
    with pytest.raises(ValueError, match="reason is a word"):
        condition(obj, "Ready", False, reason)


DATA = b'#cloud-config\nwrite_files:\n- content: "k7x2ab.0f9e8d7c6b5a4321"\n'


@pytest.mark.parametrize(
    "quoted",
    [
        DATA.decode(),
        repr(DATA),
        DATA.decode()[30:],
        json.dumps(DATA.decode()),
        quote_plus(DATA),
        DATA.hex(),
        b64encode(DATA).decode(),
        b64encode(gzip.compress(DATA, mtime=0)).decode(),
    ],
)
def test_bootstrap_data_is_hidden_in_any_usual_form(quoted):
    shown = without_data(f"400 (UserData={quoted}): too long", DATA)
    assert shown.replace("[hidden]", "") in (
        "400 (UserData=): too long",
        "400 (UserData=b): too long",
    )


def test_a_short_password_is_hidden_and_a_long_address_is_not():
    address = "https://example.com/compute/v1/projects/production/zones/europe/instances/a"
    shown = without_data(f"{address} refuses 'hunter2'", b"chpasswd:\n  password: hunter2\n")
    assert shown == f"{address} refuses '[hidden]'"


def test_an_instance_leaves_out_an_empty_address():
    assert not capi.Instance("a", [capi.MachineAddress(type="InternalIP", address="")]).addresses
