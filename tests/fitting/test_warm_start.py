import numpy as np
import pytest

import hmead


def test_warm_start_gives_the_posterior_of_a_fresh_fit(small_field, small_fit):
    options = {"seed": 2, "dust_density": 1.4, "max_draws": 100}
    fresh = hmead.fit(small_field.catalogue, **options)
    warm = hmead.fit(small_field.catalogue, warm_start=small_fit, **options)
    assert warm.get_likelihood().tables is small_fit.get_likelihood().tables
    difference = (warm.profile["A"] - fresh.profile["A"]) / fresh.profile["A_err"]
    # The Monte Carlo error of 400 correlated draws is about 0.1 of the posterior's width.
    assert np.abs(difference[fresh.reliable]).max() < 0.4


@pytest.mark.parametrize("change", [{"parallax": False}, {"bands": ["iphas_r", "iphas_i"]}])
def test_warm_start_rebuilds_what_a_change_invalidates(small_field, small_fit, change):
    warm = hmead.fit(small_field.catalogue, warm_start=small_fit, seed=2, max_draws=50, **change)
    assert warm.get_likelihood().tables is not small_fit.get_likelihood().tables
    assert np.isfinite(warm.profile["A"]).all()


def test_warm_start_rejects_other_objects(small_field):
    with pytest.raises(hmead.HmeadError, match="warm_start"):
        hmead.start(small_field.catalogue, warm_start="fit.fits")
