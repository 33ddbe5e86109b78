import gzip
import itertools
import math
import pickle

import pytest

import gradwell as gw
from gradwell.data import DataFileError, read_csv
from gradwell.data.readers.csv import rows
from tests.data.chains import plain
from tests.data.test_resuming import resumed

CLEAN = "length,petal count,species\n1.5,3,setosa\n-0.25,1200,côte\n"
ROWS = [({"length": 1.5, "petal count": 3}, "setosa"), ({"length": -0.25, "petal count": 1200}, "côte")]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")

SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "thousands": SEMICOLONS.replace("1200", "1\u202f200"),
    "declared": "sep=;\n" + SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "title": "Flowers\n" + CLEAN,
    "title with a comma": "Flowers, 2024\n\n" + CLEAN,
    "title with a comma over semicolons": "Flowers, by size, in cm\n" + SEMICOLONS,
    "padded title": "Species,,\n,,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "names": CLEAN.replace("length,petal count,species", " length , petal  count,species "),
    "spaces": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "trailing delimiters": CLEAN.replace("setosa", "setosa,"),
    "other spellings": CLEAN.replace("1.5", "+15E-1").replace("-0.25", "\u2212.25"),
}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_csv(tmp_path / "table.csv", **options)

    return read


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, form):
    assert plain(read(SAVED_AS[form], label="species")) == ROWS
    assert plain(read(SAVED_AS[form])) == [{**features, "species": label} for features, label in ROWS]


def test_encodings_and_gzip(read):
    for encoding in ("cp1252", "utf-16"):
        assert plain(read(CLEAN.encode(encoding), label="species", encoding=encoding)) == ROWS
    assert plain(read(gzip.compress(CLEAN.encode()), label="species")) == ROWS


def test_columns_are_found_however_they_are_spelt(read):
    features, label = next(iter(read(CLEAN, label=" SPECIES", columns=["Petal_Count"]).batch(2)))
    assert list(features) == ["Petal_Count"] and label.tolist() == ["setosa", "côte"]
    assert features["PETAL_count"] is features.get("Petal Count") and "length" not in features
    assert plain(read("anne\u0301e,co\u0302te\n1,2\n", label="côte")) == [({"année": 1}, 2)]
    assert plain(read(",x,X\n0,1,2\n")) == [{"column 1": 0, "x": 1, "X": 2}]


def test_keys_keep_the_headers_spelling_and_any_spelling_finds_them(read, tmp_path):
    dataset = read(CLEAN.replace("length,petal count,species", " Length , PETAL  Count,Species "))
    path = tmp_path / "table.csv"
    assert plain(read_csv(path, label="species")) == ROWS
    assert list(next(iter(read_csv(path, label="Species")))[0]) == ["Length", "PETAL Count"]
    row = next(iter(dataset))
    assert list(row) == ["Length", "PETAL Count", "Species"] and {**row}["Length"] == 1.5
    assert row.pop("species") == "setosa" and row.pop("species", None) is None
    row["length"] = 2
    assert row.setdefault("LENGTH") == 2
    row |= {"petal_count": 4, "New": 5}
    del row["new"]
    assert row | {"length": 3} == {"Length": 3, "PETAL Count": 4} and row.copy()["length"] == 2
    with pytest.raises(KeyError, match=r"no column 'width'.*Length"):
        row["width"]


def test_a_row_can_be_saved_and_pickled(read, tmp_path):
    row = next(iter(read("x,X,Age\n1,2,3\n")))
    gw.save(row, tmp_path / "row")
    for twin in (gw.load(tmp_path / "row"), pickle.loads(pickle.dumps(row))):
        assert plain(twin) == {"x": 1, "X": 2, "Age": 3} and twin["age"] == 3


