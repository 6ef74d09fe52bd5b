import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

from hmead import HmeadError
from hmead.extinction.profile import ExtinctionProfile
from hmead.extinction.quantities import parse_quantity
from hmead.extinction.readers import read_profile

EDGES = np.arange(0, 6001, 100.0)
CENTRES = EDGES[1:] - 50


def convert_extinction(A, band):
    return parse_quantity(band).convert(A)


def make_profile(mean, scatter=0.0, sigma=0.0):
    """Return draws that are `mean` times a normal factor, with stars from 300 to 5,000 pc."""
    factor = 1 + scatter * np.random.default_rng(0).normal(size=(4, 500, 1))
    draws, ones = mean * factor * u.mag, np.ones(len(mean))
    return ExtinctionProfile(
        edges=EDGES * u.pc,
        draws=draws,
        sigma_draws=sigma * draws,
        density_draws=np.ones(draws.shape),
        law_scale=np.ones(draws.shape[:2]),
        star_counts=20.0 * (abs(CENTRES - 2650) < 2350),
        reliable=abs(CENTRES - 2650) < 2350,
        ess=2000 * ones,
        r_hat=ones,
    )


RAMP = make_profile(CENTRES / 1000, 0.05)
STEP = make_profile(1.0 * (CENTRES > 1000) + 1e-5 * CENTRES, 0.02, 0.1)


def test_extinction_matches_moments_of_draws():
    estimate = RAMP.extinction(2.02 * u.kpc)
    value, error = estimate
    assert value.to_value(u.mag) == pytest.approx(2.02, abs=0.01)
    assert error.value == pytest.approx(0.101, rel=0.05)
    assert (estimate.high - estimate.low).value / 2 == pytest.approx(0.101, rel=0.07)
    assert RAMP.extinction(0 * u.pc).value == 0
    assert RAMP.median(2020 * u.pc).value == pytest.approx(2.02, abs=0.01)


def test_extinction_flags_unreliable_distances():
    np.testing.assert_array_equal(RAMP.reliable_range.value, [300, 5000])
    estimate = RAMP.extinction([100, 1000, 5500, 1e5, np.nan] * u.pc)
    assert estimate.reliable.tolist() == [False, True, False, False, False]
    assert np.isnan(estimate.value[-1])
    assert "outside the reliable range" in repr(estimate)
    assert "outside" not in repr(RAMP.extinction(1 * u.kpc))


@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 5), (400, 500)])
def test_extinction_has_shape_of_distance(shape):
    estimate = RAMP.extinction(np.full(shape, 1.5) * u.kpc, "gaia_G")
    assert {
        np.shape(part) for part in (*estimate, estimate.low, estimate.high, estimate.reliable)
    } == {shape}


def test_sample_grid_interpolation_matches_direct_query():
    distance = np.random.default_rng(1).uniform(0, 7000, 50_000) * u.pc
    many, few = STEP.sample(distance, "sdss_g")[:200], STEP.sample(distance[:200], "sdss_g")
    for name in ("A", "A_err", "A_low", "A_high"):
        np.testing.assert_allclose(many[name].value, few[name].value, atol=1e-3)


@given(st.lists(st.floats(0, 1e4), min_size=2, max_size=20), st.sampled_from([None, "2mass_J"]))
def test_extinction_is_monotonic(distances, band):
    assert (np.diff(STEP.extinction(np.sort(distances) * u.pc, band).value.value) > -1e-12).all()


def test_convert_extinction_matches_law():
    A_V = convert_extinction(1.0, "A_V")
    assert A_V / convert_extinction(1.0, "E(B-V)") == pytest.approx(3.1, rel=0.03)
    infrared = (0.63 * 3.1 - 0.83) * 2.16**-1.84 / 3.1  # the law's exported power law, at 2.16 µm
    assert convert_extinction(1.0, "2mass_Ks") / A_V == pytest.approx(infrared, rel=0.03)
    assert convert_extinction(1.0, "iphas_r") == pytest.approx(1, abs=0.03)
    assert convert_extinction(8.0, "gaia_G") < 0.95 * 8 * convert_extinction(
        1.0, "gaia_G"
    )  # a broad band saturates
    assert convert_extinction(1.0, "ebv") == convert_extinction(1.0, "E(B−V)")


