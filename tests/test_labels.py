"""Parsing of label and split tables in many CSV dialects."""

import csv
import io
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flamejax import InputError
from flamejax.data.labels import read_labels, read_splits
from tests.fuzzing import FUZZ_SETTINGS, assert_bounded_resources, mutate_bytes

TABLES = [
    "2\nSmiling Wearing_Hat \n0.png   1 -1\n1.png  -1  1\n",
    "2\r\nSmiling Wearing_Hat\r\n0.jpg 1 -1\r\n1.jpg -1 1\r\n\r\n",
    "image_id,Smiling,Wearing_Hat\n0.png,1,0\n,,\n1.png,0,1",
    "\ufeffMy labels\n\nfile;SMILING;Wearing Hat\nphotos\\0.PNG;1,0;0\n1.png;FALSE;TRUE\n",
    '"","smiling","wearing_hat"\n"0.png", 1.0, -1.0\n"1.png", -1.0, 1.0\n',
    "id\tsmiling\twearing_hat\n0\t1\t0\n1\t0\t1\n",
    ",smiling,file,source,wearing_hat\n7,1,./0.png,studio,0\n8,0,./1.png,studio,1\n",
    "file,smiling,wearing_hat\n0.png,1,0,\n1.png,0,1,\n",
    "id;file;split;smiling;age;wearing_hat\n0;0.png;train;TRUE;31;FALSE\n1;1.png;test;no;1;Yes",
    'file,smiling,wearing_hat,note\r0.png,Y,N,"a; b\nc"\r1.png,N,Y,\r',
]


def parse_table(table, images=("0.png", "1.png")):
    labels = read_labels(table if isinstance(table, bytes) else table.encode(), "a.csv", images)
    return {name: column.tolist() for name, column in labels.items()}


@pytest.mark.parametrize("table", [*TABLES, TABLES[2].encode("utf-16")], ids=range(len(TABLES) + 1))
def test_table_dialects_yield_equal_labels(table):
    assert parse_table(table) == {"smiling": [True, False], "wearing_hat": [False, True]}


def test_non_boolean_columns_are_logged_once(caplog):
    parse_table(TABLES[8])
    assert caplog.messages == [
        "a.csv: skipping non-boolean columns: id, split ('train' on line 2), age ('31' on line 2)."
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("file,a,b\n0,1,\n1,1,0", "line 2: b has no value"),
        ("file,a,b\n0,1,0\n1,1,0,1", "line 3: 4 cells for 3 columns"),
        ("file,a,b\n0,1,0,1\n1,1,0,1", "line 2: 4 cells for 3 columns"),
        ("file,a\n0,on\n1,off", r"no boolean column: a \('on' on line 2\)"),
        ("file,a,A\n0,1,0\n1,1,0", "two columns called a"),
        ("file,a\n0.png,1\n0.PNG,1", "lists 0.png twice"),
        ("file,a\n0.png,1", "no row for 1.png"),
        ("0.png,1,0\n1.png,0,1", "row of column names"),
        ("", "row of column names"),
        (b"file,\xe9\n0,1", "UTF-8"),
    ],
)
def test_malformed_table_raises(table, message):
    with pytest.raises(InputError, match=message):
        parse_table(table)


@pytest.mark.parametrize(
    "table",
    [
        ",image_id,x\n0,2,True\n1,0,False\n2,1,False",
        "Unnamed: 0,x,Filename\n0,1,2\n1,0,0\n2,0,1",
        "id,img,x\n0,2,1\n1,0,0\n2,1,0",
        ",number,x\n7,2,1\n8,0,0\n9,1,0",
        "id,name,age,x\n2,Ann,31,1\n0,Bo,2,0\n1,Cy,50,0",
        "mask,image,x\n0.png,2.jpg,1\n1.png,0.jpg,0\n2.png,1.jpg,0",
    ],
    ids=range(6),
)
def test_file_column_is_distinguished_from_row_index(table):
    assert parse_table(table, ("0.jpg", "1.jpg", "2.jpg")) == {"x": [False, False, True]}


def test_two_possible_file_columns_raise():
    with pytest.raises(InputError, match=r"columns 1 \(unnamed\) and 2 \(number\)"):
        parse_table(",number,x\n0,2,1\n1,0,0\n2,1,0", ("0.jpg", "1.jpg", "2.jpg"))


@pytest.mark.parametrize("forms", [("NFC", "NFD"), ("NFD", "NFC")])
def test_names_match_across_unicode_normal_forms(forms):
    table = unicodedata.normalize(forms[0], "file,x\n한.png,0\nÉ.png,1")
    images = [unicodedata.normalize(forms[1], name) for name in ("é.png", "한.png")]
    assert parse_table(table, images) == {"x": [True, False]}


def test_duplicate_file_names_are_resolved_by_directory():
    images = "top/a/0.png", "top/b/0.png"
    assert parse_table("file,x\nb/0.png,0\na\\0.jpg,1", images) == {"x": [True, False]}
    assert parse_table("file,x\na/0.png,0\n0.png,1", ("0.png", "a/0.png")) == {"x": [True, False]}
    assert read_splits(b"b/0.png 2\r\n", "p.txt", images) == [None, "test"]
    with pytest.raises(InputError, match=r"no row for top/b/0\.png"):
        parse_table("file,x\na/0.png,1", images)
    with pytest.raises(InputError, match=r"ambiguous for top/a/0\.png"):
        parse_table("file,x\n0.png,1", images)


@FUZZ_SETTINGS
@given(
    st.integers(1, 5).flatmap(
        lambda rows: st.dictionaries(
            st.text("abé", max_size=3).map("has_".__add__),
            st.lists(st.booleans(), min_size=rows, max_size=rows),
            min_size=1,
        )
    ),
    st.sampled_from([("0", "1"), ("-1", "1"), ("FALSE", "TRUE"), ("no", "Yes"), ("0.0", "1.0")]),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.text("ab ,;|\t\"'\n", max_size=6),
    st.integers(0, 2),
)
def test_csv_writer_output_round_trips(labels, spellings, delimiter, newline, note, padding):
    rows = list(zip(*labels.values(), strict=True))
    images = [f"{row}/a b.png" for row in range(len(rows))]
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=newline)
    writer.writerow(["note", "file", *labels])
    for image, row in zip(images[::-1], rows[::-1], strict=True):
        writer.writerow([note, image, *(spellings[value] for value in row), *[""] * padding])
    assert parse_table(text.getvalue(), images) == labels


@FUZZ_SETTINGS
@given(mutate_bytes([table.encode() for table in TABLES]))
def test_mutated_table_parses_or_raises_input_error(data):
    with assert_bounded_resources():
        assert {len(column) for column in parse_table(data).values()} == {2}
    with assert_bounded_resources():
        assert len(read_splits(data, "p.txt", ["0.png"])) == 1
