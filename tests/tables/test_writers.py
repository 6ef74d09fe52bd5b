from pathlib import Path

import numpy as np
import pandas
import pytest
from astropy import units as u
from astropy.coordinates import FK4, FK5, SkyCoord
from astropy.table import Column, MaskedColumn, QTable, Table
from astropy.time import Time
from hypothesis import given, settings
from hypothesis import strategies as st

from hmead import HmeadError
from hmead.tables import read_table
from hmead.tables.columns import read_float_column
from hmead.tables.positions import find_positions
from hmead.tables.writers import write_table

LARGE_ID = 2061130375579455745  # not representable as a float
SUFFIXES = [".fits", ".ecsv", ".csv", ".vot"]
# The overflow warning is that of a bare Table.read, for uint64.
pytestmark = pytest.mark.filterwarnings("error", "ignore:OverflowError converting")

NAMES = st.one_of(
    st.sampled_from(["étoile", "Hα", "星", "E(B-V)", "plx [mas]", "1", "A", "a", "deg", "x" * 90]),
    st.sampled_from(["=x", "#n", " a", "it's", "a,b", "a\nb", '"', "simulated", "hmead_meta"]),
    st.text(min_size=1, max_size=6),
)
DATES = ["2020-01-02T03:04:05", "1999-12-31T23:59:59", "2024-02-29T00:00:00"]
TEXTS = ["α Cen", '=1, "b"; #c', "007"]
# For each type: a column, and its values when read back from a format that lacks the type.
COLUMNS = {
    "float": (Column([0.1, -1e300, 1 / 3], unit="km/s"), None),
    "float16": (np.array([0.5, 1, 2], "f2"), None),
    "logarithmic unit": (Column([0.5, 1, 2], unit="dex(cm/s2)"), None),
    "scaled unit": (Column([0.5, 1, 2], unit="2.5 mag"), None),
    "int8": (np.array([-3, 0, 100], "i1"), None),
    "uint32": (np.array([0, 1, 2**32 - 1], "u4"), None),
    "uint64": (np.array([0, 1, 2**64 - 1], "u8"), ["0", "1", str(2**64 - 1)]),
    "masked integer": (MaskedColumn([LARGE_ID, 0, 999_999], mask=[0, 1, 0]), None),
    "boolean": (np.array([True, False, True]), None),
    "masked boolean": (MaskedColumn([True, True, False], mask=[0, 1, 0]), None),
    "text": (np.array(TEXTS), None),
    "bytes": (np.strings.encode(TEXTS, "utf-8"), TEXTS),
    "object": (np.array([{"a": 1}, 2, Path("x")]), ['{"a": 1}', "2", "x"]),
    "complex": (np.array([1j, 2j, 3j]), ["1j", "2j", "3j"]),
    "date": (np.array(DATES, "M8[s]"), DATES),
    "duration": (np.array([1, 2, 3], "m8[m]"), [60, 120, 180]),
}


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    types=st.dictionaries(NAMES, st.sampled_from(list(COLUMNS)), min_size=1, max_size=5),
    simulated=st.booleans(),
)
def test_write_table_round_trips_any_name_and_type(suffix, tmp_path_factory, types, simulated):
    path = tmp_path_factory.mktemp("table") / f"table{suffix}"
    table = Table(
        [COLUMNS[key][0] for key in types.values()],
        names=list(types),
        meta={"simulated": simulated},
    )
    write_table(table, path)
    restored = read_table(path)
    assert restored.colnames == table.colnames
    assert restored.meta == table.meta
    for name, key in types.items():
        assert restored[name].tolist() == (COLUMNS[key][1] or table[name].tolist())
        assert restored[name].unit == (u.s if key == "duration" else table[name].unit)
    if suffix == ".csv":
        assert len(pandas.read_csv(path)) == len(Table.read(path)) == len(table)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "frame", ["icrs", "galactic", FK4(equinox="B1900"), FK5(equinox="J1975")], ids=str
)
def test_write_table_keeps_sky_coordinates_and_times(suffix, frame, tmp_path):
    icrs = SkyCoord([10, 20, 30], [-5, 0, 5], unit="deg")
    table = QTable({"étoile": icrs.transform_to(frame), "time": Time(DATES), "vector": np.eye(3)})
    write_table(table, tmp_path / f"table{suffix}")
    restored = read_table(tmp_path / f"table{suffix}")
    np.testing.assert_allclose(find_positions(restored), [icrs.ra.deg, icrs.dec.deg], atol=1e-6)
    assert list(Time(restored["time"]).isot) == list(Time(DATES).isot)
    assert str(restored["vector"].tolist()[0]) == "[1.0, 0.0, 0.0]"


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_write_table_keeps_declared_frame(suffix, tmp_path):
    table = read_table(Table({"ra": [10.0], "dec": [20.0]}, meta={"RADESYS": "FK4"}))
    table.meta = {}  # as in a join
    write_table(table, tmp_path / f"table{suffix}")
    expected = SkyCoord(10, 20, unit="deg", frame="fk4").icrs
    positions = find_positions(read_table(tmp_path / f"table{suffix}"))
    np.testing.assert_allclose(positions, [[expected.ra.deg], [expected.dec.deg]])


