"""What a release stored opens whole. If one of these fails, mend the product."""

import json
import re
from contextlib import contextmanager

import pytest

from capi_sync.api.policy_crd import budget_crd, policy_crd
from capi_sync.disruption.entries import parse_entries
from envtest import Proxy
from tests.compatibility import facts
from tests.compatibility.releases import (
    BUDGET,
    GROUP,
    POLICY,
    RELEASES,
    as_stored,
    create_namespace,
)
from tests.support.fleet import SYSTEM, Fleet, labels_of, taints_of, wait_until_equal
from tests.support.nfd import PREFIX, a_node_feature
from tests.support.process import capi_sync
from tests.support.waiting import wait_for

APPROVAL = "capi-sync.io/approved"
HINTS = "capacity.cluster-autoscaler.kubernetes.io/"
LEDGERS = "applied", "taints", "resources"


@contextmanager
def recorded_crds(release, management):
    """Put the release's CRDs in the place of today's. The end of the block upgrades them."""

    def install(crds, marked):
        def in_use(crd):
            # The server takes up a new schema in its own time, together with the columns.
            accept = {"Accept": "application/json;as=Table;g=meta.k8s.io;v=v1"}
            path = f"/apis/capi-sync.io/v1alpha1/{crd['spec']['names']['plural']}"
            columns = management.api.request("GET", path, headers=accept)["columnDefinitions"]
            return marked == any(each["name"] == "Recorded" for each in columns)

        management.install_crds(*crds)
        wait_for(lambda: all(map(in_use, crds)))

    old = [release.read(file) for file in ("crd.json", "budget-crd.json") if release.has(file)]
    marker = {"name": "Recorded", "type": "string", "jsonPath": ".kind"}
    for crd in old:
        crd["spec"]["versions"][0]["additionalPrinterColumns"].append(marker)
    try:
        install(old, marked=True)
        yield
    finally:
        install([policy_crd(), budget_crd()], marked=False)


def cli(fleet, *args):
    return capi_sync(*args, f"--kubeconfig={fleet.management.kubeconfig}", "-o", "json")


def keys_of(node):
    """Return the Node's keys, under the names that a ledger gives to their types."""
    annotations = node["metadata"].get("annotations", {})
    return {
        "labels": set(labels_of(node)),
        "annotations": {key for key in annotations if not key.startswith("capi-sync.io/")},
        "taints": set(taints_of(node)),
        "resources": {*node["status"].get("capacity", ()), *node["status"].get("allocatable", ())},
    }


def without_additions(today, recorded):
    """Leave out the fields that were not recorded, such as a new one with its default."""
    if isinstance(today, dict) and isinstance(recorded, dict):
        return {k: without_additions(v, recorded[k]) for k, v in today.items() if k in recorded}
    if isinstance(today, list) and isinstance(recorded, list) and len(today) == len(recorded):
        return list(map(without_additions, today, recorded))
    return today


def since(file):
    """Run a test only for the releases that recorded this file."""
    releases = [each for each in RELEASES if each.has(file)]
    return pytest.mark.parametrize("release", releases, ids=lambda release: release.name)


def test_todays_crds_take_the_policies_and_budgets_unchanged(release, fleet):
    for policy in (*release.objects(POLICY).values(), *release.objects(BUDGET).values()):
        name, namespace = policy["metadata"]["name"], policy["metadata"]["namespace"]
        today = fleet.management.api.get(policy["kind"], name, namespace)
        # A selector is now owned as a whole, by whoever owned its parts.
        for entry in policy["metadata"]["managedFields"]:
            spec = entry["fieldsV1"].get("f:spec", {})
            spec.update({field: {} for field in spec if field.endswith("Selector")})
        assert without_additions(today, policy) == policy


def hints_of(group):
    annotations = group["metadata"].get("annotations", {}).items()
    texts = [text for name, text in annotations if name.startswith("capacity.cluster-autoscaler")]
    return {entry for text in texts for entry in text.split(",")}


