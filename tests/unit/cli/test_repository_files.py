"""Files as a GitOps repository keeps them: with variables, kustomize's inputs and real exports."""

import pytest
import yaml

from capi_sync.cli.errors import CommandError
from capi_sync.cli.files.paths import find_files
from capi_sync.cli.files.proposal import GivenFiles
from tests.support.providers import an_inventory
from tests.support.validation import budget_text, findings_in, invoke, policy_text


def capi(kind="MachineDeployment", metadata="name: md", spec="clusterName: eu"):
    head = f"apiVersion: cluster.x-k8s.io/v1beta2\nkind: {kind}\n"
    return f"{head}metadata: {{{metadata}}}\nspec: {{{spec}}}\n"


def template(fields):
    return capi(spec=f"clusterName: eu, template: {{{fields}}}")


def topology(fields):
    return capi("Cluster", spec=f"topology: {{{fields}}}")


def control_plane(spec, suffix=""):
    return capi(f"KubeadmControlPlane{suffix}", spec=spec).replace(
        ": cluster.", ": controlplane.cluster."
    )


def feature_rule(fields):
    head = "apiVersion: nfd.k8s-sigs.io/v1alpha1\nkind: NodeFeatureRule\nmetadata: {name: r}\n"
    return f"{head}spec: {{rules: [{{name: r, {fields}}}]}}\n"


def inventory(text, namespace="fleet"):
    return yaml.safe_dump(an_inventory(text, namespace))


CHECKED_BY_BOTH = {
    "a policy's name": policy_text(metadata="{name: '${X}'}"),
    "a selector": policy_text(selector="clusterSelector: {matchLabels: {env: '${X}'}}"),
    "a prefix": policy_text("propagate: {labelPrefixes: ['${X}/']}"),
    "a Node's annotation": policy_text("annotations: {owner: 'team-${X}'}"),
    "a limit": budget_text("batchSize: ${X:=1}"),
    "a rule's label": feature_rule("labels: {a: '${X}'}"),
    "a table's namespace": inventory("Serial,Row\na,b\n", "${X}"),
    "a cell": inventory("Serial,Row\n${X}-1,b\n"),
    "between braces": policy_text(metadata="{name: ${X}}"),
}
CHECKED_BY_PLAN = {
    "a name": capi(metadata="name: '${CLUSTER_NAME}-md'"),
    "with spaces": capi(metadata="name: '${ CLUSTER_NAME }'"),
    "without braces": capi(metadata="name: $CLUSTER_NAME-md"),
    "Helm's": capi(spec="clusterName: '{{ .Values.name }}'"),
    "a namespace": capi(metadata="name: md, namespace: '${X:=default}'"),
    "a cluster's name": capi(spec="clusterName: '${X}'"),
    "a label's key": template("metadata: {labels: {'${X}/a': b}}"),
    "a label named as a field": template("metadata: {labels: {bootstrap: '${X}'}}"),
    "an annotation": template("metadata: {annotations: {node.cluster.x-k8s.io/a: '${X}'}}"),
    "a version": template("spec: {version: '${X}'}"),
    "a taint": template("spec: {taints: [{key: a, value: '${X}', effect: NoExecute}]}"),
    "a whole template": capi(spec="clusterName: eu, template: '${X}'"),
    "a provider ID": capi("Machine", spec="clusterName: eu, providerID: '${X}'"),
    "a topology's pool": topology("workers: {machineDeployments: [{name: '${X}'}]}"),
    "a bootstrap reference": template("spec: {bootstrap: {configRef: {name: '${X}'}}}"),
    "a Cluster's control plane": capi("Cluster", spec="controlPlaneRef: {name: '${X}'}"),
    "a class's namespace": topology("class: a, classNamespace: '${X}'"),
    "a class's label": capi("ClusterClass", spec="controlPlane: {metadata: {labels: {a: '${X}'}}}"),
    "a class's template": capi("ClusterClass", spec="controlPlane: {ref: {name: '${X}'}}"),
    "a control plane's version": control_plane("version: '${X}'"),
    "a control plane's taint": control_plane("machineTemplate: {taints: [{key: '${X}'}]}"),
    "the API version": capi().replace("cluster.x-k8s.io/v1beta2", "${X}"),
    "the kind": capi("${X}"),
}
NEVER_READ = {
    "a bootstrap script": capi("KubeadmConfig", "name: '${X}'", "preKubeadmCommands: ['${X}']"),
    "replicas": capi(spec="clusterName: eu, replicas: '${X}'"),
    "a Machine's bootstrap": capi("Machine", spec="bootstrap: {configRef: {name: '${X}'}}"),
    "a class's patch": capi("ClusterClass", spec="patches: [{name: '${X}', enabledIf: '${X}'}]"),
    "a kubeadm config": control_plane("kubeadmConfigSpec: {users: [{name: '${X}'}]}"),
    "a template's kubeadm config": control_plane(
        "template: {spec: {kubeadmConfigSpec: {taints: ['${X}']}}}", "Template"
    ),
    "a class's variables": topology("variables: [{name: a, value: {name: '${X}'}}]"),
    "a network": capi("Cluster", spec="clusterNetwork: {pods: {cidrBlocks: ['${X}']}}"),
    "a script in an annotation": policy_text("annotations: {hook: 'echo ${HOME}'}"),
    "a policy's own annotation": policy_text(metadata="{name: p, annotations: {a: '${X}'}}"),
    "a rule's template": feature_rule("labelsTemplate: '{{/* ${X} */}}a=b'"),
    "a note in a table": inventory("Serial,Row,Note\na,b,see ${HOME}\n"),
}


