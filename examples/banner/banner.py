"""Keeps each Banner as a ConfigMap in every workload cluster that it selects."""

from typing import Any

from kubernetes.client import V1ConfigMap

from capi_sync import (
    ApiObject,
    ClusterKey,
    LabelSelector,
    Manager,
    Model,
    ObjectKey,
    Resource,
    Review,
    WorkloadClusters,
    main,
)

OURS = {"example.com/banner": ""}


class Spec(Model):
    cluster_selector: LabelSelector
    lines: list[str]


class Banner(ApiObject):
    resource = Resource("example.com", ("v2",), "Banner", "banners")
    spec: Spec


class FirstSpec(Model):
    cluster_selector: LabelSelector
    text: str


class FirstBanner(ApiObject):
    resource = Resource("example.com", ("v1",), "Banner", "banners")
    spec: FirstSpec


def up(banner: dict[str, Any]) -> None:
    banner["spec"]["lines"] = banner["spec"].pop("text").split("\n")


def down(banner: dict[str, Any]) -> None:
    banner["spec"]["text"] = "\n".join(banner["spec"].pop("lines"))


async def fill_in_selector(review: Review[Banner], document: dict[str, Any]) -> None:
    document.setdefault("spec", {}).setdefault("clusterSelector", {})


def setup(manager: Manager) -> None:
    manager.webhooks.convert(FirstBanner, Banner, up=up, down=down)
    manager.webhooks.mutate(Banner, fill_in_selector)

    clusters = WorkloadClusters(manager)
    banners = clusters.selected_by(manager.watch(Banner), lambda each: each.spec.cluster_selector)
    fleet = clusters.watch(V1ConfigMap, namespace="kube-public", selector=",".join(OURS))

    async def reconcile(key: ClusterKey) -> None:
        if not (config_maps := fleet.of(key.cluster)):
            return
        # The key is a Banner's or a ConfigMap's. The prefix keeps us off the cluster's own.
        name = key.name.removeprefix("banner-") if key.namespace == "kube-public" else key.name
        there = ObjectKey("kube-public", f"banner-{name}")
        if banner := banners.get(key._replace(namespace=key.cluster.namespace, name=name)):
            data = {"text": "\n".join(banner.spec.lines)}
            await config_maps.apply(there, V1ConfigMap(metadata={"labels": OURS}, data=data))
        elif left_over := config_maps.get(there):
            await config_maps.delete(left_over)

    manager.controller("banners", reconcile).watches(banners).watches(fleet)


if __name__ == "__main__":
    main("banner", setup, kinds=[Banner, FirstBanner])
