"""A CSV file gives the clean file's numbers however it was saved, or a message that says where."""

import bz2
import gc
import gzip
import lzma
import pickle

import dask
import fsspec
import numpy as np
import pandas as pd
import pytest
from helpers import assert_covariance, assert_exact, planted

import dask_spca as spca
from dask_spca.cli import main
from dask_spca.inputs import from_csv, open_source
from dask_spca.inputs.delimited import batches
from dask_spca.options import ReadOptions

VALUES = planted(30, 3, size=1).round(4)
VALUES[4, 1] = np.nan
DAYS = pd.date_range("2021-03-01", periods=30)
FRAME = pd.DataFrame(VALUES, pd.Index(DAYS, name="day"), ["a", "bé", "c"])
CLEAN = FRAME.to_csv()
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "scratch").mkdir()
    with dask.config.set({"temporary-directory": str(folder)}):
        yield folder
    from_csv._latest.clear()


def saved(content, name="t.csv"):
    with open(name, "wb") as file:  # noqa: PTH123
        file.write(content.encode() if isinstance(content, str) else content)
    return name


def with_row(row, at):
    return "".join([HEADER, *ROWS[:at], row + "\n", *ROWS[at:]])


def read(data, **options):
    """The table as it was parsed, with its labels as the index."""
    source = open_source(data, ReadOptions(**options))
    labels = {name: label.values for name, label in source.samples.coordinates().items()}
    values, names = source.table.parts[0].storage.values, source.labels.coords["feature"].values
    table = pd.DataFrame(values, columns=names).assign(**labels)
    return table.set_index(list(labels)) if labels else table


def assert_clean(table):
    assert (list(table), list(table.index)) == (list(FRAME), list(DAYS))
    np.testing.assert_array_equal(table, VALUES)