def test_a_manager_stops_on_the_recorded_crds_and_commands_still_read(
    release, management, other_workload, launch
):
    with recorded_crds(release, management), Proxy(management.kubeconfig) as proxy:
        fleet = release.load(management, other_workload)
        manager = launch(proxy.kubeconfig, "--leader-elect", "--webhook-bind-address=127.0.0.1:0")
        for command in ("plan", "status"):
            assert json.loads(cli(fleet, command).stdout)
        manager.expect_error("`capi-sync crds | kubectl apply -f -`")
        assert manager.stop() == 2
        assert {request.verb for request in proxy.requests()} <= {"get", "list"}


def test_a_manager_goes_on_if_the_crds_are_upgraded_as_it_starts(release, management, launch):
    with recorded_crds(release, management):
        manager = launch(management.kubeconfig)
        manager.wait_for_log("waiting for the CRDs to be upgraded")
    manager.wait_for_log("started")


@since("crd.json")
def test_an_upgrade_writes_only_what_is_approved(release, management, other_workload, launch):
    with recorded_crds(release, management):
        fleet = release.load(management, other_workload)
    nodes, policies = release.objects("Node"), release.objects(POLICY)
    for name, node in nodes.items():
        assert as_stored(fleet.node(name))["metadata"] == node["metadata"]

    def members(group):
        return {name for name, node in nodes.items() if labels_of(node)[GROUP] == group}

    def written():
        return {write.name for write in fleet.node_writes()} & set(nodes)

    def wait_for_change(name):
        for node in members(name):
            fleet.wait_for_labels(node, policies[name]["spec"]["labels"])
        fleet.wait_for_policy(name)
        wait_for(lambda: APPROVAL not in fleet.policy(name)["metadata"].get("annotations", {}))

    manager = launch(management.kubeconfig, f"--config={release.folder / 'manager.yaml'}")
    wait_for_change("approved")
    # The stored statuses look current already. One that counts a new Node is this manager's own,
    # and that Node's feature label shows that the features are in use.
    for name in ("held", "rolling"):
        other_workload.api.create(a_node_feature(f"new-{name}", labels={"new": "true"}))
        fleet.add_node(f"new-{name}", {GROUP: name})
    for name in ("held", "rolling"):
        fleet.wait_for_labels(f"new-{name}", {f"{PREFIX}new": "true"})
        matched = len(members(name)) + 1
        wait_for(lambda n=name, m=matched: fleet.policy(n)["status"]["matchedNodes"] == m)
    facts.wait_until_idle(manager, "nodes", "policies", "autoscaler-hints")

    assert written() == members("approved")
    held = fleet.wait_for_policy("held", "ApprovalRequired")
    assert policies["held"]["status"]["hold"].items() <= held["hold"].items()
    rolling = fleet.wait_for_policy("rolling", "Progressing")
    assert policies["rolling"]["status"]["approval"].items() <= rolling["approval"].items()

    result = cli(fleet, "approve", "fleet/held", "--yes")
    assert result.returncode == 0, result.stderr
    assert "apply the policy's earlier spec from Git" in result.stderr  # No release stored it.
    wait_for_change("held")
    assert manager.stop() == 0
    assert written() == members("approved") | members("held")
    # Every recorded hint stays, and the only new ones are the managed labels of the template.
    for name, recorded in release.objects("MachineDeployment").items():
        today = management.api.get("MachineDeployment", name, fleet.namespace)
        before, after = hints_of(recorded), hints_of(today)
        template = labels_of(recorded["spec"]["template"])
        assert before <= after <= before | {f"{key}={value}" for key, value in template.items()}
    assert manager.logged(level="error") == []

    # A finalizer under an old name would block a deletion for good.
    for name, policy in policies.items():
        today = fleet.policy(name, policy["metadata"]["namespace"])["metadata"]
        assert today.get("finalizers") == policy["metadata"].get("finalizers")


