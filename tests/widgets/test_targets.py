"""The Targets view, and published maps under Compare."""

import asyncio
import sys

import numpy as np
import panel as pn
import pytest
from hmead.widgets.sightline import compare

from hmead.models import AV_PER_A, EBV_PER_A
from hmead.tables import read_table
from hmead.widgets import MapTab, SightlineTab


@pytest.fixture
def tab():
    """A tab that shows the opening fit."""
    return SightlineTab()


def test_targets_view_follows_file_survey_and_quantity(tab):
    view, (l, b) = tab.views.show_page("Targets").targets, tab.fit.catalogue.centre
    assert view.download.disabled
    content = f"name,l,b,distance,Jmag\n<b>one,{l},{b},2000,12\ntwo,10,10,2000,12\n".encode()
    view.set_file(("mine.csv", content))
    assert "1 of 2 targets are reliable; outside the field: 1" in view.preview.object
    assert "&lt;b&gt;one" in view.preview.object
    assert "--survey" not in view.preview.object

    view.survey, tab.store.quantity = "2mass", "A_V"
    assert "2MASS J, dereddened" in view.preview.object
    table = read_table(asyncio.run(view.create_file()).getvalue())
    expected = AV_PER_A * tab.fit.deredden_targets(content)["A"].value
    np.testing.assert_allclose(table["A"], expected)

    view.set_file(("mine.csv", b"l,b\n1,2\n"))
    assert "need a column distance" in view.preview.object
    assert view.download.disabled


def test_map_tab_dereddens_with_the_map_in_the_chosen_quantity():
    tab, content = MapTab(), b"l,b,distance\n135,0,2000\n10,10,2000\n"
    toggles = tab.__panel__().select(pn.widgets.Toggle)
    next(toggle for toggle in toggles if toggle.label.startswith("Targets")).value = True
    tab.targets.set_file(("mine.csv", content))
    tab.quantity = "E(B-V)"
    expected = tab.dust_map.deredden_targets(content, "E(B-V)")
    np.testing.assert_array_equal(tab.targets.result["A_err"], expected["A_err"])
    assert "1 of 2 targets are reliable" in tab.targets.preview.object


@pytest.fixture
def dustmaps_stand_in(tmp_path, monkeypatch):
    (package := tmp_path / "dustmaps").mkdir()
    (package / "__init__.py").touch()
    (package / "decaps.py").write_text(
        "class DECaPSQueryLite:\n"
        "    def __call__(self, coords):\n"
        "        return coords.distance.pc / 5000\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield
    compare._load_query.cache_clear()
    for name in ("dustmaps", "dustmaps.decaps"):
        sys.modules.pop(name, None)


@pytest.mark.usefixtures("dustmaps_stand_in")
def test_compare_overlays_published_map(tab):
    view = compare.CompareView(tab.store)
    view.published_map = "DECaPSQueryLite"
    view.add_published_map()
    (overlay,) = tab.store.overlays
    assert overlay.name == "DECaPS"
    excess = EBV_PER_A * overlay.profile["A"].value
    np.testing.assert_allclose(excess, overlay.profile["distance"].value / 5000)

    view.published_map = "BayestarQuery"
    view.add_published_map()
    assert "dustmaps.bayestar.fetch()" in tab.store.error_message