@pytest.mark.parametrize(
    ("cells", "options", "dtype", "values"),
    [
        ("1 2", {}, gw.int64, [1, 2]),
        ("1 2.5", {}, gw.float32, [1, 2.5]),
        ("9223372036854775807 -9223372036854775808", {}, gw.int64, [2**63 - 1, -(2**63)]),
        ("16777217 0.5", {}, gw.float64, [16777217, 0.5]),
        ("1e-60 inf", {}, gw.float64, [1e-60, math.inf]),
        ("TRUE false", {}, gw.bool, [True, False]),
        ("1,234 1,234,567", {}, gw.int64, [1234, 1234567]),
        ("1.234,5 1.000", {}, gw.float32, [1234.5, 1000]),
        ("1.125 2.250", {}, gw.float32, [1.125, 2.25]),
        ("1,125 2,250", {"decimal": ","}, gw.float32, [1.125, 2.25]),
        ("1,125 2,250", {"decimal": "."}, gw.int64, [1125, 2250]),
        ("1 NA", {"defaults": {"x": -1}}, gw.int64, [1, -1]),
        ("1 ?", {"defaults": {"x": 0.5}, "na_values": ["?"]}, gw.float32, [1, 0.5]),
        ("007 8", {"dtypes": {"X": gw.uint8}}, gw.uint8, [7, 8]),
        ("1 0", {"dtypes": {"x": gw.bool}}, gw.bool, [True, False]),
        ("1.50 2", {"dtypes": {"x": str}}, object, ["1.50", "2"]),
        ("NA DE 1984 FR", {}, object, ["NA", "DE", "1984", "FR"]),
        ("2024-01-02 03/04/2024", {}, object, ["2024-01-02", "03/04/2024"]),
    ],
)
def test_a_columns_type(read, cells, options, dtype, values):
    (batch,) = read("x\ty\n" + "".join(f"{cell}\ta\n" for cell in cells.split()), **options).batch(9)
    assert (batch["x"].dtype, batch["x"].tolist()) == (dtype, values)


def test_a_column_is_never_retyped_in_silence(read):
    with pytest.warns(UserWarning, match=r"line 3: '' in the column 'x' is missing"):
        (batch,) = read("x,y\n1,0.5\n,NA\n").batch(2)
    assert str(plain(batch)) == "{'x': [1.0, nan], 'y': [0.5, nan]}"
    with pytest.warns(UserWarning, match="line 3: '01234' .* leading zero"):
        assert plain(read("zip\n98765\n01234\n")) == [{"zip": "98765"}, {"zip": "01234"}]


