"""Each lesson's claim holds as a number, and its subject is visible at 1280×720."""

import astropy.units as u
import numpy as np
import pytest
from browser.dashboard_page import (
    GET_MODEL,
    click_button,
    expect,
    expect_in_viewport,
    expect_text,
    get_column,
    get_input,
    get_overlay_labels,
    open_dashboard,
    reload_dashboard,
    start_lesson,
    wait_for_change,
    wait_until,
)
from hmead.widgets.lessons.sampler_comparison import compute_autocorrelation

from hmead.fitting.single_star_comparison import FLAT, NO_HALPHA, PARALLAX
from hmead.settings import Settings
from hmead.widgets import LESSONS


@pytest.fixture
def lesson_page(open_page, serve_dashboard):
    url, dashboards = serve_dashboard()
    open_dashboard(page := open_page(1280, 720), url, binary_fraction=0.3)
    return page, dashboards


def run_sightline_lesson(page, dashboard, name):
    """Return the overlaid profile, the final fit and the true extinction."""
    start_lesson(page, name)
    store, scene = dashboard.sightline.store, LESSONS[name].scene
    wait_until(
        page, lambda: store.source.scene == scene and dashboard.get_state().is_lesson_complete
    )
    assert dashboard.fit.converged
    assert not dashboard.fit.warnings or name in ("The wrong metallicity", "Ignoring selection")
    expect_in_viewport(page, "profile_plot", "density_plot")
    (overlay,) = store.overlays
    return overlay.profile, dashboard.fit, lambda pc: scene.mean_extinction(np.array(pc)).value


def interpolate(profile, distance, column="A"):
    return np.interp(distance, profile["distance"].to_value(u.pc), profile[column].value)


def compute_rms_error(profile, get_truth, distances):
    return np.sqrt(np.mean((interpolate(profile, distances) - get_truth(distances)) ** 2))


def test_hierarchy_and_gaia_sharpen_the_cloud(lesson_page):
    page, (dashboard,) = lesson_page
    binned, fit, truth = run_sightline_lesson(page, dashboard, "What the hierarchy buys")
    distances = np.linspace(1000, 3000, 41)
    error = compute_rms_error(fit.profile, truth, distances)
    assert error < 0.75 * compute_rms_error(binned, truth, distances)

    run_sightline_lesson(page, dashboard, "What Gaia adds to a sightline")
    without, with_parallaxes = (
        distances[distances < 2000]
        for record in dashboard.sightline.store.history[-2:]
        for distances in [record.fit.clouds["distance"].value]
    )
    assert len(without) <= 1
    assert with_parallaxes == pytest.approx([800, 1150], rel=0.1)


def test_wrong_assumptions_bias_the_fit_and_do_not_outlive_the_lesson(lesson_page):
    page, dashboards = lesson_page
    dashboard = dashboards[0]
    corrected, fit, truth = run_sightline_lesson(page, dashboard, "Ignoring selection")
    far = 0.8 * fit.reliable_range[1].value
    bias = interpolate(fit.profile, far) - truth(far)
    assert bias < -2 * interpolate(fit.profile, far, "A_err")
    assert abs(interpolate(corrected, far) - truth(far)) < abs(bias) / 2

    right, fit, truth = run_sightline_lesson(page, dashboard, "The wrong metallicity")
    midpoint = truth([1700, 1900]).mean()
    right_distance, wrong_distance = (
        np.interp(midpoint, profile["A"].value, profile["distance"].value)
        for profile in (right, fit.profile)
    )
    assert wrong_distance < 0.85 * right_distance
    assert interpolate(fit.profile, 3000, "A_err") < 1.25 * interpolate(right, 3000, "A_err")

    reload_dashboard(page)
    expect_text(page, "Metal-poor dwarfs")
    get_input(page, "Sightline").select_option(index=1)
    expect_text(page, "1,246 stars")
    store = dashboards[-1].sightline.store
    assert store.settings == Settings().override(binary_fraction=0.3)
    assert not get_overlay_labels(page)
    assert len(store.history) == 5
    expect(page.locator(".lesson-text")).to_be_hidden()