@pytest.mark.parametrize("name", CHECKED_BY_BOTH | CHECKED_BY_PLAN)
def test_plan_refuses_a_variable(name):
    result = invoke("plan", "-f", "-", input=(CHECKED_BY_BOTH | CHECKED_BY_PLAN)[name])
    assert (result.exit_code, "variables first" in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("text", CHECKED_BY_BOTH.values(), ids=CHECKED_BY_BOTH)
def test_validate_refuses_a_variable(text):
    [finding] = findings_in(text)
    assert (finding["severity"], "variables first" in finding["message"]) == ("error", True)


@pytest.mark.parametrize("text", NEVER_READ.values(), ids=NEVER_READ)
def test_a_variable_in_what_is_never_read_is_no_error(text, tmp_path):
    text += f"---\n{budget_text()}"
    (file := tmp_path / "a.yaml").write_text(text)
    GivenFiles.read([str(file)], recursive=False, prune=None)
    assert [each for each in findings_in(text) if each["severity"] == "error"] == []


@pytest.mark.parametrize("name", ["kustomization.yaml", "Kustomization"])
@pytest.mark.parametrize(
    ("listing", "content"),
    [
        ("configurations: [sub/x.yaml]", "nameReference: []"),
        ("crds: [./sub/x.yaml]", "a: {Schema: {}}"),
        ("openapi: {path: sub/x.yaml}", "definitions: {}"),
        ("replacements: [{path: sub/x.yaml}]", "- source: {}"),
        ("patches: [{path: sub/x.yaml, target: {kind: A}}]", "- {op: remove, path: /a}"),
        ("patches: [{path: sub/x.yaml, target: {kind: A}}]", "spec: {a: b}"),
        ("patchesJson6902: [{path: sub/x.yaml}]", "- {op: remove, path: /a}"),
        ("configMapGenerator: [{name: a, files: [values.yaml=sub/x.yaml]}]", "a: {{ b }}: ["),
        ("secretGenerator: [{name: a, files: [sub/x.yaml]}]", policy_text()),
        ("helmCharts: [{name: a, valuesFile: sub/x.yaml}]", "replicas: 1"),
        ("helmCharts: [{name: sub}]\nhelmGlobals: {chartHome: .}", "{{ if .Values.a }}"),
    ],
)
def test_what_a_kustomization_lists_as_no_object_is_skipped(name, listing, content, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/x.yaml").write_text(content)
    (tmp_path / "p.yaml").write_text(policy_text())
    (tmp_path / name).write_text(f"resources: [p.yaml]\n{listing}\n")
    assert "1 object checked, 0 errors" in invoke("validate", "-R", "-f", tmp_path).stdout
    given = GivenFiles.read([str(tmp_path)], recursive=True, prune=None)
    assert len(given.proposal("default").policies) == 1


@pytest.mark.parametrize(
    "listing",
    [
        "patches: [{path: p.yaml}]",
        "resources: [p.yaml]\nconfigMapGenerator: [{name: a, files: [p.yaml]}]",
        "configurations: [., 1, {a: b}]",
        "not: [yaml",
    ],
)
def test_a_kustomization_hides_no_object(listing, tmp_path):
    (tmp_path / "p.yaml").write_text(policy_text())
    (tmp_path / "kustomization.yaml").write_text(listing)
    assert str(tmp_path / "p.yaml") in find_files([str(tmp_path)]).files


def test_a_resource_that_is_no_object_is_refused(tmp_path):
    (tmp_path / "p.yaml").write_text("spec: {}")
    (tmp_path / "kustomization.yaml").write_text("resources: [p.yaml]")
    with pytest.raises(CommandError, match="every object needs this field"):
        GivenFiles.read([str(tmp_path)], recursive=True, prune=None)


@pytest.mark.parametrize(
    ("rows", "severity", "words"),
    [
        ("n,a\nUnnamed device,b\nUnnamed device,c\n", "warning", "lines 3, 4 give"),
        ("n,a\nm\n", "warning", "line 3 has 1 cell"),
        ("n,a\nm,#N/A\n", "warning", "line 3 has the spreadsheet's error"),
        ("n,a\n1.2E+11,b\n", "warning", "line 3 has a number"),
        ("(0 rows)\n", "error", "line 2 has 1 cell"),
    ],
)
def test_a_row_that_no_node_may_have_is_a_warning(rows, severity, words):
    lookup = "{configMap: cmdb, key: hosts.csv, match: Name, take: Rack}"
    spec = f"labelsFrom: [{{key: k, kind: Node, fieldPath: metadata.name, lookup: {lookup}}}]"
    policy = policy_text(spec, "{name: p, namespace: fleet}")
    [finding] = findings_in(f"{policy}---\n" + inventory(f"Name,Rack\n{rows}"))
    assert (finding["severity"], words in finding["message"]) == (severity, True)


@pytest.mark.parametrize(
    ("api_version", "kind", "words"),
    [
        ("v1", "Secret", ""),
        ("v1", "ConfigMap", ""),
        ("kustomize.toolkit.fluxcd.io/v1", "Kustomization", ""),
        ("infrastructure.cluster.x-k8s.io/v1beta2", "AWSMachineTemplate", ""),
        ("cluster.x-k8s.io/v1beta2", "MachineHealthCheck", ""),
        ("cluster.x-k8s.io/v1beta2", "MachineDrainRule", ""),
        ("postgresql.cnpg.io/v1", "Cluster", ""),
        ("cluster.x-k8s.io/v1beta2", "MachineDeploymnet", "Did you mean MachineDeployment?"),
        ("cluster.k8s.io/v1beta2", "ClusterClass", "Did you mean cluster.x-k8s.io?"),
        ("kustomize.config.k8s.io/v1beta1", "Kustomization", "pipe the output"),
    ],
)
def test_only_a_likely_mistake_is_skipped_with_a_warning(api_version, kind, words, tmp_path):
    other = {"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}}
    (file := tmp_path / "a.yaml").write_text(f"{capi('ClusterClass')}---\n{yaml.safe_dump(other)}")
    given = GivenFiles.read([str(file)], recursive=False, prune=None)
    assert [words in each for each in given.proposal("default").warnings] == [True] * bool(words)
