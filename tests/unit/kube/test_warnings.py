from capi_sync.kube.warnings import MOST_PER_HOUR, WarningsOnce


def test_each_text_is_shown_once_whichever_server_repeats_it():
    shown = []
    warn = WarningsOnce(lambda *each: shown.append(each))
    warn(r'299 - "a \"b\", c", 299 - "d"', "eu")
    for header in ('299 - "d"', '110 proxy "Response is Stale"', "299", '299 - "open'):
        warn(header, "us")
    assert shown == [('a "b", c', "eu"), ("d", "eu")]


def test_one_server_cannot_fill_the_log_or_silence_another():
    shown = []
    warn = WarningsOnce(lambda text, _: shown.append(text))
    for number in range(10 * MOST_PER_HOUR):
        warn(f'299 - "{number}"', "loud")
    warn('299 - "999"', "quiet")
    assert len(shown) == MOST_PER_HOUR + 2
    assert ("more warnings" in shown[-2], shown[-1]) == (True, "999")
