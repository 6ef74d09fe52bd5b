"""The dashboard without a browser. With no event loop, each action ends before it returns."""

import panel as pn
import pytest

from hmead.provenance.catalogue_source import simulate_source
from hmead.settings import Settings
from hmead.simulation import Scene
from hmead.widgets import SightlineTab

SMALL_SCENE = Scene(n_stars=80, clouds=[(1500, 0.8)], parallax=True, spectra=0.2)
QUICK_SETTINGS = Settings(min_ess=50, max_draws=50)


@pytest.fixture
def tab():
    tab = SightlineTab()
    tab.store.open_source(simulate_source(SMALL_SCENE), QUICK_SETTINGS)
    return tab


@pytest.fixture
def expand_sections():
    def expand(tab):
        for _ in range(2):  # the sections are nested
            for toggle in tab.controls.layout.select(pn.widgets.Toggle):
                if toggle not in tab.controls.bands.survey_toggles.values():
                    toggle.value = True
        return tab.controls.inputs

    return expand