def test_a_type_that_changes_late(read, monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_CHARACTERS", 1000)
    start = "x,y\n" + "".join(f"{x},a\n" for x in range(500))
    batches = list(read(start + "0.5,a\n").batch(200))
    assert {each["x"].dtype for each in batches} == {gw.float32}
    assert [x for each in batches for x in each["x"].tolist()] == [*range(500), 0.5]
    for count in (1, 600):
        with pytest.raises(DataFileError, match="line 502: 'many' in the column 'x' isn't a number"):
            read(start + "many,a\n" * count)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("", {}, "is empty"),
        (CLEAN + "\n1.5,3\n", {}, "line 5: it has 2 cells, and the header has 3"),
        ('a,b\n"two\nlines",1\nx,2,3\n', {}, "line 4: it has 3 cells"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", {"label": "b"}, "line 2: it has 4 cells"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", {}, r"line \d: "),
        (CLEAN + '1,2,"open\n3,4,x\n', {}, "line 4: a quotation mark isn't closed"),
        (CLEAN.encode("cp1252"), {}, "line 3: this isn't utf-8 text .*0xf4.* encoding="),
        (b"a,b\n" + b"1,2\r\n" * 5000 + b"3,\xff\n", {}, "line 5002: this isn't utf-8"),
        (CLEAN.encode("utf-16"), {}, "line 1: this isn't utf-8"),
        ("a,b\n1,2\n".encode("utf-16-le"), {}, "line 1: this isn't utf-8"),
        (gzip.compress(CLEAN.encode())[:-9], {}, "damaged or cut short"),
        (b"PK\x03\x04....", {}, "workbook"),
        ("1,2\n3,4\n", {}, r"line 1: this has numbers .* names=\["),
        ("1,2\na,b\n3,4\n", {"label": "b"}, "line 1: this could be a title"),
        ("name\nSmith, Ann\nLee, Bo\n", {}, "line 1: this could be a title"),
        ("Sales, 2024 draft\na,b\n1,2\n3,4\n", {}, "line 2: 'a' .* header_line="),
        ("price\n1,5\n2,25\n", {}, 'line 2: .* one column with decimal commas, give delimiter=";"'),
        ("a,a \n1,2\n", {}, "line 1: 2 columns are named 'a'"),
        (CLEAN, {"label": "kind"}, "line 1: there is no column 'kind' among"),
        (CLEAN, {"dtypes": {"kind": str}}, "no column 'kind'"),
        (CLEAN + CLEAN, {}, "line 4: 'length' in the column 'length' isn't a number"),
        (CLEAN + "1,2,\n", {"label": "species"}, "line 4: '' in the column 'species' is missing"),
        ("a;b\n1.234;x\n", {}, "line 2: '1.234' .* thousands"),
        ('a,b\n"1,234",0.5\n', {}, "line 2: '1,234' .* thousands"),
        ("a;b\n1,5;1.234\n", {}, "line 2: '1.234' .* thousands"),
        ("a;b\n1,5;1\n2.5;1\n", {}, "line 3: '2.5' .* another decimal mark"),
        ("a\n99999999999999999999\n", {}, "line 2: .* too large for int64"),
        ("a\n9007199254740993\n0.5\n", {}, "line 2: .* no exact float"),
        ("a\ntrue\nfalse\nmaybe\n", {}, "line 4: 'maybe' .* isn't true or false"),
        ("a\n1\n2.5\n", {"dtypes": {"a": gw.int64}}, "line 3: '2.5' .* isn't an integer"),
        ("a\n1\n256\n", {"dtypes": {"a": gw.uint8}}, "line 3: 256 .* outside the range of uint8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_damaged_or_ambiguous_is_named(read, text, options, words):
    with pytest.raises(DataFileError, match=rf"table\.csv.*{words}"):
        list(read(text, **options))


def test_options_settle_what_is_ambiguous(read):
    assert plain(read("1,2\n", names=["a", "b"])) == [{"a": 1, "b": 2}]
    assert plain(read("a,b\n2023,2024\n1,2\n", header_line=2)) == [{"2023": 1, "2024": 2}]
    assert plain(read("a,b\n1,2\n", header_line=1, names=["x", "y"])) == [{"x": 1, "y": 2}]
    assert plain(read("name\nLee, Bo\n", delimiter="\t")) == [{"name": "Lee, Bo"}]
    assert plain(read('a\tb\n"Hi" I said\t1\n', quotes=False)) == [{"a": '"Hi" I said', "b": 1}]
    assert plain(read("a,b\n")) == []
    assert plain(read("price\n1,5\n2,25\n", delimiter=";")) == [{"price": 1.5}, {"price": 2.25}]
    with pytest.raises(TypeError, match="label is one column's name"):
        read(CLEAN, label=["length", "species"])


def test_several_files_share_their_types(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,x\n")
    (tmp_path / "2.csv").write_text("B;A\ny;2.5\n")
    dataset = read_csv(tmp_path / "*.csv")
    assert len(dataset) == 2 and plain(dataset.batch(2)) == [{"a": [1.0, 2.5], "b": ["x", "y"]}]
    (tmp_path / "2.csv").write_text("a,b,c\n1,x,3\n")
    with pytest.raises(DataFileError, match=r"2\.csv has changed"):
        list(dataset)
    with pytest.raises(DataFileError, match=r"2\.csv, line 1: the first file has no column 'c'"):
        read_csv(tmp_path / "*.csv")


def test_resuming_at_each_row(read, monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_CHARACTERS", 40)
    dataset = read("\ufeffTitle\r\n\r\nx,y\r\n" + "".join(f'{x},"é\r\n{x}"\r\n' for x in range(12)))
    assert plain(dataset) == [{"x": x, "y": f"é\n{x}"} for x in range(12)]
    for each in (dataset, dataset.batch(5)):
        expected, iterator = plain(each), iter(each)
        for place in range(len(expected) + 1):
            iterator = resumed(each, iterator.state_dict())
            assert plain(itertools.islice(iterator, 1)) == expected[place : place + 1]
