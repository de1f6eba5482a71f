"""Keeps a ConfigMap for each Greeting. Run it with `python greeting.py`."""

from capi_sync import (
    ApiObject,
    Conditions,
    LeaderElection,
    Manager,
    ManagerOptions,
    Model,
    ObjectKey,
    Resource,
    condition,
)


class GreetingSpec(Model):
    name: str


class GreetingStatus(Model):
    conditions: Conditions = ()


class Greeting(ApiObject):
    resource = Resource("example.com", ("v1",), "Greeting", "greetings")
    spec: GreetingSpec
    status: GreetingStatus | None = None


class ConfigMap(ApiObject):
    resource = Resource("", ("v1",), "ConfigMap", "configmaps")
    data: dict[str, str] | None = None


def add_greetings(manager: Manager) -> Manager:
    greetings, config_maps = manager.watch(Greeting), manager.watch(ConfigMap)

    async def reconcile(key: ObjectKey) -> None:
        if greeting := greetings.get(key):
            data = {"text": f"Hello, {greeting.spec.name}!"}
            await config_maps.apply_children(greeting, {key.name: {"data": data}})
            ready = condition(greeting, "Ready", True, "Greeted")
            await greetings.apply_status(greeting, GreetingStatus(conditions=(ready,)))

    manager.controller("greetings", reconcile).watches(greetings).owns(config_maps, by=Greeting)
    return manager


if __name__ == "__main__":
    options = ManagerOptions(election=LeaderElection("default", "greeter"))
    add_greetings(Manager("greeter", options=options)).main()
