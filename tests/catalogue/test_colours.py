import numpy as np
import pytest
from astropy.table import Table

from hmead import read_catalogue
from hmead.catalogue import Status, guess_columns

COLOUR_BAND = "gaia_G+gaia_BP-gaia_RP"


def make_table(columns):
    row_count = len(next(iter(columns.values())))
    return Table({"l": 10 + np.arange(row_count) / 1000, "b": np.zeros(row_count)} | columns)


@pytest.mark.parametrize("name", ["BP-RP", "bp_rp", "BP.RP", "(BP-RP)", "GBP-GRP", "gaia_bp_rp"])
def test_unchained_colour_becomes_colour_band(name, tmp_path):
    columns = {"Gmag": [15.0, 16], "e_Gmag": [0.003] * 2, name: [1.25, 99.99]}
    stars = read_catalogue(make_table(columns | {f"e_{name}": [0.005] * 2}))
    assert stars.bands == ("gaia_G", COLOUR_BAND)
    np.testing.assert_allclose(stars.mag, [[15, 16.25], [16, np.nan]])
    assert np.hypot(*stars.err[0]) == pytest.approx(0.005)
    assert stars.usable.tolist() == [True, False]
    stars.save(tmp_path / "stars.vot")
    restored = read_catalogue(tmp_path / "stars.vot", "gaia")
    assert restored.bands == stars.bands
    np.testing.assert_array_equal(restored.mag, stars.mag)


@pytest.mark.parametrize("excess", ["E(BP-RP)", "E_BP-RP_"])
def test_colour_excess_is_not_read_as_error(excess):
    stars = read_catalogue(make_table({"Gmag": [15.0], "BP-RP": [1.0], excess: [0.2]}))
    assert stars.usable.all()
    assert np.isnan(stars.err).all()


def test_colour_error_comes_from_both_fluxes():
    columns = {"phot_g_mean_mag": [15.0], "bp_rp": [1.0]}
    columns |= {"phot_bp_mean_flux_over_error": [100 / 3], "phot_rp_mean_flux_over_error": [25.0]}
    assert read_catalogue(make_table(columns)).err[0, 1] == pytest.approx(0.05 * 1.0857, rel=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_chained_colours_recover_magnitudes_and_errors(seed):
    rng = np.random.default_rng(seed)
    letters = "grizy"
    mag, err = rng.uniform(16, 18, (5, 4)), rng.uniform(0.02, 0.05, (5, 4))
    order = rng.permutation(5)
    err[order] = np.sort(err, axis=0)  # as usual, the magnitude that is given is the most precise
    columns = {f"{letters[order[0]]}mag": mag[order[0]], f"e_{letters[order[0]]}mag": err[order[0]]}
    for count in range(1, 5):  # a random spanning tree
        first, second = rng.permutation([order[count], rng.choice(order[:count])])
        name = f"{letters[first]}-{letters[second]}"
        columns[name] = mag[first] - mag[second]
        columns[f"e_{name}"] = np.hypot(err[first], err[second])
    stars = read_catalogue(make_table(columns), "ps1")
    assert stars.bands == tuple(f"ps1_{letter}" for letter in letters)
    np.testing.assert_allclose(stars.mag, mag.T)
    np.testing.assert_allclose(stars.err, err.T)


def test_derived_band_has_its_own_status():
    stars = read_catalogue(make_table({"r": [12.8, 13.2], "r-i": [0.2, 1.5]}), "iphas")
    measured, saturated = Status.MEASURED, Status.SATURATED
    assert stars.status.tolist() == [[saturated, measured], [measured, saturated]]


def test_colour_mapping_can_be_given_edited_and_dropped():
    table = make_table({"V": [15.0], "B-V": [0.5], "c": [0.75], "v_r": [3.0]})
    assert read_catalogue(table).mag.tolist() == [[15.5, 15]]
    assert read_catalogue(table, columns=guess_columns(table).mapping).mag.tolist() == [[15.5, 15]]
    stars = read_catalogue(table, columns={"johnson_v-i": "c", "johnson_B": None})
    assert (stars.bands, stars.mag.tolist()) == (("johnson_V", "johnson_I"), [[15, 14.25]])
