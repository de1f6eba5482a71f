from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capi_sync.planning.sources.nfd.errors import OutOfSteps, RuleError
from capi_sync.planning.sources.nfd.steps import Steps
from capi_sync.planning.sources.nfd.template import Template

DATA = {"pci": {"device": [{"vendor": "10de", "n": str(number)} for number in range(60)]}}
LOOP = "{{ range $.pci.device }}"


def expand(source):
    try:
        return Template("labelsTemplate", source).expand(DATA, Steps())
    except OutOfSteps:
        raise RuleError("labelsTemplate: out of steps") from None


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("{{ $n := 0 }}" + LOOP + "{{ $n = add $n (atoi .n) }}{{ end }}{{ $n }}", "1770"),
        ("{{ range $k, $v := first .pci.device }}{{ $k }}{{ $v }}{{ end }}", "n0vendor10de"),
        ('{{ range index .pci "none" }}a{{ else }}b{{ end }}', "b"),
        ("{{ and false .pci.missing }}", "false"),
        ('{{ with "" }}a{{ else with "b" }}{{ . }}{{ end }}', "b"),
        ('{{ printf "%03d-%v%%" -5 true }}', "-05-true%"),
        ('{{ "}}" | len }} {{- /* }} */ -}} x', "2x"),
        ("{{ div -7 2 }}", "-3"),
    ],
)
def test_templates_mean_what_they_mean_in_go(source, value):
    assert expand(f"k={source}") == {"k": value}


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ('{{ define "x" }}{{ end }}', "define is not supported"),
        (LOOP + "{{ break }}{{ end }}", "break is not supported"),
        ('{{ if false }}{{ "a" | sha256sum }}{{ end }}', "sha256sum is not supported"),
        ("{{ 1.5 }}", "1.5 is not supported"),
        ("{{ 010 }}", "010 is not supported"),
        ('{{ printf "%x" 1 }}', "%x is not supported"),
        ("{{ .pci.device }}", "printing a list"),
        ("{{ range 5 }}{{ end }}", "range over a number"),
        ("{{ $x }}", r"\$x is not declared"),
        (LOOP * 4 + "{{ end }}" * 4, "steps"),
        (LOOP * 2 + "x" * 100 + "{{ end }}" * 2, "output is longer"),
        ('{{ $s := "ab" }}' + LOOP + '{{ $s = replace "a" $s $s }}{{ end }}', "output is longer"),
        ("{{ " + "(" * 5000 + " }}", "nested"),
        ("x" * 70_000, "64 KiB"),
    ],
    ids=lambda text: text[:30],
)
def test_the_rest_is_refused_by_name_and_work_is_bounded(source, named):
    with pytest.raises(RuleError, match=named):
        expand(source)


WORDS = (
    '{{ }} {{- -}} if else end range with ( ) ).n | := = , $ $a . .pci.device 1 "a" `b` " /* */ '
    "len index eq printf and substr add first"
)


@given(st.lists(st.sampled_from(WORDS.split()), max_size=8), st.sampled_from(["", " "]))
def test_any_text_gives_keys_or_a_rule_error(words, gap):
    with suppress(RuleError):
        assert isinstance(expand("k={{ " + gap.join(words) + " }}"), dict)
