"""The survey registry, and the names and labels of colour bands."""

import subprocess
import sys

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from hmead import HmeadError
from hmead.bands import BANDS
from hmead.surveys import (
    REGISTRY,
    expand_band,
    format_band,
    format_colour,
    format_quantity,
    get_survey,
    make_colour_band,
    parse_colour_band,
    parse_survey_names,
)

BP_RP = make_colour_band("gaia_G", "gaia_BP", "gaia_RP")


@pytest.mark.parametrize("survey", REGISTRY.values(), ids=REGISTRY)
def test_survey_record_is_consistent(survey):
    x, y, magnitude = survey.diagram
    assert {*x, *y, magnitude, survey.selection_band} <= {band.symbol for band in survey.bands}
    assert survey.name.isalnum()
    assert survey.system in ("AB", "Vega")
    assert survey.system == "Vega" or not any(band.vega_magnitude for band in survey.bands)
    assert all(get_survey(band) is survey for band in survey.band_names)
    assert parse_survey_names([survey.title.replace(" ", ""), *survey.aliases]) == (survey.name,)


def test_registry_imports_only_the_standard_library():
    code = "import sys, hmead.bands; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_parse_survey_names_accepts_aliases_and_rejects_others():
    assert parse_survey_names("VVV, Pan-STARRS gaia_dr2 vista") == ("vista", "ps1", "gaiadr2")
    with pytest.raises(HmeadError, match="'hst'"):
        parse_survey_names("hst")


@given(st.tuples(*[st.sampled_from(BANDS)] * 3))
def test_colour_band_name_round_trips(components):
    assume(components[1] != components[2])
    name = make_colour_band(*components)
    assert parse_colour_band(name) == components
    assert sum(expand_band(name).values()) == 1


@pytest.mark.parametrize("name", ["gaia_G", "a+b-c", "gaia_BP-gaia_RP", "gaia_G+gaia_G-gaia_G"])
def test_parse_colour_band_returns_none_for_other_names(name):
    assert parse_colour_band(name) is None
    assert expand_band(name) == {name: 1}


@pytest.mark.parametrize(("red", "message"), [("green", "'green'"), ("gaia_BP", "must differ")])
def test_make_colour_band_rejects_invalid_bands(red, message):
    with pytest.raises(HmeadError, match=message):
        make_colour_band("gaia_G", "gaia_BP", red)


def test_labels():
    assert format_band("iphas_ha", with_survey=True) == "IPHAS Hα"
    assert format_band("my_filter", with_survey=True) == "my_filter"
    assert format_colour(BP_RP, "gaia_G") == "BP − RP"
    assert format_colour("gaia_G", BP_RP) == "RP − BP"
    assert format_colour("sdss_r", "ps1_r") == "SDSS r − PS1 r"
    assert format_quantity(f"{BP_RP} - gaia_G") == "Gaia BP − RP"
