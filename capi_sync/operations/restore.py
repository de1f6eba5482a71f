"""Taking the way back: the writes to a policy, each only if that is still as it was shown."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from capi_sync import Client, Conflict, KubeError, NotFound
from capi_sync.api.budget import APPROVED_CHANGE
from capi_sync.api.meta import ObjectKey
from capi_sync.api.objects import generation_of
from capi_sync.api.policy import APPROVED_ANNOTATION, FINALIZER, NodeLabelPolicy, PolicySpec
from capi_sync.operations.handing_back import UNDO_MANAGER, handing_back
from capi_sync.operations.undo import CannotUndo, WayBack
from capi_sync.runtime.objects import finalizer_patch

_ATTEMPTS = 8
_CHANGED = "the policy has changed meanwhile. Run the command again"


def spec_data(spec: PolicySpec) -> dict[str, Any]:
    return spec.model_dump(mode="json", exclude_defaults=True)


def manifest(key: ObjectKey, spec: PolicySpec, labels: Mapping[str, str]) -> dict[str, Any]:
    resource = NodeLabelPolicy.resource
    metadata = {"name": key.name, "namespace": key.namespace}
    return {
        "apiVersion": resource.api_version(),
        "kind": resource.kind,
        "metadata": metadata | ({"labels": dict(labels)} if labels else {}),
        "spec": spec_data(spec),
    }


async def go_back(client: Client, key: ObjectKey, way: WayBack, say: Callable[[str], None]) -> None:
    if way.spec is None:
        return await _write(client, key, way, say)
    before = await client.get_json(NodeLabelPolicy.resource, key) if way.policy else {}
    await _write(client, key, way, say)
    try:
        await _hand_back(client, key, before)
    except KubeError as error:
        say(f"the next apply may be unable to remove the fields that were put back: {error}")


async def _write(client: Client, key: ObjectKey, way: WayBack, say: Callable[[str], None]) -> None:
    shown, spec = way.policy, way.spec
    if shown is None:
        assert spec is not None
        await client.create(NodeLabelPolicy, manifest(key, spec, {}))
        return
    # The manager writes the policy's annotations and status at any time, which is no edit.
    for _ in range(_ATTEMPTS):
        live = await client.get(NodeLabelPolicy, key)
        if generation_of(live) != generation_of(shown):
            break
        uid, version = live.metadata.uid, live.metadata.resource_version
        with suppress(Conflict):
            if spec is None:
                await client.delete(NodeLabelPolicy, key, uid=uid, resource_version=version)
            elif live.metadata.deletion_timestamp:
                await _make_anew(client, live, say)
            else:
                patch: list[dict[str, Any]] = [
                    {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
                    {"op": "replace", "path": "/spec", "value": spec_data(spec)},
                ]
                await client.patch(NodeLabelPolicy, key, patch, manager=UNDO_MANAGER)
            return
    raise CannotUndo(_CHANGED)


async def _hand_back(client: Client, key: ObjectKey, before: dict[str, Any]) -> None:
    for attempts_left in reversed(range(_ATTEMPTS)):
        patch = handing_back(before, await client.get_json(NodeLabelPolicy.resource, key))
        try:
            await client.patch(NodeLabelPolicy, key, {"metadata": patch}, manager=UNDO_MANAGER)
            return
        except Conflict:
            if not attempts_left:
                raise


async def _make_anew(client: Client, live: NodeLabelPolicy, say: Callable[[str], None]) -> None:
    """Kubernetes cannot call off a deletion, so the policy must go before it can come back.

    In between, its keys are stale, and a manager leaves those on the Nodes.
    """
    if others := sorted(set(live.metadata.finalizers) - {FINALIZER}):
        raise CannotUndo(f"the policy also waits for the finalizer {others[0]}. Remove that first")
    body = manifest(live.key, live.spec, live.metadata.labels)
    # The other annotations say which spec was let through, so an edit that was held still is.
    approvals = APPROVED_ANNOTATION, APPROVED_CHANGE
    kept = {name: text for name, text in live.metadata.annotations.items() if name not in approvals}
    body["metadata"] |= {"annotations": kept, "finalizers": [FINALIZER]}
    # The server asks RBAC and admission before it finds the name taken. So if it would refuse the
    # new policy, it does so now, while the old one is still there.
    with suppress(Conflict):
        await client.create(NodeLabelPolicy, body)
        return
    copy = _save(body)
    rescue = f"kubectl create -f {copy}"
    say(f"if this command is cut short and the policy is gone, run: {rescue}")
    try:
        with suppress(NotFound):
            patch = finalizer_patch(live, FINALIZER, present=False)
            await client.patch(NodeLabelPolicy, live.key, patch, manager=UNDO_MANAGER)
    except Conflict:
        copy.unlink()
        raise
    try:
        await client.create(NodeLabelPolicy, body)
    except Conflict:
        say("the policy has been created again meanwhile, perhaps from Git")
    except KubeError as error:
        raise CannotUndo(
            f"the policy is gone, and its keys stay on the Nodes: {error}. Run: {rescue}"
        ) from None
    copy.unlink()


def _save(body: Mapping[str, Any]) -> Path:
    try:
        with tempfile.NamedTemporaryFile(
            "w", prefix=f"{UNDO_MANAGER}-", suffix=".json", delete=False
        ) as file:
            json.dump(body, file, indent=2)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise CannotUndo(
            f"a copy of the policy cannot be saved first: {error.strerror}. "
            "Set TMPDIR to a directory that can be written"
        ) from None
    return Path(file.name)
