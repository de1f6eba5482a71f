from greeting import Greeting, add_greetings

from capi_sync import Manager, custom_resource_definition
from envtest import eventually


async def test_a_greeting_gets_a_config_map_that_is_kept_right(envtest):
    envtest.install_crds(custom_resource_definition(Greeting))
    kind = {"apiVersion": "example.com/v1", "kind": "Greeting"}
    envtest.api.create({**kind, "metadata": {"name": "ada"}, "spec": {"name": "Ada"}})

    def greeted():
        return envtest.api.get("ConfigMap", "ada")["data"] == {"text": "Hello, Ada!"}

    async with add_greetings(Manager("greeter", envtest.kubeconfig)).running():
        await eventually(greeted)
        envtest.api.patch("ConfigMap", "ada", {"data": {"text": "Go away"}})
        await eventually(greeted)