def test_dust_density_integrates_to_extinction():
    np.testing.assert_allclose(RAMP.profile["dust_density"][1:-1].value, 1, atol=0.01)
    total = (STEP.profile["dust_density"] * np.diff(STEP.edges)).sum().to_value(u.mag)
    assert total == pytest.approx(STEP.profile["A"][-1].value, abs=1e-3)


@given(st.floats(1, 3.5), st.floats(0.03, 0.2))
def test_distance_to_inverts_linear_profile(A, error):
    estimate = make_profile(CENTRES / 1000).distance_to(A * u.mag, error * u.mag)
    assert (estimate.limit, estimate.reliable) == ("", True)
    assert estimate.value.to_value(u.kpc) == pytest.approx(A, abs=0.01)
    assert estimate.error.to_value(u.kpc) == pytest.approx(error, rel=0.03)


def test_distance_to_includes_sigma_a():
    estimate = make_profile(CENTRES / 1000, sigma=0.05).distance_to(2.0, 0.1)
    assert estimate.error.value == pytest.approx(np.hypot(100, 100), rel=0.05)
    in_V = RAMP.distance_to(convert_extinction(2.0, "A_V"), convert_extinction(0.1, "A_V"), "A_V")
    assert in_V.value.value == pytest.approx(RAMP.distance_to(2.0, 0.1).value.value)


def test_distance_to_returns_limit_on_flat_profile():
    behind, before = STEP.distance_to(1.0, 0.1), STEP.distance_to(0.0, 0.1)
    assert (behind.limit, before.limit) == ("lower", "upper")
    assert 950 < before.value.value < behind.value.value < 1050
    assert behind.reliable
    assert repr(behind).startswith("> 10")
    assert not STEP.distance_to(3.0, 0.1).reliable
    dust_free = make_profile(1e-6 * CENTRES).distance_to(0.0, 0.1)
    assert (dust_free.limit, dust_free.value.value, dust_free.reliable) == ("lower", 0, False)


def test_clouds_match_simulated_steps():
    mean = 2e-4 * CENTRES + 0.8 * (CENTRES > 1000) + 0.4 * (CENTRES > 3000) + (CENTRES > 5500)
    clouds = make_profile(mean, 0.05).clouds
    np.testing.assert_allclose(
        clouds["distance"].value, [1000, 3000], atol=10
    )  # no star is behind 5500 pc
    np.testing.assert_allclose(clouds["depth"].value, [0.8, 0.4], atol=0.01)
    assert clouds["reliable"].all()
    assert len(RAMP.clouds) == 0


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (lambda: RAMP.extinction(2000), "with its unit"),
        (lambda: RAMP.extinction(2 * u.mag), "with its unit"),
        (lambda: RAMP.extinction(-1 * u.pc), "negative"),
        (lambda: RAMP.extinction(1 * u.pc, "X"), "Unknown band"),
        (lambda: RAMP.distance_to(1 * u.pc), "A must be one finite number in mag"),
        (lambda: RAMP.distance_to([1, 2]), "A must be one finite"),
        (lambda: RAMP.distance_to(np.nan), "A must be one finite"),
        (lambda: RAMP.distance_to(1, -0.1), "negative"),
        (lambda: read_profile(Table({"distance": [1.0], "A": [1.0]})), "no unit"),
        (lambda: read_profile(Table({"d_pc": [1.0], "A_G": [1.0]})), "needs a column"),
        (lambda: read_profile(Table({"d_pc": [1.0, 2], "A": [1, np.nan]})), "Row 2"),
        (lambda: read_profile(Table({"d_pc": [1.0], "A": ["high"]})), "must hold numbers"),
    ],
)
def test_queries_reject_invalid_arguments(query, cause):
    with pytest.raises(HmeadError, match=cause):
        query()


def test_read_profile_converts_to_a6250():
    profile = read_profile(b"dist_kpc,E(B-V)\n2,0.6\n1,0.3\n")
    np.testing.assert_allclose(profile["distance"].to_value(u.pc), [1000, 2000])
    np.testing.assert_allclose(convert_extinction(profile["A"].value, "E(B-V)"), [0.3, 0.6])
    exported = read_profile(RAMP.sample([1, 2] * u.kpc, "av"))
    np.testing.assert_allclose(exported["A"].value, [1, 2], atol=0.01)
