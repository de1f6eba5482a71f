import pytest

from capi_sync.api.core import Node
from capi_sync.api.store import Index, Store
from capi_sync.kube.decoding import Unparsable

BY_VALUE = Index(lambda node: node.metadata.labels.values())


def node(name, **labels):
    return Node.model_validate({"metadata": {"name": name, "labels": labels}})


def names(store, value):
    return [each.metadata.name for each in store.find(BY_VALUE, value)]


def test_an_index_changes_with_the_store():
    store = Store([node("a", x="1", y="1"), node("b", x="1")])
    assert names(store, "1") == ["a", "b"]
    store.put(node("a", x="2"))
    assert (names(store, "1"), names(store, "2")) == (["b"], ["a"])
    store.remove(node("b").key)
    store.remove(node("absent").key)
    assert (names(store, "1"), len(store)) == ([], 1)


def test_quarantine_keeps_the_last_good_version():
    good = node("a", x="1")
    store = Store([good, Unparsable(good.metadata, "bad"), Unparsable(node("b").metadata, "bad")])
    assert store.find(BY_VALUE, "1") == [good]
    assert store.keys() == {good.key, node("b").key}
    store.put(good)
    store.remove(node("b").key)
    assert store.quarantined == {}


def test_an_index_that_fails_is_never_used_half_built():
    store = Store([node("a"), node("b", x="1")])
    index = Index(lambda each: [each.metadata.labels["x"]])
    for _ in range(2):
        with pytest.raises(KeyError):
            store.find(index, "1")
