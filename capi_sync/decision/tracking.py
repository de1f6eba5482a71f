"""The labels and annotations by which deployment tools recognise their own objects.

A tool that finds its mark on a Node takes the Node for something that it has deployed. No file
describes that Node, so the tool may delete it. So no prefix and no pattern copies a mark.
"""

_KEYS = frozenset(
    {
        "app.kubernetes.io/instance",
        "app.kubernetes.io/managed-by",
        "kubectl.kubernetes.io/last-applied-configuration",
    }
)
_DOMAINS = tuple(
    f".{domain}"
    for domains in {
        "Argo CD": "argocd.argoproj.io",
        "Carvel": "k14s.io",
        "Config Sync": "configmanagement.gke.io configsync.gke.io",
        "Fleet": "fleet.cattle.io objectset.rio.cattle.io",
        "Flux": "fluxcd.io flux.weave.works fluxcd.controlplane.io",
        "Helm": "helm.sh",
        "Kluctl": "kluctl.io",
        "kpt and kustomize": "kpt.dev config.k8s.io config.kubernetes.io cli-utils.sigs.k8s.io",
        "kubectl": "applyset.kubernetes.io applyset.k8s.io",
        "Open Cluster Management": "apps.open-cluster-management.io",
        "PipeCD": "pipecd.dev",
        "Pulumi": "pulumi.com",
        "Spinnaker": "spinnaker.io",
        "Sveltos": "projectsveltos.io",
        "Tanka": "tanka.dev",
        "Timoni": "timoni.sh",
        "werf": "werf.io",
    }.values()
    for domain in domains.split()
)


def is_tracking(name: str) -> bool:
    domain, slash, _ = name.partition("/")
    return name in _KEYS or (bool(slash) and f".{domain}".endswith(_DOMAINS))
