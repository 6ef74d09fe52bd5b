"""The Galaxy model: normalisation of each component's distributions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hmead.models.assembly import AGE_EDGES
from hmead.priors import Priors
from hmead.priors.components import COMPONENTS
from hmead.priors.galaxy import Sightline
from hmead.priors.stellar_population import compute_star_formation_rates, evaluate_imf


@given(st.floats(0, 360), st.floats(-90, 90), st.booleans(), st.booleans())
def test_mixture_weights_sum_to_one_over_enabled_components(l, b, bulge, distorted):
    priors = Priors(bulge=bulge, warp=distorted, flare=distorted)
    weights = Sightline(l, b, priors).compute_mixture_weights(
        np.linspace(0, 20, 11), np.linspace(-2, 0.5, 6)
    )
    is_enabled = [component.is_enabled(priors) for component in COMPONENTS]
    assert (weights >= 0).all()
    np.testing.assert_allclose(weights[is_enabled].sum(axis=(0, 1)), 1)


@pytest.mark.parametrize("decline", [-5, 0, 5])
def test_star_formation_rates_integrate_to_one(decline):
    rates = compute_star_formation_rates(AGE_EDGES, Priors(star_formation_decline=decline))
    np.testing.assert_allclose(rates @ np.diff(AGE_EDGES), np.ones(len(COMPONENTS)))


def test_imf_is_continuous_with_the_stated_slopes():
    mass = np.array([0.1, 0.5, 1, 10])
    slopes = np.diff(np.log(evaluate_imf(mass, Priors()))) / np.diff(np.log(mass))
    np.testing.assert_allclose(slopes, [-1.3, -2.3, -2.7])
