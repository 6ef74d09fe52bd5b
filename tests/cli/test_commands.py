import json
import subprocess
import sys

import numpy as np
import pytest
from astropy.table import Table

import hmead
from hmead.cli import COMMANDS, main
from hmead.cli.fit import NOT_CONVERGED
from hmead.settings import parse_assignments
from hmead.tables import read_table

QUICK = "--set min_ess=50 --set max_draws=50 --seed 1"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, small_field):
    monkeypatch.chdir(tmp_path)
    small_field.catalogue[:60].save("stars.ecsv")


def run_command(line):
    """Return the exit status, or the error message."""
    try:
        main(line.split())
    except SystemExit as exit:
        return exit.code
    return 0


@pytest.fixture
def start_arguments(monkeypatch):
    """Record the arguments that `hmead fit` passes to `start`, without fitting."""
    arguments = []

    def record_arguments(stars, settings):
        arguments.extend([stars, settings])
        raise hmead.HmeadError("recorded")

    monkeypatch.setattr("hmead.cli.fit.start", record_arguments)
    return arguments


def test_simulate_adds_a_cluster_with_proper_motions():
    assert run_command("simulate -n 10 --cluster 900,8,30,0,1,7,-3 --proper-motion -o s.csv") == 0
    is_member = Table.read("s.true_stars.csv")["cluster_index"] == 0
    motion = hmead.read_catalogue("s.csv").proper_motion[is_member]
    assert len(motion) == 30
    assert np.nanmedian(motion, 0) == pytest.approx([7, -3], abs=0.2)


def test_simulate_fit_and_export(capsys):
    assert (
        run_command("simulate -n 80 -l 90 --cloud 900,1 --parallax --spectra 0.5 --seed 2 -o s.csv")
        == 0
    )
    assert len(read_table("s.true_stars.csv")) == 80
    assert run_command("fit s.csv --seed 3 --set min_ess=100 -o fit.fits") == 0
    assert "Converged" in capsys.readouterr().out
    fit = hmead.load("fit.fits")
    assert (fit.settings.seed, fit.catalogue.simulated) == (3, True)
    assert np.isfinite(fit.catalogue.spectra[:, 0]).sum() == 40

    assert run_command("export fit.fits --band A_V --at 500 --at 2000 -o curve.csv") == 0
    assert read_table("curve.csv")["distance"].tolist() == [500, 2000]
    assert run_command("export fit.fits --table checks -o checks.pdf") == 0
    assert run_command("simulate --profile curve.csv -n 5 -o again.vot") == 0
    profile = read_table("again.true_profile.vot")
    expected = fit.extinction(2000 * profile["distance"].unit).value.value
    assert profile["A"][-1] == pytest.approx(expected)


def test_fit_with_custom_filter_exits_with_not_converged_status(capsys, small_field):
    stars = small_field.catalogue[:60]
    columns = {"l": stars.l, "b": stars.b, "iphas_r": stars.mag[:, 0], "iphas_ha": stars.mag[:, 2]}
    Table(columns | {"m3": stars.mag[:, 1], "m3_err": stars.err[:, 1]}).write("own.csv")
    np.savetxt("box.txt", [[690, 0], [700, 1], [850, 1], [860, 0]])
    line = "fit own.csv --filter box box.txt vega --column box=m3 -q -o fit.fits --seed 1"
    assert "--filter-unit nm" in run_command(line)
    assert run_command(f"{line} --filter-unit nm --set max_draws=50") == NOT_CONVERGED
    captured = capsys.readouterr()
    assert (captured.out, "have not converged" in captured.err) == ("", True)
    assert list(hmead.load("fit.fits").bands["band"]) == ["iphas_r", "iphas_ha", "box"]
    assert run_command("export fit.fits --band box -o box.csv") == 0


def test_fit_with_custom_isochrones(shared):
    tables = shared / "reference/parsec/iphas"
    assert run_command(f"fit stars.ecsv --isochrones {tables} {QUICK} -o f.fits") in (
        0,
        NOT_CONVERGED,
    )
    with pytest.raises(hmead.HmeadError, match="own isochrones"):
        hmead.load("f.fits").star(0)
    fit = hmead.load("f.fits", hmead.Models(isochrones=tables))
    assert fit.star(0).summary["A"].value == pytest.approx(fit.stars["A"][0].value, abs=0.1)