@since("budget-crd.json")
def test_a_budget_keeps_its_hold_and_the_rest_of_its_approval(release, fleet, launch):
    recorded = release.objects(BUDGET)
    [left] = (name for name in ("begun-1", "begun-2") if "begun" in str(fleet.taints(name)))
    held = json.loads(cli(fleet, "plan").stdout)["held"]
    assert {each["budget"] for each in held} - {""} == {"fleet/holding"}

    manager = launch(fleet.management.kubeconfig, f"--config={release.folder / 'manager.yaml'}")
    wait_for(lambda: manager.metric("capi_sync_budget_held_nodes", budget="fleet/holding") == 2)
    facts.wait_until_idle(manager, "nodes", "policies")
    hold = fleet.wait_for_budget("holding", "ApprovalRequired")["hold"]
    assert recorded["holding"]["status"]["hold"].items() <= hold.items()
    assert "hold" not in fleet.wait_for_budget("begun")
    assert "example.com/begun:NoSchedule" in fleet.taints(left)
    assert all("example.com/second" in fleet.labels(f"holding-{n}") for n in "12")
    # The used approval is still in Git, and the begun one has still claimed its two Nodes.
    for name, budget in recorded.items():
        before, today = budget["metadata"]["annotations"], fleet.budget(name)["metadata"]
        entries = parse_entries(today["annotations"]["capi-sync.io/limits"])
        for annotation, text in before.items():
            if annotation.startswith("limits.capi-sync.io/"):
                old, kept = json.loads(text), ("approval", "claimed", "held", "nodes")
                new = json.loads(json.dumps(entries[old["cluster"]]._asdict()))
                assert {field: old[field] for field in kept if field in old}.items() <= new.items()
            else:
                assert today["annotations"][annotation] == text
    assert manager.logged(reason="ApprovalLapsed") == []

    assert cli(fleet, "approve", "--budget", "fleet/holding", "--yes").returncode == 0
    for node in ("holding-1", "holding-2"):
        fleet.wait_for_labels(node, {"example.com/second": None})


@since("snapshot.jsonl")
def test_a_snapshot_gives_the_same_answers(release):
    for command, recorded in release.read("snapshot-answers.json").items():
        today = facts.answers(release.folder / "snapshot.jsonl", command)
        assert recorded
        assert facts.broken(*map(without_digests, (recorded, today))) == []


def without_digests(lines):
    """An ID that is printed today covers less. The unit tests show that an old one still works."""
    return {re.sub(r'"change": "[0-9a-f]+-', '"change": "-', each) for each in lines}


def test_recorded_keys_go_when_their_sources_drop_them(release, fleet, launch):
    # All is dropped before the manager starts, so that it cannot adopt a key afresh.
    api, nothing = fleet.management.api, {"labels": None, "annotations": None}
    for name, machine in release.objects("Machine").items():
        kept = {k: v for k, v in labels_of(machine).items() if k.startswith("cluster.x-k8s.io/")}
        fleet.edit("Machine", name, {"metadata": nothing, "spec": {"taints": None}})
        fleet.label("Machine", name, kept)
    for kind in ("MachineDeployment", "MachinePool"):
        for name, group in release.objects(kind).items():
            labels = dict.fromkeys(labels_of(group["spec"]["template"]).keys() - {"group"})
            fleet.label_template(name, labels, kind)
    for name, policy in release.objects(POLICY).items():
        emptied = [{"op": "replace", "path": "/spec", "value": {"clusterSelector": {}}}]
        if policy["spec"].get("allNamespaces"):
            emptied[0]["value"]["allNamespaces"] = True
        if policy["spec"].get("propagation") != "OnInitialization":
            api.patch(POLICY, name, emptied, policy["metadata"]["namespace"])
    for name in release.objects(BUDGET):
        fleet.delete(BUDGET, name)
    for name in release.objects("NodeFeatureRule"):
        fleet.workload.api.delete("NodeFeatureRule", name)
    for name, feature in release.objects("NodeFeature").items():
        namespace = feature["metadata"]["namespace"]
        fleet.workload.api.patch("NodeFeature", name, {"spec": {"labels": None}}, namespace)

    wanted = {}
    for name, node in release.objects("Node").items():
        if name.startswith("lost-"):
            continue
        wanted[name] = keys_of(node)
        for ledger in LEDGERS:
            text = node["metadata"]["annotations"].get(f"capi-sync.io/{ledger}", '{"sources":{}}')
            for entry in json.loads(text)["sources"].values():
                for kind, keys in entry.items():
                    wanted[name][kind] -= set(keys)
        assert wanted[name] != keys_of(node)

    launch(fleet.management.kubeconfig, f"--config={release.folder / 'manager.yaml'}")
    wait_until_equal(lambda: {name: keys_of(fleet.node(name)) for name in wanted}, wanted)

    def hints(deployment):
        annotations = deployment["metadata"]["annotations"]
        texts = {kind: annotations.get(HINTS + kind, "") for kind in ("labels", "taints")}
        return {kind: set(filter(None, text.split(","))) for kind, text in texts.items()}

    for name, deployment in release.objects("MachineDeployment").items():
        ledger = deployment["metadata"]["annotations"]["capi-sync.io/autoscaler-hints-applied"]
        theirs = {k: each - set(json.loads(ledger)[k]) for k, each in hints(deployment).items()}
        wait_until_equal(lambda n=name: hints(api.get("MachineDeployment", n, "fleet")), theirs)


