import json
import random
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capi_sync.gotemplate.functions.table import CALLABLE, FUNCTIONS
from capi_sync.gotemplate.steps import OutOfSteps, RuleError, Steps
from capi_sync.gotemplate.template import Template
from tests.support.process import ROOT

DATA = {"pci": {"device": [{"vendor": "10de", "n": str(number)} for number in range(60)]}}
SPRIG = json.loads((ROOT / "tests/cases/sprig-cases.json").read_text())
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
        ('{{ if false }}{{ "a" | bcrypt }}{{ end }}', "bcrypt is not supported"),
        ("{{ 1e3 }}", "1e3 is not supported"),
        ("{{ 010 }}", "010 is not supported"),
        ('{{ printf "%+d" 1 }}', r"%\+d is not supported"),
        ('{{ (semver "1").IncMajor }}', ".IncMajor of a version is not supported"),
        ("{{ $l := list }}" + LOOP + "{{ $l = list $l $l }}{{ end }}", "steps"),
        ("{{ $l := list }}" + LOOP + "{{ $l = list $l }}{{ end }}", "nested"),
        ('{{ fromJson (repeat 50000 "[") }}', "nested"),
        ("{{ until 999999999999 }}", "steps"),
        ('{{ float64 "NaN" }}', "'NaN' is not supported"),
        ('{{ regexReplaceAll (repeat 1000 "(a?)") (repeat 100 "a") "$1" }}', "steps"),
        ('{{ regexMatch (repeat 40 "\\\\pL") "a" }}', "more than 32 classes"),
        ('{{ regexMatch (repeat 5000 "a") "a" }}', "more than 4096 characters"),
        (
            '{{ $j := repeat 30000 "1," | print "[" }}' + LOOP + "{{ fromJson $j }}{{ end }}",
            "steps",
        ),
        ('{{ $l := list (repeat 30000 "a") }}' + LOOP + "{{ quote $l | len }}{{ end }}", "steps"),
        ("{{ seq 999999999999 }}", "steps"),
        ('{{ repeat 999999999999 "a" }}', "output is longer"),
        ('{{ indent 200000 (repeat 50000 "\\n") }}', "output is longer"),
        ('{{ join (repeat 200000 "a") (until 9000) }}', "output is longer"),
        ('{{ wrapWith 1 (repeat 90000 "a") (repeat 90000 "a") }}', "output is longer"),
        ('{{ regexReplaceAll "a*b|a" (repeat 200000 "a") "" }}', "steps"),
        ('{{ regexReplaceAll ".+" (repeat 90000 "a") (repeat 9000 "$0") }}', "output is longer"),
        ('{{ regexMatch (repeat 30 "\\\\pL{99}") "a" }}', "too large"),
        (LOOP + '{{ snakecase (repeat 200000 "a") | len }}{{ end }}', "steps"),
        ("{{ range 5 }}{{ end }}", "range over a whole number"),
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


@pytest.mark.parametrize("case", SPRIG, ids=lambda case: case["pipeline"][:40])
def test_a_function_gives_what_nfd_master_gives(case):
    source = f'k=<{{{{ printf "%v" ({case["pipeline"]}) | replace "\\n" "<NL>" }}}}>'
    if case["prints"] is None:
        with pytest.raises(RuleError):
            expand(source)
    else:
        assert expand(source) == {"k": f"<{case['prints']}>".replace("\n", "<NL>")}


def test_every_function_has_a_recorded_case():
    tried = set(re.findall(r"\.?\w+", " ".join(case["pipeline"] for case in SPRIG)))
    assert CALLABLE.keys() - tried == {"and", "or", "not", "le", "ge"}


VALUES = [
    *('""', '"a b"', '"é("', '"1e999"', '"1.2"', "0", "-1", "3", "999999999999999999", "1.5"),
    *(
        "true",
        "list",
        "(list 1 list)",
        "(first list)",
        '(semver "1")',
        "$.pci",
        '(float64 "1e308")',
    ),
]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_arguments_give_a_value_or_a_rule_error(name):
    function, choose = FUNCTIONS[name], random.Random(name).choices
    for _ in range(150):
        arguments = " ".join(choose(VALUES, k=len(function.takes) + bool(function.more)))
        with suppress(RuleError):
            assert expand(f"k={{{{ {name} {arguments} | toString | len }}}}")["k"].isdigit()


WORDS = (
    '{{ }} {{- -}} if else end range with ( ) ).n | := = , $ $a . .pci.device 1 "a" `b` " /* */ '
    "len index eq printf and substr add first"
)


@given(st.lists(st.sampled_from(WORDS.split()), max_size=8), st.sampled_from(["", " "]))
def test_any_text_gives_keys_or_a_rule_error(words, gap):
    with suppress(RuleError):
        assert isinstance(expand("k={{ " + gap.join(words) + " }}"), dict)
