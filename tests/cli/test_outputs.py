from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from astropy.table import Table

import hmead
from hmead.cli import main
from hmead.cli.fit import NOT_CONVERGED
from hmead.cli.outputs import FileKind, identify_file, save_result
from hmead.tables import read_table

SUFFIXES = [".fits", ".ecsv", ".csv", ".vot"]
MATCH = "match stars.ecsv stars.ecsv --error1 0.1 --error2 0.1"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, small_fit):
    monkeypatch.chdir(tmp_path)
    replace(small_fit.catalogue, simulated=False).save("stars.ecsv")
    small_fit.save("fit.fits")


def run_command(line):
    """Return the exit status, or the error message."""
    try:
        main(line.split())
    except SystemExit as exit:
        return exit.code
    return 0


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "line",
    [
        "simulate -n 5",
        "inspect stars.ecsv",
        "export fit.fits --table law",
        "export fit.fits",
        MATCH,
    ],
)
def test_command_replaces_own_output_but_not_user_file(line, suffix):
    assert [run_command(f"{line} -o out{suffix}") for _ in range(2)] == [0, 0]
    Table({"ra": [1.5], "dec": [2.5]}).write(
        path := Path(f"mine{suffix}"), format="votable" if suffix == ".vot" else None
    )
    content = path.read_bytes()
    assert "add --overwrite" in run_command(f"{line} -o {path}")
    assert path.read_bytes() == content
    assert run_command(f"{line} -o {path} --overwrite") == 0
    assert path.read_bytes() != content


@pytest.mark.parametrize("suffix", [".pdf", ".png", ".svg"])
def test_identify_file_recognises_figure(suffix, small_fit):
    small_fit.export(path := Path(f"figure{suffix}"))
    assert identify_file(path) == FileKind.FIT_FIGURE


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("simulate -o stars.ecsv", "is a catalogue, and would be replaced by a simulation"),
        ("inspect stars.ecsv -o fit.fits", "is a saved fit"),
        ("fetch l=10 b=0 --survey iphas -o fit.fits", "is a saved fit"),
        (f"{MATCH} -o fit.fits", "is a saved fit"),
        ("inspect stars.ecsv -o stars.ecsv --overwrite", "overwrite an input"),
        ("inspect stars.ecsv -o out.txt", "end the name"),
        ("export fit.fits -o absent/out.pdf", "does not exist"),
        (f"fit stars.ecsv -o {'x' * 300}.fits", "too long"),
    ],
    ids=lambda value: value[:30],
)
def test_command_checks_output_before_work(line, cause, capsys, monkeypatch):
    for name in ("fetch.fetch_catalogue", "fit.start"):
        monkeypatch.setattr(f"hmead.cli.{name}", lambda *_, **__: pytest.fail("work started"))
    assert cause in run_command(line)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("stage", "option", "path"),
    [
        ("Stopped", "", "fit.interrupted.fits"),
        ("Stopped", "--overwrite", "fit.fits"),
        ("Not converged", "", "fit.fits"),
    ],
)
def test_fit_keeps_converged_fit_when_interrupted(stage, option, path, small_fit, monkeypatch):
    run = SimpleNamespace(
        snapshot=lambda: SimpleNamespace(stage=hmead.Stage(stage)),
        wait=lambda watch: replace(small_fit, converged=False),
    )
    monkeypatch.setattr("hmead.cli.fit.start", lambda *_: run)
    assert run_command(f"fit stars.ecsv -o fit.fits {option}") == NOT_CONVERGED
    assert not hmead.load(path).converged
    assert hmead.load("fit.fits").converged == (path != "fit.fits")


def test_save_result_falls_back_to_temporary_directory(small_fit, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(hmead.HmeadError, match="The result is saved in"):
        save_result(small_fit.save, Path("removed/fit.fits"), ".fits")
    (path,) = tmp_path.glob("hmead-*/result.fits")
    assert hmead.load(path).converged


def test_save_keeps_non_ascii_identifier_name(small_fit):
    stars, ids = small_fit.stars.copy(), small_fit.catalogue.ids.copy()
    for table in (stars, ids):
        table.rename_column("source_id", "étoile")
    replace(small_fit, stars=stars, catalogue=replace(small_fit.catalogue, ids=ids)).save("f.fits")
    fit = hmead.load("f.fits")
    assert (
        fit.stars["étoile"].tolist()
        == fit.catalogue.ids["étoile"].tolist()
        == ids["étoile"].tolist()
    )


def test_match_join_keeps_identifier_with_blank_unit_exact():
    Path("ids.csv").write_text("source_id,ra,dec\n---,deg,deg\n4295806720123456789,39.6,62.3\n")
    assert run_command("match ids.csv ids.csv --error1 1 --error2 1 --join -o out.fits") == 0
    assert read_table("out.fits")["source_id_1"].tolist() == [4295806720123456789]
