"""Clusters: coverage and false detections on simulated fields, and real clusters."""

from dataclasses import replace

import numpy as np
from astropy.table import Table

import hmead
from benchmarks.pages import SHARED, check_threshold, format_page, format_table
from hmead.clusters.search import MEMBERSHIP_THRESHOLD, find_clusters
from hmead.clusters.tables import build_cluster_table, compute_membership
from hmead.inference.field_data import FieldData
from hmead.models import AV_PER_A
from hmead.parallel.blas import limit_blas_threads
from hmead.priors.galaxy import Sightline

CLUSTER_COUNT, EMPTY_FIELD_COUNT = 50, 100
GAIA = {"surveys": "gaia", "colours": [("gaia_BP", "gaia_RP")], "limits": (5, 19)}
# Each is a file, its surveys, and the published or true distance, A_V and log age.
REFERENCE_FIELDS = {
    "NGC 103": ("fields/ngc103_gaia.csv", None, "2,900–3,160", "1.08–1.69", "8.0–8.3"),
    "NGC 2516": ("fields/ngc2516_members.csv", None, "407–425", "0.11–0.55", "7.9–8.5"),
    "M67": ("fields/m67_members.fits", None, "850–870", "0.09–0.12", "9.5–9.7"),
    "Ophiuchus": ("fields/ophiuchus_parallax_cut.vot", None, "133–145", "", ""),
    "Orion, l = 209°": ("fields/orion_l209.csv", None, "", "", ""),
    "`cluster` (simulated)": ("simulated/cluster.csv", ["iphas", "2mass"], "2,100", None, "8.4"),
    "`members_only` (simulated)": (
        "simulated/members_only.csv",
        ["iphas", "2mass"],
        "1,700",
        None,
        "8.0",
    ),
}


def fit_clusters(catalogue):
    """Return `Fit.clusters` and the mask of members, without sampling the field's profile."""
    field = FieldData.prepare(catalogue, hmead.Settings())
    with limit_blas_threads():
        clusters = find_clusters(field, catalogue)
    is_member = np.zeros(len(catalogue), bool)
    is_member[field.rows] = compute_membership(len(field), clusters)[0] > MEMBERSHIP_THRESHOLD
    return build_cluster_table(field, clusters), is_member


def draw_scene(rng, **options):
    """Return a random direction and cloud, with the models' systematic errors."""
    cloud = hmead.Cloud(rng.uniform(150, 2500), rng.uniform(0, 1.5))
    l, b = rng.uniform(30, 330), rng.uniform(-8, 8)
    defaults = {"parallax": True, "miscalibrated": True, "outliers": 0.02}
    return hmead.Scene(l=l, b=b, clouds=[cloud], **defaults | options)


def observe_scene(scene, rng):
    """Return a catalogue with a parallax zero point drawn from its prior, and the truth."""
    catalogue, truth = scene.observe(rng)
    offset = rng.normal(0, catalogue.parallax_offset_error)
    return replace(catalogue, parallax=catalogue.parallax + offset), truth


def run_cluster_trial(seed):
    """Return the errors of distance, A and log age, the same in sigmas, and the members' mask."""
    rng = np.random.default_rng([3, seed])
    scene = draw_scene(rng, n_stars=1500, proper_motion=True, **GAIA)
    distance = np.exp(rng.uniform(np.log(400), np.log(3000)))
    mean_feh = Sightline(scene.l, scene.b, scene.priors).compute_mean_metallicity(distance)
    cluster = hmead.Cluster(
        distance,
        log_age=rng.uniform(7, 9.6),
        member_count=round(30 * (1000 / 30) ** (seed % CLUSTER_COUNT / (CLUSTER_COUNT - 1))),
        feh=min(rng.normal(mean_feh, 0.1), 0.3),
        pmra=rng.normal(-2.5, 1500 / distance),
        pmdec=rng.normal(-0.5, 1500 / distance),
    )
    radius = min(np.degrees(5 * cluster.radius / distance), 0.95)
    scene = replace(scene, clusters=[cluster], radius=radius)
    catalogue, truth = observe_scene(scene, rng)
    is_true_member = truth.stars["cluster_index"] == 0
    if seed % 4 == 0:
        catalogue, is_true_member = catalogue[is_true_member], is_true_member[is_true_member]
    table, is_member = fit_clusters(catalogue)
    if not len(table):
        return None
    true = {"distance": distance, "A": truth.extinction(distance).value, "log_age": cluster.log_age}
    errors = np.array([table[name].value[0] - value for name, value in true.items()])
    scores = errors / [table[f"{name}_err"].value[0] for name in true]
    agreement = compare_members(is_member, is_true_member)
    return errors / [distance / 100, 1, 1], scores, agreement, len(table)


def compare_members(is_member, is_reference):
    """Return the purity and the completeness."""
    return (is_member & is_reference).sum() / np.array([is_member.sum(), is_reference.sum()])


