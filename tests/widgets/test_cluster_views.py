"""A cluster in the dashboard's linked views."""

import numpy as np
from hmead.widgets.sightline.diagrams import DiagramsView

import hmead
from hmead.provenance.url_state import decode_scene


def test_views_mark_a_simulated_cluster_until_it_is_removed(tab):
    diagrams, simulator = DiagramsView(tab.store, tab.points), tab.picker.simulator
    tab.store.live_updates = False
    tab.picker.modes.show_page("Simulate")
    simulator.cluster.param.update(is_enabled=True, distance=1000, log_age=8.8, member_count=50)
    source = tab.store.source
    assert len(source.catalogue) == source.scene.n_stars + 50
    assert decode_scene(source.query["scene"])[0] == source.scene
    repeated = eval(source.code, {"hmead": hmead})
    np.testing.assert_array_equal(repeated.proper_motion, source.catalogue.proper_motion)
    tab.run()
    members, marker = tab.points.members, tab.profile_plot.plot.select_one({"name": "clusters"})
    assert members.data["row"].tolist() == np.flatnonzero(tab.fit.is_member).tolist()
    assert np.isfinite([members.data[name] for name in ("distance", "pmra")]).all()
    np.testing.assert_allclose(marker.data["x"], [1], 0.05)
    assert "isochrone" in diagrams.key.object
    table = tab.views.show_page("Clouds and distances").layout[0]
    assert "50 members at 1,000 pc" in table.object

    simulator.cluster.is_enabled = False
    assert not table.object
    assert len(members.data["row"]) == len(marker.data["x"]) == 0
    assert "isochrone" not in diagrams.key.object
