import re

import numpy as np
import pytest
from astropy.table import Table

from benchmarks.crossmatch_fields import simulate_xray_field
from hmead.cli import main
from hmead.tables import read_table


def make_sources(*offsets, **columns):
    """Sources at these distances north of one point, in arcseconds."""
    return Table({"ra": [30.0] * len(offsets), "dec": 10 + np.array(offsets) / 3600, **columns})


@pytest.fixture
def xray_paths(tmp_path):
    paths = [str(tmp_path / f"{name}.fits") for name in ("xray", "optical", "infrared")]
    for table, path in zip(simulate_xray_field(100, seed=1, field_ratio=10), paths, strict=True):
        Table(table, meta={}).write(path)
    return paths


@pytest.mark.parametrize("extension", ["fits", "csv", "ecsv", "vot"])
def test_command_joins_columns_and_keeps_unmatched_rows(tmp_path, capsys, extension):
    large_id = 2**62 + 1
    make_sources(100, 0, name=["a", "b"]).write(tmp_path / "left.csv")
    make_sources(0.1, 200, id=[large_id, 5], err=[0.3, 0.3]).write(tmp_path / "right.fits")
    inputs, output = [tmp_path / "left.csv", tmp_path / "right.fits"], tmp_path / f"o.{extension}"
    options = "--error1 100mas --error2 err,err --join --best --unmatched both -o"
    main(["match", *map(str, inputs), *options.split(), str(output)])
    assert "1 matches" in capsys.readouterr().out
    table = read_table(output)
    assert table["name"].tolist()[:2] == ["a", "b"]
    assert table["id"].tolist() == [None, large_id, 5]
    assert table["left"].tolist() == [0, 1, None]
    assert table["best"].tolist() == [False, True, False]
    assert np.ma.filled(table["probability"] > 0.9, False).tolist() == [False, True, False]
    assert {"ra_1", "ra_2"} < set(table.colnames)


def test_command_does_not_overwrite_its_input(tmp_path):
    path = str(tmp_path / "one.csv")
    make_sources(0).write(path)
    with pytest.raises(SystemExit, match="overwrite"):
        main(["match", path, path, "--error1", "1", "--error2", "1", "-o", path])


@pytest.mark.parametrize("extension", ["fits", "csv", "ecsv", "vot"])
def test_command_matches_three_catalogues(xray_paths, tmp_path, capsys, extension):
    output = tmp_path / f"o.{extension}"
    options = "--error1 error --error2 0.1 --error3 0.4 --magnitude3 mag --best --join -o"
    arguments = ["match", *xray_paths, *options.split(), str(output)]
    main(arguments)
    assert "Catalogue 1 against 2 + 3" in capsys.readouterr().out
    table = read_table(output)
    assert table["index_0"].tolist() == list(range(100))
    assert np.ma.mean(table["id_3"] == table["id_1"]) > 0.9
    assert (table.meta["error3"], table.meta["magnitude3"]) == ("0.4 arcsec", "mag")
    assert table.meta["steps"][1]["magnitude_prior"]
    if extension == "fits":
        main(arguments)  # its own output may be replaced without --overwrite


@pytest.mark.parametrize(
    ("file_count", "options", "message"),
    [
        (3, "", "--error3 is required"),
        (2, "--magnitude3 mag", "--magnitude3 needs a THIRD"),
        (3, "--error3 1 --radius 2", "two catalogues only"),
        (3, "--error3 1 --unmatched both", "two catalogues only"),
        (3, "--error3 1 --magnitude3 K", "catalogue 3: magnitude3.*no column 'K'"),
    ],
)
def test_command_rejects_invalid_options(
    xray_paths, tmp_path, capsys, file_count, options, message
):
    arguments = [*xray_paths[:file_count], *f"--error1 1 --error2 1 {options}".split()]
    with pytest.raises(SystemExit) as exit_info:
        main(["match", *arguments, "-o", str(tmp_path / "o.csv")])
    assert re.search(message, f"{exit_info.value} {capsys.readouterr().err}")
