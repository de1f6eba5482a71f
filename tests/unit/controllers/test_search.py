"""The search for refused keys ends, however little time each reconcile gives it."""

import asyncio
from contextlib import suppress

import jsonpatch
import pytest

from capi_sync import ApiError
from capi_sync.api.core import Node
from capi_sync.decision.keys import Key
from capi_sync.fleet.writer import Search, SearchPaused, refused

NODE = {"metadata": {"name": "n", "resourceVersion": "1"}}


class Server:
    def __init__(self, refuses):
        self.refuses, self.requests = refuses, 0

    async def patch(self, _model, _key, operations, **_):
        self.requests += 1
        if self.refuses(set(jsonpatch.apply_patch(NODE, operations)["metadata"].get("labels", ()))):
            raise ApiError("patch", 403, {"message": 'admission webhook "w" denied the request'})


def search(server, names, state):
    values = {Key("label", name): "1" for name in names}
    found = asyncio.run(refused(server, Node.model_validate(NODE), values, state))
    return "".join(sorted(key.name for key, _ in found))


@pytest.mark.parametrize("bad", ["a", "k", "cx", "abcdefghijkx"])
def test_a_search_that_is_out_of_time_goes_on_where_it_stopped(bad):
    patient, hurried = (Server(lambda labels: labels & set(bad)) for _ in range(2))
    assert search(patient, "abcdefghijkx", Search()) == bad
    state, results = Search(patience=0), []
    for _ in range(patient.requests):
        with suppress(SearchPaused):
            results.append(search(hurried, "abcdefghijkx", state))
    assert (results, hurried.requests, state.answers) == ([bad], patient.requests, {})
    assert patient.requests <= 2 * 12


@pytest.mark.parametrize(
    ("refuses", "blamed"),
    [
        pytest.param(lambda has: "k" in has or len(has & {"a", "x"}) == 1, "k", id="both or none"),
        pytest.param(lambda has: {"a", "x"} <= has, "x", id="not both"),
    ],
)
def test_no_more_keys_are_blamed_than_must_be(refuses, blamed):
    assert search(Server(refuses), "akx", Search()) == blamed
