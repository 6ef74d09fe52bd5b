import bz2
import gzip
import io
import lzma
import tracemalloc
import zipfile
from compression import zstd

import numpy as np
import openpyxl
import pandas
import pyarrow as pa
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.table import Column, QTable, Table
from hypothesis import given
from hypothesis import strategies as st

from hmead import HmeadError, read_catalogue
from hmead.tables import chunked, limits, read_table, read_tables
from hmead.tables.columns import find_column, read_float_column
from hmead.tables.positions import require_positions
from hmead.tables.sources import list_sources
from hmead.tables.writers import write_table

LARGE_ID = 2061130375579455745  # not representable as a float
ROWS = [
    ["id", "name", "ra", "dec", "mag"],
    [str(LARGE_ID), "Béta", "72.065", "-44.905", "19.747"],
    [str(LARGE_ID + 2), "b", "72.049", "-44.891", ""],
    [str(LARGE_ID + 4), "c", "72.047", "-44.890", "18.600"],
]


def assert_expected_table(table):
    table.rename_columns(table.colnames, [name.lower() for name in table.colnames])
    assert table["id"].tolist() == [LARGE_ID, LARGE_ID + 2, LARGE_ID + 4]
    np.testing.assert_array_equal(read_float_column(table, "dec"), [-44.905, -44.891, -44.89])
    np.testing.assert_array_equal(read_float_column(table, "mag"), [19.747, np.nan, 18.6])