@pytest.fixture
def csv_path(tmp_path):
    table = QTable({"distance": np.arange(50.0) * u.pc, "A": np.arange(50) / 8 * u.mag})
    table.meta = {"simulated": True, "band": "A_V", "law": "a  law, #2 " * 20}
    write_table(table, tmp_path / "profile.csv")
    return tmp_path / "profile.csv"


def test_write_csv_opens_in_pandas_and_astropy(csv_path):
    frames = pandas.read_csv(csv_path).dropna(), pandas.read_csv(csv_path, comment="#")
    for table in (*frames, Table.read(csv_path)):
        assert list(table.columns) == ["distance", "A", "simulated", "hmead_meta"]
        assert list(table["A"]) == list(np.arange(50) / 8)


def test_read_csv_restores_metadata_after_sorting_and_resaving(csv_path):
    text = pandas.read_csv(csv_path)[::-1].to_csv(sep=";", decimal=",", index=False)
    restored = read_table(text.encode())
    assert (restored.meta, restored["A"].unit) == (read_table(csv_path).meta, u.mag)


def test_read_csv_skips_inserted_unit_row(csv_path):
    header, *rows = csv_path.read_text().splitlines()
    assert len(read_table("\n".join([header, "pc,mag,,", *rows]).encode())) == len(rows)


def test_read_csv_keeps_label_and_notes_lost_metadata(csv_path):
    restored = read_table(pandas.read_csv(csv_path)[2:].to_csv(index=False).encode())
    assert restored.meta["simulated"] is True
    assert "units and metadata are lost" in restored.meta["reading_notes"][0]


def test_read_csv_restores_released_comment_header():
    table = read_table(
        b'# meta: {"simulated": true}\n'
        b'# hmead: {"units": {"A": "mag"}, "text": ["id"], "flags": ["used"]}\n'
        b"id,A,used\n'=1,0.5,True\n12,1.5,False\n"
    )
    assert table.as_array().tolist() == [("=1", 0.5, True), ("12", 1.5, False)]
    assert (table.meta, table["A"].unit) == ({"simulated": True}, u.mag)


def test_write_table_keeps_existing_file_on_failure(tmp_path):
    (tmp_path / "table.fits").write_text("old")
    with pytest.raises(HmeadError, match="at most 999 columns"):
        write_table(Table(np.ones((1, 1000))), tmp_path / "table.fits")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_write_table_round_trips_metadata(suffix, tmp_path):
    table = QTable(
        {
            "name": ["=1+1", 'é, "x"', "#3", "NA"],
            "id": MaskedColumn([LARGE_ID, 1, 2, 3], mask=[0, 1, 0, 0]),
            "distance": [1 / 3, np.nan, 3, 4] * u.kpc,
            "used": [True, False, True, True],
        }
    )
    table.meta = {"title": "it's é & so,=on " * 20, "seed": 3, "law": {"R": [3.1]}, "END": "x"}
    write_table(table, tmp_path / f"t{suffix}")
    restored = read_table(tmp_path / f"t{suffix}")
    assert restored.colnames == table.colnames
    assert dict(restored.meta) == table.meta
    assert restored["distance"].unit == u.kpc
    np.testing.assert_array_equal(read_float_column(restored, "distance"), table["distance"].value)
    for name in ("name", "id", "used"):
        assert restored[name].tolist() == table[name].tolist()


def test_write_csv_escapes_formulas(tmp_path):
    table = Table({"name": ["=1+1", "@x", "-2+3", " +4"], "x": [-1.0, 2, 3, 4]}, meta={"a": "b,=c"})
    write_table(table, tmp_path / "t.csv")
    cells = (tmp_path / "t.csv").read_text().replace("\n", ",").split(",")
    assert [cell for cell in cells if cell.strip('" ').startswith(tuple("=+-@"))] == ["-1.0"]