def test_cluster_and_field_of_ngc103_measure_the_same_dust(lesson_page):
    page, (dashboard,) = lesson_page
    start_lesson(page, "A cluster in its field")
    wait_until(page, lambda: dashboard.get_state().is_lesson_complete)
    fit = dashboard.fit
    (cluster,) = fit.clusters
    # The published distances are 2,900 to 3,160 pc.
    distance, error = cluster["distance"].value, cluster["distance_err"].value
    assert 2900 - 2 * error < distance < 3160 + 2 * error
    stars = fit.stars[fit.stars["used"] & ~fit.is_member]
    neighbours = stars["A"][np.abs(stars["distance"].value - distance) < 2 * error].value
    assert len(neighbours) > 20
    assert abs(np.median(neighbours) - cluster["A"].value) < 2 * cluster["A_err"].value

    wait_for_change(page, "clusters", "x", [])
    expect_in_viewport(page, "profile_plot", "density_plot")
    (x,), (y,) = (get_column(page, "clusters", name) for name in "xy")
    ranges = f"['x_range', 'y_range'].map((name) => {GET_MODEL}('profile_plot')[name].end)"
    assert np.all(np.array([x, y]) < page.evaluate(ranges))
    assert len(get_column(page, "members", "row")) == cluster["member_count"]
    wait_for_change(page, "isochrones", "xs", [])


def test_single_star_lessons(lesson_page):
    page, (dashboard,) = lesson_page

    def get_posteriors(name, detail_plot, cases):
        start_lesson(page, name)
        wait_until(page, lambda: "Single star" in dashboard.tabs.pages)
        tab = dashboard.tabs.pages["Single star"]
        wait_until(
            page,
            lambda: (
                tab.study
                and tab.study.star == tab.star
                and {c for _, c in tab.study.posteriors} == cases
            ),
        )
        for system in ("IPHAS", "VISTA", "SDSS"):
            expect_in_viewport(
                page, f"single {system} posterior plot", f"single {system} {detail_plot} plot"
            )
        return tab.study.posteriors

    posteriors = get_posteriors("Reddening against spectral type", "colour", {FLAT})
    for posterior in posteriors.values():
        # A known type would leave only the models' 0.1 mag of luminosity scatter: 4.6% in distance.
        summary = posterior.summary
        assert summary["distance_err"] / summary["distance"] > 2 * 0.046

    posteriors = get_posteriors("Why Hα helps", "marginal", {FLAT, NO_HALPHA})
    with_halpha, without = (posteriors["IPHAS", case].summary for case in (FLAT, NO_HALPHA))
    assert with_halpha["A_err"] < without["A_err"] / 2

    posteriors = get_posteriors("What Gaia adds to a star", "marginal", {FLAT, PARALLAX})
    with_gaia, without = (posteriors["IPHAS", case].summary for case in (PARALLAX, FLAT))
    for name in ("distance_err", "logg_err", "A_err"):
        assert with_gaia[name] < without[name]
    click_button(page, "Close")
    expect_text(page, "Simulated A0 dwarf at 2,000 pc")


def test_sampler_and_crossmatch_lessons(lesson_page):
    page, (dashboard,) = lesson_page
    start_lesson(page, "The two samplers")
    expect_in_viewport(page, "fast trace plot", "gibbs trace plot")
    traces = dashboard.sampler_comparison.traces
    for sampler in traces:
        script = f"{GET_MODEL}('{sampler} traces').data.ys[0]?.length >= 200"
        page.wait_for_function(script, timeout=240_000, polling=200)
    fast, gibbs = (
        compute_autocorrelation(np.array(source.data["ys"])) for source in traces.values()
    )
    assert gibbs > fast + 0.3
    fast, gibbs = (np.array(source.data["ys"]) for source in traces.values())
    assert abs(fast.mean() - gibbs.mean()) < fast.std()

    start_lesson(page, "Clustering in a cross-match")
    expect_in_viewport(page, "Bayes factor plot")
    slope = page.locator(".crossmatch-slope")
    expect(slope).to_be_in_viewport(ratio=1)
    before = get_column(page, "crossmatch", "log10_clustered")
    slope.get_by_role("textbox").fill("1.1")
    page.keyboard.press("Enter")
    wait_for_change(page, "crossmatch", "log10_clustered", before)
    assert get_column(page, "crossmatch", "log10_clustered")[0] < before[0] - 0.5
