import astropy.units as u
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hmead
from hmead import HmeadError
from hmead.extinction.dwarf_sequence import DwarfSequence
from hmead.extinction.quantities import parse_quantity
from hmead.models import band_extinction
from hmead.models.spectra import NODES


@pytest.mark.parametrize(
    ("spellings", "catalogue_bands", "expected"),
    [
        ([None, "A", "A_6250"], [], "A6250"),
        (["V", "A_V", "Av", "A(V)"], ["johnson_V"], "A_V"),
        (["E(B−V)", "EBV", "e_b-v"], [], "E(B-V)"),
        (["G", "A_G", "AG", "A(G)", "gaia_G", "A_gaia_G", "Gaia G"], ["sdss_g"], "gaia_G"),
        (["A_G"], ["gaiadr2_G+gaiadr2_BP-gaiadr2_RP"], "gaiadr2_G"),
        (["A_Ks", "Ks", "K", "AKs", "A_{Ks}", "2MASS Ks"], [], "2mass_Ks"),
        (["A_K", "A_Ks"], ["ukidss_J", "ukidss_K"], "ukidss_K"),
        (["r", "A_r"], ["iphas_r"], "iphas_r"),
        (["Hα", "A_Halpha"], [], "iphas_ha"),
        (["E(BP-RP)", "E(BP − RP)", "e(bp-rp)", "E(G_BP-G_RP)"], [], "E(gaia_BP-gaia_RP)"),
        (["E(g-r)", "E(ps1_g-ps1_r)"], ["ps1_g", "ps1_r", "iphas_r"], "E(ps1_g-ps1_r)"),
        (["E(J-K)"], [], "E(2mass_J-2mass_Ks)"),
        (["E(G-Ks)"], ["vista_Ks"], "E(gaia_G-vista_Ks)"),
        (["E(V-I)"], [], "E(johnson_V-johnson_I)"),
    ],
)
def test_parse_quantity_accepts_usual_spellings(spellings, catalogue_bands, expected):
    for text in [*spellings, expected]:
        assert parse_quantity(text, catalogue_bands=catalogue_bands).name == expected


@pytest.mark.parametrize(
    ("band", "cause"),
    [
        ("A_r", "ambiguous.*sdss_r"),
        ("E(g-r)", r"ambiguous.*E\(ps1_g-ps1_r\)"),
        ("E(RP-BP)", "bluer band first"),
        ("E(G-G)", "bluer band first"),
        ("E(G-X)", "Unknown band"),
        (" ", "Unknown band"),
        (3.1, "band must be a name"),
    ],
)
def test_parse_quantity_rejects_invalid_names(band, cause):
    with pytest.raises(HmeadError, match=cause):
        parse_quantity(band)


@given(st.floats(0, 20), st.floats(2300, 50_000))
def test_convert_matches_band_extinction(A, teff):
    expected = band_extinction("gaia_BP", A, teff) - band_extinction("gaia_RP", A, teff)
    actual = parse_quantity("E(BP-RP)").convert(np.array([A]), np.array([teff]))
    assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("band", ["A_V", "G", "E(BP-RP)", "E(H-K)"])
def test_invert_undoes_convert(band):
    A, quantity = np.linspace(0, 30, 50), parse_quantity(band)
    np.testing.assert_allclose(quantity.convert_to_A6250(quantity.convert(A)), A, rtol=1e-3)


@given(st.floats(0, 6), st.floats(3500, 30_000))
def test_estimate_teff_inverts_reddened_colour(A, teff):
    models, bands = hmead.Models(), ["gaia_BP", "gaia_RP"]
    blue, red = (
        np.interp(np.log10(teff), NODES[0], models.tabulate_dwarfs(band)[0][:, 0])
        + band_extinction(band, A, teff)
        for band in bands
    )
    arguments = map(np.array, ([float(A)], [blue - red], [0], [1]))
    assert DwarfSequence(models, bands).estimate_teff(*arguments) == pytest.approx(teff, rel=1e-3)


def test_convert_hydrogen_column():
    A_V, error = hmead.convert_hydrogen_column(4.42e25 * u.m**-2, 2.21e20)
    assert A_V.to_value(u.mag) == pytest.approx(2)
    assert error.to_value(u.mag) == pytest.approx(np.hypot(0.1, 2 * 0.09 / 2.21))
    assert hmead.convert_hydrogen_column(2.87e21, nh_per_av=2.87e21)[0].value == pytest.approx(1)
    for arguments in [(0.4,), (4e21, 0.05), (4e21, -1e20), (np.nan,)]:
        with pytest.raises(HmeadError, match=r"must be a number from 1e\+17"):
            hmead.convert_hydrogen_column(*arguments)
