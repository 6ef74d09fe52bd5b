import json
import math
from dataclasses import fields, replace
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.table import Column
from hypothesis import given
from hypothesis import strategies as st

import hmead
from hmead import Cloud, HmeadError, Priors, Scene, Settings
from hmead.provenance.url_state import decode_settings, encode_query
from hmead.settings import format_setting, parse_assignments, parse_setting, restore_settings

RELEASED_FIT = Path(__file__).parent / "data" / "released" / "fit.fits"
LIMITS = (("iphas_r", 13, 19),)
INVALID_VALUES = [None, math.nan, "text", -1e30, [[1]], {"a": 1}, 3 * u.s, True, np.arange(2.0)]


@pytest.fixture(scope="module")
def released_fit():
    return hmead.load(RELEASED_FIT)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("limits", ("iphas_r", 13, 19), LIMITS),
        ("limits", [["iphas_r", 13 * u.mag, np.float32(19)]], LIMITS),
        ("limits", [("iphas_r", None, 19)], (("iphas_r", -math.inf, 19),)),
        ("limits", None, ()),
        ("colour_cuts", ("iphas_r", "iphas_i", 0, 1), (("iphas_r", "iphas_i", 0, 1),)),
        ("edges", [100 * u.pc, 1 * u.kpc, 2 * u.kpc], (100, 1000, 2000)),
        ("edges", [0, 1, 2] * u.kpc, (0, 1000, 2000)),
        ("edges", Column([0, 1, 2], unit="kpc"), (0, 1000, 2000)),
        ("edges", range(0, 300, 100), (0, 100, 200)),
        ("infer", "imf_slope", ("imf_slope",)),
        ("bands", np.array(["iphas_r", "iphas_i"]), ("iphas_r", "iphas_i")),
        ("min_ess", 1e3, 1000),
        ("seed", np.int64(2**62 + 1), 2**62 + 1),
        ("bulge", np.True_, True),
    ],
)
def test_override_normalises_plausible_forms(name, value, expected):
    values = Settings().override(**{name: value}).as_dict()
    assert values[name] == expected
    json.dumps(values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"halo": None}, "halo must be a number from 0 to 0.05, got None"),
        ({"halo": math.nan}, "halo .* got nan"),
        ({"scale_length": 3 * u.kpc}, "scale_length .* got 3.0 kpc"),
        ({"limits": (13, 19)}, r"limits .*\(band, minimum, maximum\), got \(13, 19\)"),
        ({"limits": [("iphas_r", 19, 13)]}, "limits must be below the maximum, got .*19, 13"),
        ({"limits": [("iphas_r", 13, math.nan)]}, "limits .* got nan"),
        ({"edges": [1, 2, 3] * u.mag}, "edges .* got 1.0 mag"),
        ({"edges": [0, 200, 100]}, r"edges .* increasing .* got \[0, 200, 100\]"),
        ({"edges": range(10**12)}, "edges .* at most 1000 items"),
        ({"seed": 1.5}, "seed must be an integer .* got 1.5"),
        ({"priors": {"bulge": True}}, "priors must be a hmead.Priors"),
        ({"iterations": 200}, r"10 \* thin = 1000, got 200 - 100000"),
        ({"imf_slop": 2}, "Did you mean imf_slope"),
    ],
)
def test_override_names_the_parameter_and_its_value(options, message):
    with pytest.raises(HmeadError, match=message):
        Settings().override(**options)


@pytest.mark.parametrize("instance", [Settings(), Priors(), Scene(), Cloud(1000, 1)], ids=type)
def test_any_value_of_any_field_is_accepted_or_named_in_an_error(instance):
    for item in fields(instance):
        messages = []
        for value in INVALID_VALUES:
            try:
                replace(instance, **{item.name: value})
            except HmeadError as error:
                messages.append(str(error))
        assert len(messages) >= 4, item.name
        assert all(item.name[:-1] in message.lower() for message in messages), messages


def test_star_by_star_accepts_the_options_of_fit(small_field):
    catalogue = small_field.catalogue[:20]
    expected = hmead.star_by_star(catalogue, Settings(priors=Priors(imf_slope=1.5))).stars
    actual = hmead.star_by_star(catalogue, imf_slope=1.5).stars
    np.testing.assert_array_equal(actual["distance"], expected["distance"])


@given(
    st.fixed_dictionaries(
        {
            "halo": st.floats(0, 0.05),
            "bulge": st.booleans(),
            "seed": st.none() | st.integers(0, 2**63 - 1),
            "bands": st.none() | st.lists(st.sampled_from(["ps1_g", "a.b+c-d"]), min_size=1),
            "limits": st.lists(st.tuples(st.just("ps1_g"), st.floats(-5, 15), st.none())),
            "edges": st.none() | st.sets(st.floats(0, 1e5), min_size=3).map(sorted),
        }
    )
)
def test_settings_survive_a_text_box_a_command_line_and_a_url(options):
    settings = Settings().override(**options)
    texts = {name: format_setting(value) for name, value in settings.as_dict().items()}
    assert {name: parse_setting(name, text) for name, text in texts.items()} == settings.as_dict()
    assert parse_assignments(map("=".join, texts.items())) == settings.as_dict()
    assert decode_settings(encode_query({}, settings)) == settings


def test_every_released_setting_is_still_accepted(released_fit):
    assert restore_settings(released_fit.meta["settings"])[1] == []


def test_load_warns_of_each_setting_that_it_cannot_restore(released_fit, tmp_path):
    stored = {"old_name": 1, "halo": 0.9, "iterations": 300, "burn_in": 100, "thin": 1}
    meta = released_fit.meta | {"settings": released_fit.meta["settings"] | stored}
    replace(released_fit, _saved_meta=meta).save(tmp_path / "fit.fits")
    fit = hmead.load(tmp_path / "fit.fits")
    assert fit.settings.iterations == 300
    new_warnings = " ".join(fit.warnings[len(released_fit.warnings) :])
    assert new_warnings.count("stored setting") == 2
    assert "old_name=1" in new_warnings
    assert "halo=0.9" in new_warnings


@pytest.mark.parametrize("q", [50, [0.16, 84], None, math.nan])
def test_quantile_rejects_a_probability_out_of_range(released_fit, q):
    with pytest.raises(HmeadError, match="q must be a number from 0 to 1, got"):
        released_fit.quantile(2 * u.kpc, q)


def test_queries_accept_a_list_of_quantities(released_fit):
    actual = released_fit.sample([500 * u.pc, 2 * u.kpc])["A"]
    np.testing.assert_allclose(actual, released_fit.extinction([0.5, 2] * u.kpc).value)