def test_commands_decide_by_the_published_settings(release, fleet):
    published = cli(fleet, "plan")
    fleet.management.api.delete("ConfigMap", "capi-sync-settings", SYSTEM)
    configured = cli(fleet, "plan", f"--config={release.folder / 'manager.yaml'}")
    assert published.stdout == configured.stdout != cli(fleet, "plan").stdout


def test_every_published_setting_is_read(release, management):
    stored = release.read("published.json")
    namespace, values = stored["metadata"]["namespace"], json.loads(stored["data"]["settings.json"])
    create_namespace(management.api, namespace)
    management.api.create(stored)
    fleet, flag = Fleet(management, None), f"--system-namespace={namespace}"
    assert json.loads(cli(fleet, "apf", flag).stdout)["serverSeats"] == values["server-seats"]
    # It says so on standard error if it ignores a setting or falls back on the defaults.
    result = cli(fleet, "plan", flag)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("given_as", ["file", "variables", "flags", "published"])
def test_every_setting_has_the_same_effect(release, management, launch, tmp_path, given_as):
    file, variables = "every-setting.yaml", None
    settings, flags = release.read(file), [f"--config={release.folder / file}"]
    words = {
        name: ",".join(value) if isinstance(value, list) else str(value)
        for name, value in settings.items()
    }
    if given_as == "variables":
        flags, variables = [], {facts.variable(name): word for name, word in words.items()}
    elif given_as == "flags":
        switches = {"True": "--{}", "False": "--no-{}"}
        flags = [switches.get(word, "--{}={}").format(name, word) for name, word in words.items()]
    elif given_as == "published":
        # The manager publishes the values that it has read, which shows what became of each.
        published = json.loads(release.read("published.json")["data"]["settings.json"])
        (tmp_path / file).write_text(json.dumps(settings | published))
        flags = [f"--config={tmp_path / file}"]
    create_namespace(management.api, settings["system-namespace"])
    manager = facts.start_configured(launch, management, tmp_path, *flags, env=variables)
    recorded = release.read("effects.json")[file]
    facts.wait_until_kept(recorded, lambda: facts.effects(manager, management))


@pytest.mark.parametrize("file", ["defaults.yaml", "shard.yaml"])
def test_what_a_file_leaves_out_has_the_same_default(release, management, launch, tmp_path, file):
    create_namespace(management.api, SYSTEM)
    config = f"--config={release.folder / file}"
    manager = facts.start_configured(launch, management, tmp_path, config)
    recorded = release.read("effects.json")[file]
    facts.wait_until_kept(recorded, lambda: facts.effects(manager, management))
