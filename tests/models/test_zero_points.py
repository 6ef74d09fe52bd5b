"""The built-in bands against published photometry that the build does not use."""

import numpy as np
import pytest

from hmead.bands import BANDS, SURVEYS
from hmead.models import Models
from hmead.models.builtin import load_band_table
from hmead.models.spectra import interpolate_nodes

# Absolute magnitudes from Willmer (2018), on each survey's own system.
SOLAR_MAGNITUDES = {
    "johnson": (5.60, 5.44, 4.81, 4.42, 4.11),
    "wise": (3.26, 3.28),
    "decam": (5.05, 4.62, 4.52, 4.50, 4.50),
    "sdss": (6.39, 5.10, 4.65, 4.52, 4.51),
    "ps1": (5.04, 4.64, 4.53, 4.50, 4.50),
    "2mass": (3.67, 3.32, 3.27),
}
# G0 V and K0 V in the table of Pecaut & Mamajek (2013). The build corrects only cooler stars.
DWARF_PARAMETERS = [(5930, 4.38), (5270, 4.55)]
DWARF_COLOURS = {
    ("johnson_U", "johnson_B"): (0.057, 0.436),
    ("johnson_B", "johnson_V"): (0.595, 0.816),
    ("johnson_V", "johnson_R"): (0.341, 0.443),
    ("johnson_V", "johnson_I"): (0.673, 0.853),
    ("johnson_V", "2mass_Ks"): (1.437, 1.953),
    ("gaiadr2_G", "johnson_V"): (-0.155, -0.227),
    ("gaiadr2_BP", "gaiadr2_RP"): (0.784, 0.983),
    ("gaiadr2_G", "gaiadr2_RP"): (0.439, 0.560),
    ("wise_W1", "wise_W2"): (-0.043, -0.063),
}


def compute_magnitude(band, teff, logg):
    """The absolute magnitude at solar luminosity and metallicity."""
    return interpolate_nodes(load_band_table(band).values, np.log10([teff]), logg, 0.0)[0, 0]


@pytest.mark.parametrize("survey", SOLAR_MAGNITUDES)
def test_solar_magnitudes(survey):
    for band, expected in zip(SURVEYS[survey], SOLAR_MAGNITUDES[survey], strict=True):
        # Willmer's B − V is 0.63; solar twins have 0.65, and the model spectrum 0.68.
        tolerance = 0.08 if band == "johnson_B" else 0.05
        assert compute_magnitude(band, 5772, 4.44) == pytest.approx(expected, abs=tolerance), band


@pytest.mark.parametrize(("blue", "red"), DWARF_COLOURS)
def test_dwarf_colours(blue, red):
    colours = [
        compute_magnitude(blue, *star) - compute_magnitude(red, *star) for star in DWARF_PARAMETERS
    ]
    tolerance = 0.07 if blue == "johnson_U" else 0.035
    assert colours == pytest.approx(DWARF_COLOURS[blue, red], abs=tolerance)


def test_every_registered_band_is_in_the_grid():
    assert all(Models().wavelength(band) > 3000 for band in BANDS)


def test_version_is_that_of_the_released_fits():
    """`Fit.star` and resumed maps refuse another version. Only a full rebuild may change it."""
    assert Models().version == "parsec-1.e71ed039467a"
