"""A table as people export it gives the answers of a clean one, or the cause and the line."""

import csv
import io
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capi_sync.api.syntax import label_value_error
from capi_sync.sources.policy.values.tables import Table, TableError
from capi_sync.sources.policy.values.transforms import TransformError, transformed

CLEAN = "Serial,Row,Note\n007,r1,x\nS2,r2,y\n"
AS_EXPORTED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "a BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR alone": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "quoted": '"Serial";"Row"\n"007";"r1"\n"S2";"r2"\n',
    "a separator in a quoted cell": CLEAN.replace("x", '"a, b;\n""c"""'),
    "commas in a table of semicolons": "Serial;Row;Note\n007;r1;a,b,c,d\nS2;r2;1,5\n",
    "empty rows": "\n,,\n" + CLEAN.replace("\n", "\n\n , ,\n"),
    "a title": "Hosts, hall 1; as of May\n\n" + CLEAN,
    "a title that is a column's name": "Serial\n" + CLEAN,
    "a title as wide as the table": "Hosts,,\n" + CLEAN,
    "Excel's first line": "sep=;\n" + CLEAN.replace(",", ";"),
    "other case and spaces": ' SERIAL\N{NO-BREAK SPACE}, row\n 007 , "r1"\ns2,r2 \n',
    "other order, after an empty column": ",Row,Serial\n,r1,007\n,r2,S2\n",
    "a separator at each line's end": CLEAN.replace("\n", ",\n"),
    "leading zeros kept by a formula": CLEAN.replace("007", '="007"'),
    "invisible marks": CLEAN.replace("007", "\ufeff007\u200b"),
    "a separator at each row's end": "Serial,Row\n007,r1,\nS2,r2,\n",
    "a separator at the header's end": CLEAN.replace("Note", "Note,"),
    "a row twice": CLEAN + "s2,r2,z\n",
    "the header again, and a total": CLEAN + "Serial,Row,Note\nTotal: 2\n",
    "bars": CLEAN.replace(",", "|"),
    "as psql prints it": " Serial | Row\n--------+-----\n 007    | r1\n S2     | r2\n(2 rows)\n",
    "a comment of two lines, with commas": CLEAN.replace("x", '"one, two,\nthree, four, five"'),
    "a comment that looks like rows": CLEAN.replace("x", '"was:\nS2,r9,z\n8,r9,z"'),
    "a separator at each row's end, and a total": "Serial,Row\n007,r1,\nS2,r2,\nTotal: 2\n",
    "a short row that is another's": CLEAN + "S3,r3\n",
    "a mistake in another row": CLEAN + "S3,r1\nS3,r2\nS4,a,b,c,d\n",
}


@pytest.mark.parametrize("text", AS_EXPORTED.values(), ids=AS_EXPORTED)
def test_the_same_answers(text):
    columns = Table(text).columns("Serial", "Row")
    assert [columns.find(each).text for each in ("007", " S2")] == ["r1", "r2"]
    assert columns.find("8") is None


REFUSED = {
    "": "it is empty",
    "Hosts\n\nSerial;Rack\n12;r1\n": "no column 'Row'. Line 3 has 'Serial', 'Rack'",
    "Name,Rack\n12,r1\n": "no column 'Serial'. Line 1 has 'Name', 'Rack'",
    "Serial:Row\n12:r1\n": "no column 'Serial'. Line 1 has 'Serial:Row'",
    "Serial,Row,row\n12,a,b\n": "line 1 has the column 'Row' twice",
    "Serial,Row\n": "no row below the header on line 1",
    "Serial,Row\n12,r1\n\n13,r1\n12,r2\n": "lines 2, 5 give '12' different values of Row",
    "Serial,Row\n12,r1\n12,\n": "lines 2, 3 give",
    'Serial,Row\n11,r1\n"13,r1\n12,r2\n': "line 3 is not CSV",
    "Serial,Group,Row,Tenant\n12,r1,blue\n13,r2,red\n": "line 2 has 3 cells, and the header has 4",
    "Serial,Group,Row,Tenant\n11,g,r1,red\n12,r1,blue\n": "line 3 has 3 cells",
    "Serial,Group,Row,Tenant,\n12,r1,blue,\n13,r2,red,\n": "4 cells, and the header has 5",
    "Group,Serial,Row\ng,11,r1\n12,r1\n": "line 3 has 2 cells",
    "Serial,Row\n12,r1\n12\n": "line 3 has 1 cell",
    "Serial,Hall,Row,\n11,a,r,\n12,Hall 1, east,r1\n": "line 3 has 4 cells, and the header has 3",
    "Serial,Row\n(0 rows)\n": "line 2 has 1 cell, and the header has 2",
    "Serial,Row,Hall\n11,r1,a\nSerial,Hall,Row\n12,a,r2\n": "line 3 is a second header, with other",
    "Note,Serial,Row\nhall 1, left,12,r1\n": "line 2 has 4 cells, and the header has 3",
    "Serial,Row\n11,r1\n12;r2\n": "line 3 has 1 cell, and the header has 2. Check its separators",
    "Serial,Row\n1.2E+01,r1\n": "line 2 has a number that a spreadsheet has rounded",
    "Serial,Hall,Row,Note\n11,a,r,\n12,Hall 1, east,r1,\n": "line 3 has 5 cells",
    "Serial,Hall,Row\n11,a,r\n12;Hall 1, east;r1\n": "line 3 has 2 cells, and the header has 3",
    "Serial,Row\n0012,r1\n": "line 2 has '12' but for leading zeros",
    "Serial,Row\n'12,r1\n": "or an apostrophe",
    "Serial,Row\n11,r1\nRow,Serial\nr2,12\n": "line 3 is a second header",
    "Serial,Row,Note\n11,r1,\n12,r": "line 3 has 2 cells, and",
    **{
        f"Serial,Row\n12,{each}\n": f"line 2 has the spreadsheet's error {each}"
        for each in ("#N/A", "#N/D", "#WERT!", "#CALC!", "#¿NOMBRE?", "#DIV/0!", "####", "Err:502")
    },
    "Serial,Row\n12,1.2E+11\n": "line 2 has a number that a spreadsheet has rounded",
    "Serial,Row\n" + "a," * 300: "line 2 has more than 256 columns",
}