@given(
    delimiter=st.sampled_from([",", ";", "\t", "|", " ", "   "]),
    decimal=st.sampled_from(".,"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from(["", "My stars", "Field 12 of 2024", "# a comment, with a comma"]),
    null=st.sampled_from(["", "NaN", "null", "--", "#N/A"]),
    flags=st.tuples(*[st.booleans()] * 5),
)
def test_read_table_is_invariant_to_text_dialect(
    delimiter, decimal, newline, encoding, title, null, flags
):
    upper, commented, gaps, padded, compressed = flags

    def format_cell(text):
        text = text.replace(".", decimal) or null
        return f'"{text}"' if delimiter in text or (not text and " " in delimiter) else text

    lines = [delimiter.join(map(format_cell, row)) for row in ROWS]
    lines[0] = "# " * commented + (lines[0].upper() if upper else lines[0])
    if gaps:
        lines[2:2] = ["", delimiter * 4]
    if title:
        lines.insert(0, title + delimiter * 4 * padded)
    data = newline.join(lines).encode(encoding)
    assert_expected_table(read_table(gzip.compress(data) if compressed else data))


@pytest.mark.parametrize("format", ["fits", "votable", "ascii.ecsv", "ascii.ipac", "parquet"])
def test_read_table_detects_format_from_content(format, tmp_path):
    table = read_table("\n".join(map(",".join, ROWS)).encode())
    table["name"][0], table.meta = "a", {}
    table.write(tmp_path / "stars.dat", format=format)
    assert_expected_table(read_table(tmp_path / "stars.dat"))


def test_read_table_keeps_nullable_integers_exact():
    frame = pandas.DataFrame({"id": pandas.array([LARGE_ID, None], "Int64"), "name": ["a", None]})
    for source in (frame, frame.to_parquet()):
        assert read_table(source)["id"].tolist() == [LARGE_ID, None]


@pytest.mark.parametrize("text", ["007", "1_2", "12345678901234567890123", "-00"])
def test_read_table_keeps_lossy_numerals_as_text(text):
    assert read_table(f"id,x\n{text},1.5\n3,2.5".encode())["id"][0] == text


def test_read_table_keeps_large_integers_with_decimal_point_exact():
    assert read_table(f"id,x\n{LARGE_ID}.0,1.5".encode())["id"][0] == LARGE_ID


def test_read_table_takes_units_from_row_or_names():
    for head in ("ra;dec\nrad;rad\n----;----", "ra (rad);dec [rad]"):
        table = read_table(f"{head}\n1.0;0.5".encode())
        assert (len(table), table["ra"].unit, table["dec"].unit) == (1, u.rad, u.rad)


def test_read_table_notes_skipped_tables_and_rows():
    data = b"#Table a\nx,y\n1,2\n#3,4\n\n#Table b\np,q,r\n5,6,7\n"
    assert [table.colnames for table in read_tables(data)] == [["x", "y"], ["p", "q", "r"]]
    notes = " ".join(read_table(data).meta["reading_notes"])
    assert "not read: 1" in notes
    assert "2 tables" in notes


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no table"),
        (b"ra,dec\n", "no table"),
        (b"ra,dec,r\n1,2,3\n4,5,6\n7,8", "line 4 has 2 values"),
        (b"ra,dec\n1,5,2,5\n3,5,4,5", "decimal marks"),
        (b'id,ra,dec\na,1,2\n"b,3,4\nc,5,6\nd",7,8\n', "quotation mark"),
        (b"x," * 3000 + b"x\n" + b"1," * 3000 + b"1", "2,000 columns"),
        (b'<VOTABLE><TABLE nrows="9"><FIELD arraysize="99999x9999"/></TABLE></VOTABLE>', "larger"),
        (b"PK\x03\x04", "not a zip file"),
        (b"<!DOCTYPE html><html><body>Error</body></html>", "web page"),
        (gzip.compress(b"ra,dec\n1,2\n")[:-6], "cut short"),
        (b"SIMPLE  = nonsense", "Cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_table_error_names_cause(data, cause):
    with pytest.raises(HmeadError, match=cause):
        read_table(data, "mine")


def test_read_float_column_rejects_ambiguous_comma():
    table = read_table(b'x;y\n1.5;"1,234"\n2.5;"2,345"')
    with pytest.raises(HmeadError, match="'1,234' in row 1"):
        read_float_column(table, "y")


def test_read_table_rejects_truncated_fits():
    stream = io.BytesIO()
    Table({"x": np.arange(5000.0)}).write(stream, format="fits")
    with pytest.raises(HmeadError, match="cut short"):
        read_table(stream.getvalue()[:20000])


def test_read_table_rejects_external_votable_stream(tmp_path):
    (tmp_path / "private").write_bytes(b"secret!!")
    data = f"""<VOTABLE><RESOURCE><TABLE><FIELD name="x" datatype="char" arraysize="8"/><DATA>
    <BINARY><STREAM href="{(tmp_path / "private").as_uri()}"/></BINARY>
    </DATA></TABLE></RESOURCE></VOTABLE>"""
    with pytest.raises(HmeadError, match="points to data elsewhere"):
        read_table(data.encode())


def test_read_table_applies_limits_after_decompression(monkeypatch):
    data = b"x,y\n" + b"1,2\n" * 1000
    with pytest.raises(HmeadError, match="larger"):
        read_table(gzip.compress(data), max_bytes=1000)
    monkeypatch.setattr(limits, "MAX_ROWS", 999)
    with pytest.raises(HmeadError, match="999 rows"):
        read_table(data)


def test_read_table_parses_unit_prefixes_in_names():
    table = read_table("plx [µas],e_r (mmag)\n500,12".encode())
    assert (table["plx"].unit, table["e_r"].unit) == (u.uas, u.mmag)


def test_read_table_expands_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "t.csv").write_text("x,y\n1,2\n")
    assert read_table("~/t.csv")["y"][0] == 2


CSV = "\n".join(map(",".join, ROWS)).encode()


def make_zip(members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


@pytest.mark.parametrize("suffix", [".csv", ".fits", ".vot"])
@pytest.mark.parametrize(
    "compress",
    [
        gzip.compress,
        bz2.compress,
        lzma.compress,
        zstd.compress,
        lambda data: make_zip({"a/stars": data, "a/README.txt": "", "__MACOSX/._stars": ""}),
    ],
)
def test_read_table_decompresses(compress, suffix, tmp_path):
    write_table(read_table(CSV), path := tmp_path / f"stars{suffix}")
    path.write_bytes(compress(path.read_bytes()))
    assert_expected_table(read_table(path))


def test_read_table_rejects_zip_of_several_tables():
    with pytest.raises(HmeadError, match=r"2 files: a\.csv, b\.csv"):
        read_table(make_zip({"a.csv": CSV, "b.csv": CSV}))


def test_read_table_reads_workbook():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the field"])
    sheet = workbook.create_sheet()
    for row in (["Field 12"], [], ROWS[0]):
        sheet.append(row)
    for row in ROWS[1:]:
        sheet.append([*row[:2], *(float(cell) if cell else None for cell in row[2:])])
    workbook.save(stream := io.BytesIO())
    assert_expected_table(read_table(stream.getvalue()))


@pytest.mark.parametrize(("delimiter", "quote"), [(" ", '"'), (",", '"'), ("\t", ""), (" ", "")])
def test_read_table_reads_row_names_of_r(delimiter, quote):
    lines = [[f"{quote}{name}{quote}" for name in ROWS[0]]]
    lines += [[f"{quote}{n}{quote}", *(cell or "NA" for cell in ROWS[n])] for n in (1, 2, 3)]
    assert_expected_table(read_table("\n".join(map(delimiter.join, lines)).encode()))


def test_read_table_reads_arrow_table():
    assert_expected_table(read_table(pa.Table.from_pandas(read_table(CSV).to_pandas())))
    assert read_table(pa.table({"id": [LARGE_ID, None]}))["id"].tolist() == [LARGE_ID, None]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a, b, c\n1, "x, y", 2\n3, "z", 4', [(1, "x, y", 2), (3, "z", 4)]),
        ('a b c\n1  "x  y"  2 \n 3\tz"  4', [(1, "x  y", 2), (3, 'z"', 4)]),
        ("a,b\n1,2\n3,4,,\n5,6\n,\na,b\n# end\n7,8\x1a", [(1, 2), (3, 4), (5, 6), (7, 8)]),
        ('a,b,c\n1,"x\n# y",2\n3,z,4', [(1, "x\n# y", 2), (3, "z", 4)]),
        ("a,b\n+4,1e3\n−2,+.5", [(4, 1000), (-2, 0.5)]),
        ("a,b\n0x1F,1\n2,2", [("0x1F", 1), ("2", 2)]),
    ],
)
def test_read_table_splits_irregular_rows(text, expected):
    assert read_table(text.encode()).as_array().tolist() == expected


