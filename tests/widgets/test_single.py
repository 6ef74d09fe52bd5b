"""The Single star tab."""

import numpy as np
import pytest
from matplotlib.path import Path

from hmead import HmeadError
from hmead.extinction.quantities import QUANTITIES
from hmead.fitting.single_star_comparison import FLAT, KNOWN, PARALLAX, SYSTEMS
from hmead.widgets import SingleStarTab


@pytest.fixture(scope="module")
def tab():
    return SingleStarTab()


def test_opening_caption_is_true(tab):
    tab.apply_preset("The paper's star")
    for system in SYSTEMS:
        summaries = (tab.study.posteriors[system, case].summary for case in (FLAT, KNOWN, PARALLAX))
        flat, known, parallax = (summary["distance_err"] for summary in summaries)
        assert parallax < known < flat
    with pytest.raises(HmeadError, match="no preset"):
        tab.apply_preset("Figure 99")


def test_quantity_scales_the_plots(tab):
    with tab.param.update(quantity="E(B-V)"):
        assert tab.plots.sources["SDSS truth"].data["y"] == [QUANTITIES["E(B-V)"] * tab.A]
        assert tab.plots.posteriors[0].yaxis.axis_label == "E(B−V) (mag)"


@pytest.mark.parametrize("percent", [68, 95])
def test_contour_encloses_its_probability(tab, percent):
    tab.apply_preset("Reddening against spectral type")
    posterior, rng = tab.study.posteriors["VISTA", FLAT], np.random.default_rng(0)
    probability = posterior.probability.astype(float).ravel()
    cells = rng.choice(len(probability), 20_000, p=probability / probability.sum())
    i, j = np.unravel_index(cells, posterior.probability.shape)
    d, A = posterior.distance_edges.value, posterior.A_edges.value
    draws = np.c_[rng.uniform(d[i], d[i + 1]), rng.uniform(A[j], A[j + 1]).clip(1e-6)]
    contours = tab.plots.sources[f"VISTA {percent}"].data
    outlines = (Path(np.c_[x, y]) for x, y in zip(contours["x"], contours["y"], strict=True))
    inside = sum(outline.contains_points(draws) for outline in outlines) % 2
    assert 100 * inside.mean() == pytest.approx(percent, abs=3)
