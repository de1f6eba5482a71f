from capi_sync.controllers.contention import Contention
from capi_sync.decision.keys import Key

KEY = Key("label", "pool")


def fight(contention, start, gap=1):
    for flip in range(5):
        assert contention.contested(start + flip * gap) == {}
        contention.repaired(KEY, "gpu", start + flip * gap)


def test_five_repairs_in_a_minute_pause_for_a_minute_and_then_for_longer():
    contention = Contention()
    fight(contention, 0)
    assert contention.contested(4) == {(KEY, "gpu"): 60}
    fight(contention, 64)
    assert contention.contested(68) == {(KEY, "gpu"): 120}


def test_slower_repairs_never_pause_and_are_forgotten():
    contention = Contention()
    fight(contention, 0, gap=16)
    assert contention.contested(64) == {}
    assert contention.contested(200) == {}
    assert not contention