@pytest.mark.parametrize("index_name", ["source_id", "star", None])
@pytest.mark.parametrize("serialise", [lambda frame: frame, pandas.DataFrame.to_parquet])
@pytest.mark.parametrize("ids", [[LARGE_ID + 9, LARGE_ID], ["b", "a"]])
def test_read_catalogue_keeps_pandas_index_as_identifier(index_name, serialise, ids):
    columns = {"l": [1.0, 1.1], "b": 0.0, "iphas_r": 15.0, "iphas_i": 14.0}
    frame = pandas.DataFrame(columns, pandas.Index(ids, name=index_name))
    assert read_catalogue(serialise(frame)).ids[index_name or "index"].tolist() == ids


@pytest.mark.parametrize(
    "source",
    [f"id,x\n---,deg\n{LARGE_ID},1.5".encode()]
    + [Table({"id": Column([LARGE_ID], unit=unit)}) for unit in ("", "ct")],
)
def test_read_table_keeps_identifier_with_unit_exact_in_qtable(source):
    assert QTable(read_table(source))["id"].tolist() == [LARGE_ID]


def test_list_sources_skips_readme_and_reads_its_byte_ranges(tmp_path):
    rule = "-" * 80
    (tmp_path / "ReadMe").write_text(
        f"""Byte-by-byte Description of file: table1.dat
{rule}
   Bytes Format Units   Label     Explanations
{rule}
   1-  6  F6.2  deg     RAdeg     Right ascension
   7- 12  F6.2  deg     DEdeg     Declination
{rule}
"""
    )
    (tmp_path / "table1.dat.gz").write_bytes(gzip.compress(b"100.25-10.50\n100.75-10.25\n"))
    (tmp_path / "README.md").write_text("About these stars")
    ((name, path),) = list_sources(tmp_path)
    assert name == "table1.dat.gz"
    assert read_table(path).as_array().tolist() == [(100.25, -10.5), (100.75, -10.25)]


