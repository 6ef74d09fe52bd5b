import numpy as np
import pytest
from astropy.table import Table

import hmead
from hmead.catalogue import guess_columns
from hmead.catalogue.join import join_surveys

VALUES = np.array([[5800, 4.4, 0.1], [4700, 2.5, -0.4], [7000, 4.1, -0.1]])
ERRORS = np.array([100, 0.2, 0.1])
PLAIN_NAMES = "teff teff_err logg logg_err feh feh_err"


def make_photometry_table(**extra_columns):
    columns = {"l": [10.0, 10.01, 10.02], "b": [0.0] * 3, "iphas_r": [15.0] * 3}
    return Table(columns | {"iphas_i": [14.5] * 3} | extra_columns)


def make_labelled_table(names=PLAIN_NAMES, **extra_columns):
    table, names = make_photometry_table(**extra_columns), names.split()
    for index in range(3):
        table[names[2 * index]], table[names[2 * index + 1]] = VALUES[:, index], ERRORS[index]
    return table


def assert_spectra_equal(first, second):
    np.testing.assert_array_equal(first.spectra, second.spectra)
    np.testing.assert_allclose(first.spectra_cov, second.spectra_cov, rtol=1e-12)


@pytest.mark.parametrize(
    "names",
    [
        PLAIN_NAMES,
        "TEFF TEFF_ERR LOGG LOGG_ERR FE_H FE_H_ERR",
        "teff e_teff logg e_logg fe_h e_fe_h",
        "Teff e_Teff logg e_logg [Fe/H] e_[Fe/H]",
        "teff_lasp teff_lasp_err logg_lasp logg_lasp_err feh_lasp feh_lasp_err",
        "teffadop teffadopunc loggadop loggadopunc fehadop fehadopunc",
        "teff_galah e_teff_galah logg_galah e_logg_galah fe_h_galah e_fe_h_galah",
    ],
)
def test_read_spectra_recognises_pipeline_names(names):
    stars = hmead.read_catalogue(make_labelled_table(names))
    np.testing.assert_array_equal(stars.spectra, VALUES)
    np.testing.assert_allclose(stars.spectra_cov[1], np.diag(ERRORS**2))
    assert stars.bands == ("iphas_r", "iphas_i")
    assert "Spectra: 3 with Teff" in stars.report()


def make_gaia_table(pipeline):
    table = make_photometry_table()
    for name, value, error in zip(("teff", "logg", "mh"), VALUES.T, ERRORS, strict=True):
        for suffix, step in [("", 0), ("_lower", -0.5), ("_upper", 1.5)]:
            table[f"{name}_{pipeline}{suffix}"] = value + step * error
    return table


def test_read_spectra_converts_intervals_to_errors():
    assert_spectra_equal(
        *map(hmead.read_catalogue, [make_gaia_table("gspspec"), make_labelled_table()])
    )


def make_described_table(text):
    table = make_labelled_table()
    table["teff"].description = text
    return table


@pytest.mark.parametrize(
    "table",
    [
        make_gaia_table("gspphot"),
        make_labelled_table("teff50 teff84 logg50 logg84 met50 met84"),
        make_labelled_table(mass=[1.0] * 3, age=[3.0] * 3),
        make_labelled_table(Tmag=[12.0] * 3),
        make_described_table(
            "Effective temperature from GSP-Phot Aeneas best library using BP/RP spectra"
        ),
    ],
)
def test_read_spectra_skips_photometric_estimates_with_note(table):
    stars = hmead.read_catalogue(table)
    assert stars.spectra is None
    assert "may be estimates from photometry" in stars.report()


def test_read_spectra_accepts_manual_mapping():
    table = make_labelled_table(mass=[1.0] * 3, G=[4.0] * 3, dG=[0.3] * 3)
    stars = hmead.read_catalogue(table, columns={"teff": "teff", "logg": "G", "logg_err": "dG"})
    np.testing.assert_array_equal(stars.spectra[0], [5800, 4, np.nan])
    np.testing.assert_allclose(np.diag(stars.spectra_cov[0]), [1e4, 0.09, np.nan])
    del table["mass"]
    assert np.isnan(hmead.read_catalogue(table, columns={"feh": None}).spectra[:, 2]).all()
    assert "logg_err" not in guess_columns(table, columns={"logg": "G"}).mapping


def test_read_spectra_skips_nulls_and_values_without_errors():
    table = make_labelled_table(flag_sp=[0, 0, 1])
    del table["feh_err"]
    table["teff"][0], table["logg_err"][1] = -9999, -9999
    stars = hmead.read_catalogue(table)
    np.testing.assert_array_equal(np.isfinite(stars.spectra), [[0, 1, 0], [1, 0, 0], [0, 0, 0]])
    for note in ("feh has no error column", "logg that have no error", "flag_sp marks"):
        assert note in stars.report()


def test_read_spectra_builds_covariance():
    table = make_labelled_table(teff_logg_corr=[0.5, np.nan, 1.5], teff_feh_cov=[-2.0] * 3)
    stars = hmead.read_catalogue(table)
    np.testing.assert_allclose(stars.spectra_cov[:2, 0], [[1e4, 10, -2], [1e4, 0, -2]])
    assert np.isnan(stars.spectra[2]).all()
    assert "correlations are impossible" in stars.report()


@pytest.fixture(scope="module")
def stars():
    return hmead.simulate(n_stars=60, spectra=0.5, parallax=True, seed=1).catalogue


@pytest.mark.parametrize("suffix", ["fits", "ecsv", "csv", "vot"])
def test_save_round_trips_spectra(stars, tmp_path, suffix):
    stars.save(tmp_path / f"stars.{suffix}")
    restored = hmead.read_catalogue(tmp_path / f"stars.{suffix}")
    assert_spectra_equal(restored, stars)
    assert not restored.ids.colnames


def test_spectra_follow_rows_through_indexing_and_joins(stars):
    np.testing.assert_array_equal(stars[::-2].spectra_cov, stars.spectra_cov[::-2])
    stacked = hmead.read_catalogue([make_photometry_table(), stars])
    assert_spectra_equal(stacked[3:], stars)
    assert np.isnan(stacked.spectra[:3]).all()

    bare = hmead.read_catalogue(stars, columns=dict.fromkeys(["teff", "logg", "feh"]))
    assert bare.spectra is None
    assert_spectra_equal(join_surveys(bare, stars[::-1]), stars)
    assert_spectra_equal(bare.with_gaia(stars[::-1]), stars)
    assert_spectra_equal(stars.with_gaia(bare), stars)
