"""The Sky map view."""

from dataclasses import replace

import astropy.units as u
import numpy as np
from hmead.widgets.sightline.sky_map import IMAGE_SIZE

from hmead.extinction.sky import SkyGrid, SkyStructure
from hmead.widgets import SightlineTab


def test_sky_map_follows_the_fit_the_distance_and_the_quantity():
    tab = SightlineTab()
    view, uniform = tab.views.show_page("Sky map"), tab.fit
    assert "uniform" in view.caption.object

    grid = SkyGrid.from_positions(uniform.catalogue.l, uniform.catalogue.b, 16)
    x = grid.offsets[0]
    factor = np.outer(1 + 0.5 * x / x.max(), np.ones(len(uniform.distance)))  # rises with l
    tab.open(fit := replace(uniform, sky=SkyStructure(grid, factor, 0.1 * factor, 0.1 * factor)))
    view.distance, tab.store.quantity = 3000, "E(B-V)"
    assert "varies" in view.caption.object
    assert view.plots["A"].figure.title.text == "E(B−V) to 3,000 pc (simulated)"
    expected = fit.get_sky_map(3 * u.kpc, "E(B-V)", IMAGE_SIZE)
    for name, plot in view.plots.items():
        (image,) = plot.image.data["image"]
        np.testing.assert_allclose(image.ravel(), expected[name].value, 1e-5)
        assert image[IMAGE_SIZE // 2, -8] > image[IMAGE_SIZE // 2, 8]

    tab.picker.simulate(n_stars=30, l=90)
    assert "when a fit has finished" in view.caption.object