def test_find_column_ignores_case_unless_ambiguous():
    table = Table(names=["PosErr", "g", "G", "ab", "AB"])
    assert [find_column(table, name) for name in ("poserr", "g", "G")] == ["PosErr", "g", "G"]
    with pytest.raises(HmeadError, match="could be ab or AB"):
        find_column(table, "Ab")


@pytest.mark.parametrize("start", [b"x,y\n", b"<VOTABLE>", b"SIMPLE  ="])
def test_read_table_rejects_oversized_input_in_constant_memory(start):
    data = gzip.compress(start) + gzip.compress(b"1" * 10**6) * 101
    tracemalloc.start()
    try:
        with pytest.raises(HmeadError, match="limit of 100 MB"):
            read_table(data, max_bytes=10**8)
        assert tracemalloc.get_traced_memory()[1] < 3e7
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("chunk_bytes", [4000, 10**7])
@pytest.mark.parametrize("suffix", [".fits", ".tsv"])
def test_read_in_chunks_selects_same_table_as_read_table(
    suffix, chunk_bytes, tmp_path, monkeypatch
):
    tables = [Table({"x": np.arange(900.0), "y": np.ones(900)})]
    tables += [Table({"l": np.linspace(1, 2, count), "b": np.ones(count)}) for count in (700, 800)]
    path = tmp_path / f"tables{suffix}"
    if suffix == ".fits":
        fits.HDUList([fits.PrimaryHDU(), *map(fits.table_to_hdu, tables)]).writeto(path)
    else:
        path.write_text("".join(f"#Table\n{t.to_pandas().to_csv(index=False)}" for t in tables))
    monkeypatch.setattr(chunked, "CHUNK_BYTES", chunk_bytes)
    chunks = [chunk for _, chunk in chunked.read_in_chunks("", path, Table, require_positions)]
    whole = read_table(path, check=require_positions)
    assert np.concatenate([chunk["l"] for chunk in chunks]).tolist() == tables[1]["l"].tolist()
    assert whole["l"].tolist() == tables[1]["l"].tolist()
    assert chunks[0].meta["reading_notes"] == whole.meta["reading_notes"]
    assert "3 tables; number 2" in whole.meta["reading_notes"][0]


def test_read_in_chunks_keeps_range_index_of_parquet(monkeypatch):
    index = pandas.RangeIndex(LARGE_ID, LARGE_ID + 100, name="source_id")
    data = pandas.DataFrame({"x": 1.0}, index).to_parquet()
    monkeypatch.setattr(chunked, "CHUNK_BYTES", 200)
    chunks = [chunk["source_id"] for _, chunk in chunked.read_in_chunks("", data, Table)]
    assert len(chunks) > 2
    assert np.concatenate(chunks).tolist() == index.tolist()


def test_read_in_chunks_counts_rows_from_start_of_table(monkeypatch):
    data = b"x,y\n" + b"1,2\n" * 900 + b"1,bad\n"
    monkeypatch.setattr(chunked, "CHUNK_BYTES", 1000)
    with pytest.raises(HmeadError, match="'bad' in row 901"):
        list(chunked.read_in_chunks("", data, lambda chunk: read_float_column(chunk, "y")))


@pytest.mark.parametrize("content", [b'{"metadata": [], "data": [[1, 2]]}', b'[\n {"ra": 1}\n]'])
def test_json_is_rejected_with_advice(content):
    with pytest.raises(HmeadError, match=r"it is JSON\. Download"):
        read_table(content)