SAME = {
    "tabs": FRAME.to_csv(sep="\t"),
    "decimal commas": FRAME.to_csv(sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(decimal=",", quoting=1),
    "from Excel": "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,,\r\n" * 3,
    "mixed line ends": CLEAN.replace("\n", "\r\n", 9),
    "blank rows": "\n" + with_row("\n  \n,", 7),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing in rows only": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "NA and spaces": FRAME.to_csv(na_rep="NA").replace(",", ", "),
    "title": "Prices,,,\nSource: a bank\n\n" + CLEAN,
    "day first": FRAME.to_csv(date_format="%d.%m.%Y"),
    "month first": FRAME.to_csv(date_format="%m/%d/%Y %I:%M %p"),
    "month names": FRAME.to_csv(date_format="%d-%b-%y"),
    "time zone": FRAME.tz_localize("America/New_York").to_csv(),
    "from R": CLEAN.removeprefix("day,"),
    "from pandas": CLEAN.removeprefix("day"),
}


@pytest.mark.parametrize("form", SAME)
def test_a_form_gives_the_clean_table(form):
    assert_clean(read(saved(SAME[form], "it's [1].CSV")))


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_compressed_file_is_read_whole_or_refused(suffix, codec):
    packed = codec.compress(CLEAN.encode())
    assert_clean(read(saved(packed, f"t.tsv.{suffix}")))
    with pytest.raises((spca.InputError, OSError), match=f"t.tsv.{suffix}"):
        read(saved(packed[:-9], f"t.tsv.{suffix}"))


def test_a_url_is_read():
    with fsspec.open("memory://tables/t.csv", "wb") as file:
        file.write(CLEAN.encode())
    assert_clean(read("memory://tables/t.csv"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_row(",m,kg,s", 0), "line 2: the column 'a' holds 'm'.*units"),
        (with_row("2021-03-09,1,oops,2", 8), "line 10: the column 'bé' holds 'oops'.*exclude"),
        (with_row('2021-03-09,1,"1,234.5",2', 8), "line 10: .*'1,234.5'.*thousands"),
        (with_row("2021-03-09,1,234.5,2,3", 8), "line 10: the row has more values"),
        (with_row("2021-03-09,1,2", 0), "line 2: the row has fewer values"),
        (with_row('2021-03-09,1,2,"3', 8), "line 10: .*quote"),
        (with_row("Total,1,2,3", 30), "'Total' in row 31 .*'day'"),
        (with_row(",1,2,3", 30), "'' in row 31 .*'day'"),
        (with_row("09/03/2021,1,2,3", 8), "'09/03/2021' in row 9 .*alike"),
        ("id,a\nx,1.5\ny,2\nTOTAL,3.5\n", "'TOTAL' in the column 'id' of its last row"),
        (CLEAN.replace("\n", ",\n") + "2021-04-01,1,2,3,4\n", "'4' in column 5"),
        ("a;b\n1,234;5\n12,345;6\n", "1,234, whose ',' may mark decimals or thousands"),
        ("a;b\n1.234;5\n12.345;6\n", "1.234, whose '.' may mark decimals or thousands"),
        ("\n", "holds no table"),
    ],
    ids=lambda value: value[:25] if "\n" not in value else "",
)
def test_what_is_ambiguous_is_located(text, message):
    with pytest.raises(spca.InputError, match=message):
        read(saved(text), exclude=["id"] if text.startswith("id") else None)


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (FRAME.to_csv(na_rep="--"), {"missing": "--"}),
        (FRAME.to_csv(sep=" ", na_rep="NA"), {"separator": " "}),
        ("Prices, daily, in euros, net\n" + CLEAN, {"skip": 1}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_the_remedy_in_a_message_works(content, remedy):
    with pytest.raises(spca.InputError, match=f"{next(iter(remedy))}=.* in csv_options"):
        read(saved(content))
    assert_clean(read("t.csv", csv_options=remedy))


def test_days_and_months_are_never_guessed():
    saved(FRAME[:12].to_csv(date_format="%d/%m/%Y"))
    with pytest.raises(spca.InputError, match=r"'01/03/2021'.*date_format='%d/%m/%Y'"):
        read("t.csv")
    assert list(read("t.csv", csv_options={"date_format": "%d/%m/%Y"}).index) == list(DAYS[:12])


def test_a_first_row_of_numbers_is_never_guessed():
    values = planted(12, 12).round(3)
    np.savetxt("t.csv", values, delimiter=",")
    np.testing.assert_array_equal(read("t.csv"), values)
    for names in (range(12), np.arange(400.5, 412)):
        np.testing.assert_array_equal(
            read(saved(pd.DataFrame(values, None, names).to_csv(index=False))), values
        )
    with pytest.raises(spca.InputError, match=r"line 1: .*header=True"):
        read(saved("7157,1956,4609\n1,2,3\n"))
    shapes = [read("t.csv", csv_options={"header": header}).shape for header in (True, False)]
    assert shapes == [(1, 3), (2, 3)]


def test_labels_stay_as_typed():
    text = 'zip,land,year,note,on,x\n007,NA,2020,"a,\n""b""",TRUE,1.5\n120,DE,2021,#1,false,2\n'
    table = read(saved(text), sample_labels=["zip", "land", "year", "note"])
    assert list(table.index) == [("007", "NA", 2020, 'a,\n"b"'), ("120", "DE", 2021, "#1")]
    np.testing.assert_array_equal(table, [[1, 1.5], [0, 2]])


def test_files_are_matched_by_column_and_labelled_by_folder(tmp_path):
    parts = HEADER, FRAME[:9].to_csv(), FRAME[9:].iloc[:, ::-1].to_csv(sep=";")
    for number, text in enumerate(parts):
        (tmp_path / f"site={number}").mkdir()
        saved(text, f"site={number}/t.csv")
    table = read("site=*/t.csv")
    assert_clean(table.droplevel("site"))
    assert list(table.index.get_level_values("site")) == [1] * 9 + [2] * 21
    with pytest.raises(spca.InputError, match=r"differ in the column.*'c'"):
        read(["site=1/t.csv", saved(FRAME.drop(columns="c").to_csv())])


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_a_long_file_keeps_its_order_and_its_last_fault_is_found(name, monkeypatch):
    monkeypatch.setattr(batches, "_LINE_BYTES", 2**10)
    monkeypatch.setattr(batches, "_PIECE_CHARACTERS", (2**17, 2**17))
    monkeypatch.setattr(batches, "_BATCH_CELLS", 2**12)
    frame = pd.DataFrame(planted(6000, 3, size=1)).add_prefix("x").assign(note="two\nlines")
    frame.loc[[3000, 5999], "note"] = "NA"
    frame.to_csv(name)
    table = read(name, sample_labels="note")
    np.testing.assert_array_equal(table, frame.iloc[:, :3])
    assert list(table.index) == list(frame.note.items())
    frame.astype({"x1": object}).replace({frame.x1[5990]: "?"}).drop(columns="note").to_csv(name)
    with pytest.raises(spca.InputError, match=r"line 5,992: the column 'x1' holds '\?'"):
        read(name)


def test_a_large_file_is_parsed_once_into_a_file_that_is_removed(scratch, monkeypatch):
    monkeypatch.setattr("dask_spca.table.spilled._HELD_BYTES", 0)
    parses, parse = [], batches._batches
    monkeypatch.setattr(batches, "_batches", lambda *given: parses.append(1) or parse(*given))
    values = planted(200, 40)
    pd.DataFrame(values).add_prefix("x").to_csv("t.csv")
    result = spca.fit("t.csv", n_nonzero=4, method="reduced")
    scores = spca.transform(result, "t.csv")
    assert_exact(result, values)
    assert (len(parses), len(list(scratch.iterdir()))) == (1, 1)
    elsewhere = pickle.loads(pickle.dumps(scores))
    spca.plan(saved(CLEAN))  # the same name, with other contents
    np.testing.assert_allclose(
        elsewhere, spca.transform(result, pd.DataFrame(values).add_prefix("x"))
    )
    del scores
    from_csv._latest.clear()
    gc.collect()
    assert not list(scratch.iterdir())
    with pytest.raises(spca.InputError, match=r"cannot see .*all workers share"):
        elsewhere.compute()


def test_a_file_too_wide_for_the_memory_limit_is_refused():
    pd.DataFrame(planted(3, 400)).add_prefix("x").to_csv("t.csv")
    with pytest.raises(spca.InputError, match=r"401 columns.*memory_limit"):
        spca.fit("t.csv", memory_limit="10MB")


@pytest.mark.parametrize("held_bytes", [0, 2**20])
def test_a_covariance_catches_up_with_a_growing_file(held_bytes, monkeypatch):
    monkeypatch.setattr("dask_spca.table.spilled._HELD_BYTES", held_bytes)
    text = FRAME.to_csv(na_rep="-", date_format="%d/%m/%Y").splitlines(keepends=True)
    saved("".join(text[:11]))
    flags = "--missing mean --csv-options missing=- date_format=%d/%m/%Y"
    assert main(f"covariance t.csv -o cov.zarr {flags}".split()) == 0
    saved("".join(text))
    assert main(["covariance", "t.csv", "--update", "cov.zarr"]) == 0
    assert_covariance(spca.Covariance.load("cov.zarr"), VALUES, 1e-12)
    saved("".join(text).replace(str(VALUES[7, 0]), "1.5"))
    with pytest.raises(spca.InputError, match="rewritten"):
        spca.Covariance.load("cov.zarr").catch_up("t.csv")
