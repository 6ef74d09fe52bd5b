"""Controls display the value in force."""

from dataclasses import fields

import numpy as np
import panel as pn
import param
import pytest
from hmead.widgets.common.fields import NumberField
from hmead.widgets.sightline.custom_models import CustomModelControls
from hmead.widgets.sightline.exports import format_python
from hypothesis import given
from hypothesis import strategies as st

from hmead.extinction.quantities import QUANTITIES
from hmead.priors import Priors
from hmead.settings import Settings
from hmead.visualization.prior_previews import PRIOR_PREVIEWS
from hmead.widgets import SightlineTab


class Example(param.Parameterized):
    value = param.Number(2.7, bounds=(1, 4.5))


@pytest.fixture(scope="module")
def linked_field():
    return (example := Example()), NumberField(example.param.value, slider=True)


@given(st.lists(st.text(max_size=6) | st.floats().map(str) | st.floats(1, 4.5).map(str)))
def test_number_field_always_shows_its_parameter(linked_field, entries):
    example, field = linked_field
    for field.input.value in entries:
        assert float(field.input.value) == pytest.approx(example.value, rel=1e-11)
        assert field.slider.value == pytest.approx(example.value, abs=1e-6)


def test_number_field_does_not_write_back_to_a_moved_slider():
    field = NumberField(Example().param.value, slider=True)
    field.slider.value = value = 1.1 + 2.2
    assert (field.input.value, field.slider.value) == ("3.3", value)


def test_every_setting_has_a_control_that_reverts_invalid_values(tab, expand_sections):
    inputs, store = expand_sections(tab), tab.store
    assert set(Settings().as_dict()) <= set(inputs)
    assert not inputs["spectroscopy"].disabled
    inputs["warp"].value, inputs["infer"].value = ["Warp"], ["scale_length"]
    inputs["limits"].input.value = "iphas_r 13 19"
    expected = {"warp": True, "infer": ("scale_length",), "limits": (("iphas_r", 13, 19),)}
    for name, text, message in [
        ("chains", "many", "an integer (2 to 64)"),
        ("imf_slope", "9", "1 to 4.5"),
        ("imf_slope", "", "1 to 4.5"),
        ("burn_in", "250000", "burn_in"),
        ("edges", "5 3 1", "increasing"),
    ]:
        shown = inputs[name].input.value
        inputs[name].input.value = text
        assert inputs[name].input.value == shown
        assert message in inputs[name].error_message
    assert store.settings.get_changes() == expected | {"min_ess": 50, "max_draws": 50}

    inputs["iterations"].input.value = "5000"
    assert [inputs[name].input.value for name in ("burn_in", "thin")] == ["2000", "2"]
    assert (store.settings.iterations, store.settings.burn_in) == (5000, 2000)

    store.quantity = "E(B-V)"
    assert "E(B−V)" in inputs["dust_density"].input.label
    inputs["dust_density"].input.value = "0.5"
    assert store.settings.priors.dust_density == pytest.approx(0.5 / QUANTITIES["E(B-V)"])


@pytest.mark.parametrize("prior", fields(Priors), ids=lambda prior: prior.name)
def test_prior_preview_depends_on_its_prior(prior):
    other = not prior.default if isinstance(prior.default, bool) else prior.metadata["high"]
    _, compute_curve = PRIOR_PREVIEWS[prior.name]
    changed = compute_curve(Priors(**{prior.name: other}))
    assert np.isfinite(changed).all()
    assert not np.allclose(changed, compute_curve(Priors()))


def test_survey_toggle_simulates_again(tab):
    toggles = tab.controls.bands.survey_toggles
    toggles["sdss"].value = True
    toggles["iphas"].value = False
    assert tab.store.source.catalogue.surveys == ("sdss",)
    toggles["sdss"].value = False
    assert "another filter system" in tab.store.error_message
    assert toggles["sdss"].value


def test_custom_filter_is_mapped_and_fitted(tab):
    controls = CustomModelControls(tab.store)
    controls.band_name.value = "my_r"
    controls.add_filter([("curve.txt", b"5500 0\n5600 1\n6900 1\n7000 0\n")])
    stars = tab.store.source.catalogue
    lines = [",".join(map(str, row)) for row in np.c_[stars.l, stars.b, stars.mag]]
    tab.uploads.receive_files(
        [("own.csv", "\n".join(["l,b,red,iphas_i,iphas_ha", *lines]).encode())]
    )
    tab.uploads.column_form.selectors["my_r"].value = ("red",)
    tab.uploads.confirm_columns()
    tab.run()
    assert "my_r" in tab.fit.bands["band"], tab.store.error_message
    assert "hmead.Filter('my_r'" in format_python(tab.store)
    assert SightlineTab(tab.fit).store.settings.models.filters[0].name == "my_r"


def test_custom_isochrone_errors_name_no_server_path(tab, shared):
    controls = CustomModelControls(tab.store)
    controls.set_isochrones([("broken.dat", b"1 2 3\n")])
    assert "broken.dat" in tab.store.error_message
    assert ".upload" not in tab.store.error_message
    path = shared / "reference/parsec/iphas/mh+0.0.dat.gz"
    controls.set_isochrones([(path.name, path.read_bytes())])
    assert len(tab.store.settings.models.isochrones) == 1, tab.store.error_message
    assert path.name in controls.layout.select(pn.pane.HTML)[-1].object