def count_false_clusters(seed):
    """Return the number of clusters found in a field that has none."""
    rng = np.random.default_rng([4, seed])
    survey = {"proper_motion": True, **GAIA} if seed % 2 else {"surveys": ["iphas", "2mass"]}
    star_count = round(np.exp(rng.uniform(np.log(200), np.log(5000))))
    catalogue, _ = observe_scene(draw_scene(rng, n_stars=star_count, **survey), rng)
    if seed % 5 == 0:
        catalogue = catalogue[catalogue.parallax > 5 * catalogue.parallax_err]
    return len(fit_clusters(catalogue)[0])


def build_simulated_blocks():
    trials = [trial for seed in range(CLUSTER_COUNT) if (trial := run_cluster_trial(seed))]
    errors, scores, agreement, counts = map(np.array, zip(*trials, strict=True))
    coverage = (np.abs(scores) < 1).mean(0)
    false_count = sum(map(count_false_clusters, range(EMPTY_FIELD_COUNT)))
    check_threshold(((coverage >= 0.55) & (coverage <= 0.8)).all(), "the clusters' coverage")
    check_threshold(false_count <= 2, "at most 2 false clusters")
    formats = {"Distance": "{:.1f}%", "A": "{:.2f} mag", "log age": "{:.2f}"}
    rows = [
        [
            name,
            text.format(np.median(np.abs(error))),
            *(f"{np.mean(np.abs(z) < n):.0%}" for n in (1, 2)),
        ]
        for (name, text), error, z in zip(formats.items(), errors.T, scores.T, strict=True)
    ]
    purity, completeness = np.median(agreement, 0)
    return [
        f"""{CLUSTER_COUNT} simulated clusters, in G and BP − RP with Gaia's astrometry, have 30 to
        1,000 members, distances of 400 to 3,000 pc and log ages of 7 to 9.6. A quarter are member
        lists, and the others lie among 1,500 field stars. Each has its own draw of the models'
        systematic errors and of the parallax zero point. {len(trials)} are found, and
        {np.sum(counts > 1)} of those give a second cluster. At a membership probability of 0.5, the
        median purity is {purity:.0%} and the median completeness {completeness:.0%}.""",
        format_table(["", "Median absolute error", "Within one error", "Within two"], rows),
        f"""{EMPTY_FIELD_COUNT} simulated fields without a cluster give {false_count} clusters. They
        have 200 to 5,000 stars; half have no proper motions, and a fifth are cut in parallax.""",
    ]


def build_reference_blocks():
    rows, agreements = [], []
    for name, (path, surveys, *expected) in REFERENCE_FIELDS.items():
        table, is_member = fit_clusters(hmead.read_catalogue(SHARED / path, surveys))
        check_threshold(len(table) == 1, f"one cluster in {name}")
        if surveys:
            truth = Table.read((SHARED / path).with_suffix(".true_stars.csv"))
            is_reference = truth["member"] == 1
            expected[1] = f"{AV_PER_A * truth['A6250'][is_reference].mean():.2f}"
            agreements.append(compare_members(is_member, is_reference))
        elif name == "NGC 103":
            asteca = Table.read(SHARED / "reference/ngc103_asteca_members.csv")
            agreements.append(compare_members(is_member, asteca["probability"] > 0.5))
        columns = [("distance", 1, ",.0f"), ("A", AV_PER_A, ".2f"), ("log_age", 1, ".2f")]
        cells = [
            f"{scale * table[key].value[0]:{spec}} ± {scale * table[f'{key}_err'].value[0]:{spec}}"
            + (f" ({reference})" if reference else "")
            for (key, scale, spec), reference in zip(columns, expected, strict=True)
        ]
        rows.append([name, f"{table['member_count'][0]:,}", *cells])
    (_, recovered), (purity, completeness), _ = agreements
    return [
        """In brackets are the published ranges or, for the two fields that were simulated from
        other tables, the truth. These fields were used in developing the cluster model.""",
        format_table(["Field", "Members", "Distance (pc)", "A_V (mag)", "log age"], rows),
        f"""Of ASteCA 0.7.0's members of NGC 103, {recovered:.0%} are members here too. `cluster`
        has no proper motions; its purity is {purity:.0%} and its completeness
        {completeness:.0%}.""",
    ]


def build_nebula_block():
    fit = hmead.fit(hmead.read_catalogue(SHARED / "fields/orion_l209.csv"), seed=1)
    outliers, bad = np.nanmean(fit.stars["p_outlier"]), np.mean(fit.stars["bad_band"] != "")
    distance = fit.clouds["distance"].value[fit.clouds["depth"].argmax()]
    check_threshold(outliers < 0.1 and 400 < distance < 470, "Orion's outliers and cloud")
    return f"""In Orion, {outliers:.0%} of the rows are outliers, {bad:.0%} have a bad band, and
    the cloud is at {distance:.0f} pc."""


def build_section():
    *blocks, last = *build_simulated_blocks(), *build_reference_blocks()
    return format_page("## Clusters", *blocks, f"{last} {build_nebula_block()}")
