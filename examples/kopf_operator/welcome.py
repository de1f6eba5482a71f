"""A kopf operator, which knows nothing of capi-sync. Run it with `kopf run -A welcome.py`."""

import kopf


@kopf.on.create("configmaps", labels={"welcome": kopf.PRESENT})
def welcome(name: str, patch: kopf.Patch, **_: object) -> None:
    patch["data"] = {"text": f"Welcome, {name}!"}