def test_fit_passes_options_to_settings(start_arguments):
    options = "--vary-law --infer imf_slope --infer scale_length --sampler gibbs --no-parallaxes"
    run_command(f"fit stars.ecsv {options} --set bulge=yes --set warp=true --set flare=1 -o f.fits")
    stars, settings = start_arguments
    assert np.isnan(stars.parallax).all()
    assert settings.get_changes() == {
        "vary_law": True,
        "infer": ("imf_slope", "scale_length"),
        "sampler": "gibbs",
    } | dict.fromkeys(["bulge", "warp", "flare"], True)


def test_parse_assignments_converts_to_field_types():
    assignments = ["edges=0,1e3,2000", "bands=iphas_r", "seed=none", "cut-at-k4=False", "halo=0"]
    assignments += ["limits=iphas_r,13,19", 'limits=[["iphas_i", 12, 18]]']
    assert parse_assignments(assignments) == {
        "edges": (0, 1000, 2000),
        "bands": ("iphas_r",),
        "seed": None,
        "cut_at_k4": False,
        "halo": 0,
        "limits": (("iphas_r", 13, 19), ("iphas_i", 12, 18)),
    }


def test_settings_output_parses_to_defaults(capsys):
    run_command("settings")
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert json.dumps(parse_assignments(listed), sort_keys=True) == json.dumps(
        hmead.Settings().as_dict(), sort_keys=True
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit stars.ecsv", "--output"),
        ("fit absent.csv -o f.fits", "does not exist"),
        ("fit stars.ecsv -o f.csv", "end f.csv with .fits"),
        ("fit stars.ecsv -o absent/f.fits", "directory absent does not exist"),
        ("fit . -o f.fits", "is an input"),
        ("fit stars.ecsv --survey sdss -o f.fits", "No sdss magnitudes"),
        ("fit stars.ecsv --infer age -o f.fits", "infer must be among"),
        ("fit stars.ecsv --set bulge=maybe -o f.fits", "true or false"),
        ("fit stars.ecsv --set chains=2.5 -o f.fits", "an integer"),
        ("fit stars.ecsv --set limits=iphas_r,13 -o f.fits", "a name, a number, a number"),
        ("fit stars.ecsv --set limits=sdss_r,13,19 -o f.fits", "sdss_r"),
        ("fit stars.ecsv --set imf_slop=2 -o f.fits", "Did you mean imf_slope"),
        ("fit stars.ecsv --set halo=nan -o f.fits", "from 0 to"),
        ("fit stars.ecsv --set halo -o f.fits", "NAME=VALUE"),
        ("fit stars.ecsv --filter mine stars.ecsv AB -o f.fits", "stars.ecsv"),
        ("fit stars.ecsv --isochrones stars.ecsv -o f.fits", "stars.ecsv"),
        ("export stars.ecsv -o a.csv", "not a fit"),
        ("export stars.ecsv -o stars.ecsv", "overwrite an input"),
        ("simulate --cloud 1000 -o a.csv", "distance and depth"),
        ("simulate --cluster 1000 -o a.csv", "distance and log age"),
        ("simulate --cluster 1000,8,2.5 -o a.csv", "member_count"),
        ("simulate --set chains=2 -o a.csv", "not a prior"),
        ("simulate --profile stars.ecsv -o a.csv", "needs a column"),
        ("simulate -o a.txt", "end the name"),
        ("frobnicate", "No such command"),
    ],
)
def test_main_reports_invalid_input_on_one_line(line, cause, tmp_path):
    message = run_command(line)
    assert message.startswith("hmead: ")
    assert cause in message
    assert "\n" not in message
    assert [path.name for path in tmp_path.iterdir()] == ["stars.ecsv"]


def test_help_imports_no_slow_package():
    code = (
        "import sys; from hmead.cli import COMMANDS, main\n"
        "for name in COMMANDS: main([name, '--help'])\n"
        "sys.exit(' '.join({'numpy', 'astropy', 'panel'} & set(sys.modules)) or None)"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout.count("Usage: hmead") == len(COMMANDS)


def test_package_exports_resolve():
    assert {"fit", "load", "crossmatch"} < set(hmead.__all__)
    assert all(getattr(hmead, name).__name__.endswith(name) for name in hmead.__all__)