@pytest.mark.parametrize(("text", "words"), REFUSED.items(), ids=REFUSED.values())
def test_the_cause_and_the_line(text, words):
    with pytest.raises(TableError) as raised:
        Table(text).columns("Serial", "Row").find("12")
    assert words in str(raised.value)


def test_a_spreadsheet_that_has_dropped_leading_zeros_is_found_out():
    with pytest.raises(TableError, match="line 2 has '0012' but for leading zeros"):
        Table("Serial,Row\n12,r1\n").columns("Serial", "Row").find("0012")


cells = st.text('ab1 ,;\t"', max_size=5).map(str.strip)


@given(st.dictionaries(st.text("ab1", min_size=1), cells, min_size=1), st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_is_read_back(rows, separator):
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([("Serial", "Row"), *rows.items()])
    columns = Table(file.getvalue()).columns("Serial", "Row")
    assert {key: columns.find(key).text for key in rows} == rows


@given(st.lists(st.sampled_from(["Serial", "Row", "1", *',;\t"\n\r\0=\ufeff'])).map("".join))
def test_any_text_gives_an_answer_or_a_table_error(text):
    with suppress(TableError):
        cell = Table(text).columns("Serial", "Row").find("1")
        assert cell is None or cell.text in text.replace('""', '"') or '"' in cell.text


@pytest.mark.parametrize(
    ("text", "steps", "expected"),
    [
        ("v1.33.4+rke2r1", ["Sanitize"], "v1.33.4-rke2r1"),
        ("PowerEdge R640 (SKU=0716)", ["Lowercase", "Sanitize"], "poweredge-r640-sku-0716"),
        ("_/dc1/Zürich.", ["Sanitize"], "dc1-Zurich"),
        ("Zu\N{COMBINING DIAERESIS}rich", ["Sanitize"], "Zurich"),
        ("İzmir, São Paulo, Hà Nội", ["Lowercase", "Sanitize"], "izmir-sao-paulo-ha-noi"),
        ("Xeon® Gold™ 6338", ["Sanitize"], "Xeon-Gold-6338"),
        ("é" * 64, ["Sanitize"], transformed("e" * 64, ["Sanitize"])),
        ("A B", ["Lowercase"], "a b"),
        ("a" * 63, ["Sanitize"], "a" * 63),
        ("a" * 64, ["Sanitize"], "a" * 52 + "-ffe054fe7a"),
    ],
)
def test_transforms(text, steps, expected):
    assert transformed(text, steps) == expected


@pytest.mark.parametrize(
    "text", ["東京 1", "大阪 1", "Москва-2", "Gießen", "Łódź", "hall ٣", "a" * 70 + "東"]
)
def test_sanitize_loses_no_letter(text):
    with pytest.raises(TransformError, match="would lose a letter or a digit"):
        transformed(text, ["Lowercase", "Sanitize"])


def test_an_accent_matches_however_it_is_spelt():
    columns = Table("Site,Row\nZu\N{COMBINING DIAERESIS}rich,r1\n").columns("Site", "Row")
    assert columns.find("ZÜRICH").text == "r1"


@given(st.text(max_size=80), st.text(st.characters(codec="ascii"), max_size=3))
def test_sanitize_gives_a_label_value_and_keeps_long_values_apart(text, more):
    with suppress(TransformError):
        assert label_value_error(transformed(text, ["Sanitize"])) is None
    long = "a" * 64 + text.encode("ascii", "ignore").decode()
    assert (transformed(long, ["Sanitize"]) == transformed(long + more, ["Sanitize"])) == (not more)
