import gzip
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import astropy.units as u
import numpy as np
import psutil
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table, vstack
from astropy_healpix import HEALPix
from hypothesis import given
from hypothesis import strategies as st

import hmead
from hmead import HmeadError
from hmead.cli import main
from hmead.maps import projections, stages, task, tiles
from hmead.maps.dust_map import PROFILE_COLUMNS
from hmead.maps.example import EXAMPLE_FIELD, EXAMPLE_FILE
from hmead.maps.interpolation import build_neighbour_index, compute_weights
from hmead.maps.pixels import MAX_NSIDE, pixel_to_galactic, subdivide_pixels
from hmead.maps.sharing import SightlineLikelihood
from hmead.maps.simulation import SkyCloud
from hmead.maps.storage import encode_arrays
from hmead.tables import chunked
from hmead.utils.coordinates import to_unit_vectors
from hmead.widgets import MapTab

EDGES = np.arange(0, 5001, 500)


def make_coords(l, b, kpc=None):
    distance = None if kpc is None else kpc * u.kpc
    return SkyCoord(l * u.deg, b * u.deg, distance=distance, frame="galactic")


def make_survey_table(rows=3000, l=(-1, 1), seed=0, b=(-1, 1)):
    """Rows as an archive would write them. By default they straddle l = 0."""
    rng = np.random.default_rng(seed)
    coords = make_coords(rng.uniform(*l, rows), rng.triangular(b[0], *b, rows)).icrs
    table = Table({"source_id": 2**60 + np.arange(rows)})
    table["ra"], table["dec"] = coords.ra.deg.round(7), coords.dec.deg.round(7)
    for band in ("r", "i", "ha"):
        table[band], table[f"{band}Err"] = rng.uniform(14, 19, rows).round(3), 0.02
    return table


def make_compact_table(rows=100, seed=0):
    """Rows within two pixels at nside 64, since a map's cost here is that of writing its parts."""
    return make_survey_table(rows, (9.7, 10), seed, (0.4, 0.8))


def patch_map_tasks(monkeypatch, tmp_path):
    """Return make_map with its tasks replaced: A per kpc is the stars' mean b, plus 2."""

    def fit_pixel(stars, settings, expected_versions, keep_fit, context):
        make_stub_map.fitted.append(stars)
        if make_stub_map.should_fail(stars):
            raise ZeroDivisionError("a fault\nwith details")
        A = (2 + stars.b.mean()) * (EDGES[1:] + EDGES[:-1]) / 2000
        values = dict(zip(PROFILE_COLUMNS, (A, A / 10, 0.9 * A, 1.1 * A, A / 5), strict=True))
        entry = {"status": "converged", "n_used": int(stars.usable.sum()), "near": 500, "far": 3000}
        if context:
            entry["likelihood"] = encode_arrays([A] * len(SightlineLikelihood._fields))
        return entry | {name: profile.tolist() for name, profile in values.items()}, None

    def share_dust(likelihoods, *_):
        make_stub_map.shared_counts.append(len(likelihoods))
        return [{"amplitude": each.increments[0]} for each in likelihoods]

    def make_stub_map(source, directory="map", **options):
        with ThreadPoolExecutor(1) as pool:
            options = {"surveys": "iphas", "edges": EDGES, "scheduler": pool} | options
            return hmead.make_map(source, tmp_path / directory, **options)

    make_stub_map.fitted, make_stub_map.should_fail = [], lambda stars: False
    make_stub_map.shared_counts = []
    monkeypatch.setattr(task, "fit_pixel", fit_pixel)
    monkeypatch.setattr(task, "calibrate_tile", lambda *_: None)
    monkeypatch.setattr(stages, "share_dust", share_dust)
    return make_stub_map


@pytest.fixture
def make_stub_map(monkeypatch, tmp_path):
    return patch_map_tasks(monkeypatch, tmp_path)


@pytest.fixture(scope="module")
def dust(tmp_path_factory):
    """A map with pixels of several sizes, and some that are not fitted."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        make_stub_map = patch_map_tasks(monkeypatch, tmp_path_factory.mktemp("maps"))
        return make_stub_map(make_survey_table(), max_stars=200)


@given(st.lists(st.integers(0, 4**9), min_size=1, max_size=200), st.integers(1, 30))
def test_subdivide_pixels_partitions_rows_into_the_largest_valid_pixels(finest, max_stars):
    finest = np.array(finest)
    chunks = list(subdivide_pixels(finest, np.ones(len(finest), bool), 64, max_stars))
    assert sorted(np.concatenate([rows for *_, rows in chunks])) == list(range(len(finest)))
    for nside, pixel, rows in chunks:
        pixels = finest // (MAX_NSIDE // nside) ** 2
        assert np.array_equal(rows, np.flatnonzero(pixels == pixel))
        assert len(rows) <= max_stars or nside == MAX_NSIDE
        assert nside == 64 or np.sum(pixels // 4 == pixel // 4) > max_stars


def test_make_map_assigns_or_accounts_for_every_row(make_stub_map):
    table = make_survey_table()
    table["ra"][:3], table["r"][3:10], table["i"][3:10] = np.nan, np.nan, np.nan
    dust = make_stub_map([table, table[100:105]], max_stars=200)
    assert dust.meta["unused"] == {
        "no position": 3,
        "fewer than two measured bands": 7,
        "an exact copy of an earlier row": 5,
    }
    rows = dust.sightlines
    assert rows["n_stars"].sum() == 2990
    assert rows["n_stars"].max() <= 200
    assert len(set(rows["nside"])) > 1
    assert all((rows["status"] == "too few stars") == (rows["n_stars"] < 10))
    unused_counts = [int(line.split()[0]) for line in repr(dust).splitlines() if "not used" in line]
    assert rows["n_used"].sum() + sum(unused_counts) == 3005
    for index in (0, len(dust) // 2, len(dust) - 1):
        stars, grid = dust.stars(index), HEALPix(rows["nside"][index], "nested")
        assert all(grid.lonlat_to_healpix(stars.l * u.deg, stars.b * u.deg) == rows["pixel"][index])
        assert all(dust.index_of(make_coords(stars.l, stars.b)) == index)


@pytest.mark.parametrize(
    "name", ["a.csv", "a.csv.gz", "a.ecsv", "a.fits", "a.fits.gz", "a.parquet"]
)
def test_make_map_reads_the_same_stars_in_chunks(make_stub_map, monkeypatch, tmp_path, name):
    table, path = (
        make_survey_table(1500, l=(10, 10.7), b=(0, 0.6)),
        tmp_path / name.removesuffix(".gz"),
    )
    table.write(path)
    if name.endswith(".gz"):
        (tmp_path / name).write_bytes(gzip.compress(path.read_bytes()))
    monkeypatch.setattr(chunked, "CHUNK_BYTES", 40_000)
    assert len(list(chunked.read_in_chunks(name, tmp_path / name, len))) > 2
    make_stub_map(tmp_path / name, nside=64)
    expected = hmead.read_catalogue(table, "iphas")
    assert sum(map(len, make_stub_map.fitted)) > 1400
    for stars in make_stub_map.fitted:
        rows = np.asarray(stars.ids["source_row"]) - 1
        assert np.all(np.diff(rows) > 0)
        assert np.array_equal(stars.mag, expected.mag[rows])
        assert all(stars.ids["source_id"] == table["source_id"][rows])


def test_make_map_reports_the_line_number_of_an_error_in_a_later_chunk(
    make_stub_map, monkeypatch, tmp_path
):
    make_survey_table().write(path := tmp_path / "a.csv")
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:2499], "1,2,3", *lines[2499:]]))
    monkeypatch.setattr(chunked, "CHUNK_BYTES", 40_000)
    with pytest.raises(HmeadError, match="line 2500 has 3 values"):
        make_stub_map(path)
    assert not list((tmp_path / "map").iterdir())


def test_make_map_attaches_gaia_in_every_pixel(make_stub_map):
    table = make_survey_table(600)
    gaia = table["ra", "dec"][::-1]
    gaia["dec"] = gaia["dec"] + 0.05 / 3600
    gaia["parallax"], gaia["parallax_error"] = table["r"][::-1] / 10, 0.1
    make_stub_map(table, gaia=gaia, zero_point=0, nside=64)
    assert len(make_stub_map.fitted) > 3
    for stars in make_stub_map.fitted:
        assert np.allclose(stars.parallax, stars.mag[:, 0] / 10)


def test_query_follows_the_shape_and_frame_of_the_coordinates(dust, tmp_path):
    index = int(dust.sightlines["n_used"].argmax())
    row, slope = dust.sightlines[index], 2 + dust.stars(index).b.mean()
    kpc = np.array([[0.1, 1.0, 2.2], [2.9, 3.1, 4.6]])
    coords = make_coords(row["l"].value + 0 * kpc, row["b"].value + 0 * kpc, kpc)
    dust.save(tmp_path / "copy.fits")
    for loaded in (dust, *map(hmead.load_map, (dust.directory, tmp_path / "copy.fits"))):
        for transformed in (coords, coords.icrs, coords.fk4, coords.galactocentric):
            result = loaded(transformed)
            assert u.allclose(result.value, slope * kpc * u.mag)
            assert u.allclose(result.error, result.value / 10)
            assert result.reliable.tolist() == [[False, True, True], [True, False, False]]
    value, _ = dust(coords[0, 1], "A_V")
    assert value.isscalar
    assert value.value == pytest.approx(1.199 * slope)
    assert dust.scatter(coords[0, 1]).value == pytest.approx(slope / 5)

    outside = dust(make_coords(np.array([5, 200, np.nan]), np.array([0, -90, 0]), np.ones(3)))
    assert np.isnan(outside.value).all()
    assert not outside.reliable.any()
    with pytest.raises(HmeadError, match="distances"):
        dust(make_coords(0, 0))
    with pytest.raises(HmeadError, match="without its directory"):
        hmead.load_map(tmp_path / "copy.fits").stars(0)


def test_query_is_continuous_across_pixels_of_mixed_size(dust):
    assert len(set(dust.sightlines["nside"][dust.is_fitted])) > 1
    for start, stop in [((-0.9, -0.9), (0.9, 0.2)), ((0.3, -0.9), (0.3, 0.3))]:
        l, b = np.linspace(start, stop, 20_000).T
        coords = make_coords(l, b, np.ones_like(l))
        pixel_steps = abs(np.diff(dust.query_sightlines(dust.index_of(coords), u.kpc * 1).value))
        assert np.nanmax(pixel_steps) > 0.1 * u.mag
        targets = dust.deredden_targets(Table({"l": l, "b": b, "distance": 1000 + 0 * l}))
        for values in (*dust(coords), dust.scatter(coords), targets["A"], targets["A_err"]):
            assert np.array_equal(np.isnan(np.diff(values)), np.isnan(pixel_steps))
            assert np.nanmax(abs(np.diff(values))) < 0.002 * u.mag


@pytest.mark.parametrize("nside", [64, 16384])
def test_interpolation_weights_cover_every_pixel_to_its_corners(nside):
    rng = np.random.default_rng(0)
    pixels = np.unique(np.r_[rng.integers(12 * nside**2, size=2000), nside**2 - 1, nside**2 - 2])
    vectors = to_unit_vectors(*pixel_to_galactic(nside, pixels))
    index = build_neighbour_index(vectors, np.full(len(pixels), nside), pixels >= 0)
    for corner in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        l, b = pixel_to_galactic(nside, pixels, *np.float64(corner))
        _, weights = compute_weights(index, np.arange(len(pixels)), l, b)
        assert np.allclose(weights.sum(1), 1)


def test_query_error_includes_the_difference_at_a_sharp_edge():
    dust = hmead.example_map()
    step = np.where(dust.sightlines["b"].value[:, None] > 0.1, 2, 0).astype(np.float32)
    dust = replace(dust, profiles=dust.profiles | {"A": dust.profiles["A"] + step})
    b = np.linspace(-1, 1, 500)
    coords = make_coords(135.2 + 0 * b, b, 3 + 0 * b)
    value, error = dust(coords)
    pixel_value = dust.query_sightlines(dust.index_of(coords), 3 * u.kpc).value
    assert abs(value - pixel_value).max() > 0.5 * u.mag
    assert np.all(abs(value - pixel_value) < 2 * error)


@pytest.mark.parametrize("nside", [None, 64, 1024])
def test_save_healpix_matches_queries_at_any_resolution(dust, tmp_path, nside):
    dust.save_healpix(path := tmp_path / "healpix.fits", [1, 4] * u.kpc, "A_V", nside)
    header, table = fits.getheader(path, 1), fits.getdata(path, 1)
    keywords = [header[key] for key in ("PIXTYPE", "ORDERING", "COORDSYS", "INDXSCHM", "OBJECT")]
    assert keywords == ["HEALPIX", "NESTED", "G", "EXPLICIT", "PARTIAL"]
    assert header["NSIDE"] == (nside or dust.sightlines["nside"][dust.is_fitted].max())

    subpixel_count = (1024 // header["NSIDE"]) ** 2
    subpixels = table["PIXEL"][:, None] * subpixel_count + np.arange(subpixel_count)
    index = dust.find_sightline(*pixel_to_galactic(1024, subpixels))
    assert set(index.ravel()) >= set(np.flatnonzero(dust.is_fitted))
    for extension, expected in enumerate(dust.query_sightlines(index, 4 * u.kpc, "A_V"), 1):
        actual = fits.getdata(path, extension).field(2)
        assert np.allclose(actual, np.nanmean(expected.value, 1))
    reliable = fits.getdata(path, "RELIABLE")
    assert reliable.field(1).all()
    assert not reliable.field(2).any()


def test_export_command_writes_and_replaces_a_maps_files(tmp_path):
    command, output = ["export", str(EXAMPLE_FILE)], str(tmp_path / "out.fits")
    main([*command, "--at=2000", "-o", output])
    expected = hmead.example_map().query_sightlines(np.arange(100), 2 * u.kpc).value
    assert np.allclose(fits.getdata(output, 1).field(1), expected.value)
    main([*command, "--table=clouds", "--band=A_V", "-o", output])
    assert np.allclose(
        Table.read(output)["depth"], 1.199 * hmead.example_map().clouds["depth"].value, 1e-3
    )
    for option, message in [("--nside=16384", "smaller nside"), ("--table=stars", "or clouds")]:
        with pytest.raises(SystemExit, match=message):
            main([*command, option, "-o", output])


def test_get_clouds_leaves_the_laws_scale_out_of_a_colour_excess():
    dust = hmead.example_map()
    extinction, excess, gaia = map(dust.get_clouds, ("A_V", "E(B-V)", "E(BP-RP)"))
    assert u.allclose(extinction["depth"] / excess["depth"], 3.1, 0.01)
    assert np.all(0.4 * dust.clouds["depth"] < gaia["depth"])
    assert np.all(gaia["depth"] < 0.6 * dust.clouds["depth"])
    variances = [(table["depth_err"] / table["depth"]) ** 2 for table in (extinction, excess)]
    assert 0.03 < np.median(np.sqrt(variances[0] - variances[1])) < 0.06


def test_project_face_on_recovers_the_density_and_its_extent(make_stub_map):
    dust = make_stub_map(make_survey_table(), nside=128)
    first, last, *_ = projections.compute_footprint(dust)
    assert -2 < first < -1 < 1 < last < 2
    south, north = (
        projections.project_face_on(dust, b, 4 * u.kpc) for b in ((-0.8, -0.4), (0.2, 0.6))
    )
    assert np.nanmedian(south.density) == pytest.approx(1.4, abs=0.15)
    assert np.nanmedian(north.density) == pytest.approx(2.4, abs=0.15)
    x = np.linspace(*south.box[:2], south.density.shape[1])[np.isfinite(south.density).any(0)]
    assert [x.min(), x.max()] == pytest.approx([0.5, 3], abs=0.05)
    assert len(dust.plot().axes) == 4


def test_make_map_reports_a_failed_sightline_and_retries_only_it(make_stub_map, tmp_path):
    table = make_compact_table(300)
    make_stub_map.should_fail = lambda stars: table["source_id"][0] in stars.ids["source_id"]
    dust = make_stub_map(table, nside=512)
    (failed,) = dust.sightlines[dust.sightlines["status"] == "failed"]
    assert failed["message"] == "ZeroDivisionError: a fault"
    assert "Failed at l =" in dust.summary()
    assert np.isnan(dust(make_coords(failed["l"].value, failed["b"].value, 1)).value)

    with (tmp_path / "map" / "journal.jsonl").open("a") as journal:
        journal.write('\n{"sightline": 0, "status": "conv')
    make_stub_map.fitted, make_stub_map.should_fail = [], lambda stars: False
    resumed = make_stub_map(table, nside=512)
    assert len(make_stub_map.fitted) == 1
    assert "failed" not in resumed.sightlines["status"]
    make_stub_map(table, nside=512)
    assert make_stub_map.shared_counts == [resumed.is_fitted.sum() - 1, resumed.is_fitted.sum()]
    assert resumed.meta["recipe"]["seed"] == dust.meta["recipe"]["seed"]


def test_make_map_shares_every_sightline_in_tiles_with_halos(make_stub_map, monkeypatch):
    monkeypatch.setattr(tiles, "MAX_TILE_SIZE", 6)
    dust = make_stub_map(make_compact_table(1500), max_stars=80)
    assert len(make_stub_map.shared_counts) == -(-dust.is_fitted.sum() // 6) > 3
    assert 6 < min(make_stub_map.shared_counts) <= max(make_stub_map.shared_counts) <= 12
    assert np.allclose(dust.sightlines["amplitude"], np.nan_to_num(dust.profiles["A"][:, 0]))


def test_make_map_retries_a_failed_calibration(make_stub_map, monkeypatch):
    table = make_compact_table(300)
    with monkeypatch.context() as patch:
        patch.setattr(task, "calibrate_tile", lambda *_: 1 / 0)
        assert not make_stub_map(table, nside=512).is_fitted.any()
    assert "failed" not in make_stub_map(table, nside=512).sightlines["status"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 2}, r"seed 1 \(now 2\)"),
        ({"share": False}, "share True"),
        ({"nside": 128}, "nside 64"),
        ({"priors": hmead.Priors(halo=0)}, "halo"),
        ({"source": make_compact_table(seed=1)}, "other stars"),
    ],
)
def test_make_map_rejects_resuming_with_another_recipe(make_stub_map, change, message):
    first = {"source": make_compact_table(), "nside": 64, "seed": 1}
    make_stub_map(**first)
    with pytest.raises(HmeadError, match=message):
        make_stub_map(**first | change)


def test_make_map_and_load_map_reject_invalid_input(make_stub_map, tmp_path):
    table = make_compact_table(40)
    for options, message in [
        ({"nside": 100}, "power of 2"),
        ({"nside": 4096}, "smaller nside"),
        ({"max_stars": 3}, "at least 40"),
        ({"workers": "2"}, "workers must be an integer"),
        ({"zero_point": 1 * u.pc}, "zero_point must be a number in mas"),
        ({"bands": ["sdss_g", "iphas_r"]}, "no sdss_g"),
        ({"colour": 1}, "no setting"),
    ]:
        with pytest.raises(HmeadError, match=message):
            make_stub_map(table, **options)
    with pytest.raises(HmeadError, match="spread too widely"):
        make_stub_map(vstack([table, make_survey_table(300, l=(13, 14))]), nside=1)
    (tmp_path / "unrelated" / "stars").mkdir(parents=True)
    with pytest.raises(HmeadError, match="holds other files"):
        make_stub_map(table, "unrelated")
    assert [path.name for path in (tmp_path / "unrelated").iterdir()] == ["stars"]

    make_stub_map(table)
    file = tmp_path / "map" / "map.fits"
    (tmp_path / "short.fits").write_bytes(file.read_bytes()[:20_000])
    fits.setval(file, "HMEADMAP", value=99)
    for name, message in [("map", "newer"), ("short.fits", "damaged"), ("unrelated", "no map")]:
        with pytest.raises(HmeadError, match=message):
            hmead.load_map(tmp_path / name)


def test_map_resumes_after_a_kill_and_is_identical_on_a_cluster(tmp_path, capsys):
    from distributed import Client

    cloud = SkyCloud(135, 0, 1200, 1.5, 5)
    stars, truth = hmead.simulate_map(
        sightlines=4, n_stars=80, clouds=[cloud], parallax=True, seed=1
    )
    stars.save(path := tmp_path / "wide.csv")
    edges = ",".join(map(str, [0, 500, 1000, 1400, 2000, 3000, 5000, 9000]))
    command = ["map", str(path), "--seed=1", "--set=min_ess=50", f"--set=edges={edges}"]
    local_command = [*command, "--workers=1", "-o", str(tmp_path / "local")]
    journal = tmp_path / "local" / "journal.jsonl"
    script = "from hmead.cli import main; main()"
    with subprocess.Popen([sys.executable, "-c", script, *local_command, "-q"]) as run:
        while run.poll() is None and not (journal.exists() and journal.stat().st_size):
            time.sleep(0.02)
        children = psutil.Process(run.pid).children()
        with pytest.raises(SystemExit, match="Another run"):
            main(local_command)
        run.kill()
    assert "pending" in hmead.load_map(tmp_path / "local").sightlines["status"]
    main(local_command)
    assert "4 converged" in capsys.readouterr().out
    entries = [json.loads(line) for line in journal.read_text().strip().splitlines()]
    assert sorted(entry["sightline"] for entry in entries) == [0, 1, 2, 3]
    assert len((journal.parent / "calibration.jsonl").read_text().strip().splitlines()) == 1
    assert all(not child.is_running() or child.status() == "zombie" for child in children)

    options = {"host": "127.0.0.1", "protocol": "tcp", "scheduler_port": 0}
    with Client(processes=False, n_workers=2, dashboard_address=None, **options) as client:
        main([*command, "--scheduler", client.scheduler.address, "-o", str(tmp_path / "cluster")])
    dust, other = (hmead.load_map(tmp_path / name) for name in ("local", "cluster"))
    for name in PROFILE_COLUMNS:
        assert np.array_equal(dust.profiles[name], other.profiles[name])

    distance = [0.75, 2.5, 4] * u.kpc
    for index, pixel in enumerate(truth.pixels):
        value, error = dust.query_sightlines(index, distance)
        assert all(abs(value - truth.get_scene(pixel).mean_extinction(distance)) < 4 * error)
        own_value, own_error = dust.fit(index).extinction(distance)
        assert all(abs(value - own_value) < 3 * own_error)
        assert dust.sightlines["amplitude"][index] > 0
        assert np.allclose(dust.fit(index).shared_errors, dust.fit(0).shared_errors)

    opened = []
    tab = MapTab(on_open=opened.append).open(dust)
    tab.choose(*(dust.sightlines[name][2].value for name in "lb"))
    tab.open_sightline()
    assert np.array_equal(opened[0].draws, dust.fit(2).draws)


def test_example_map_recovers_the_clouds_of_its_field():
    dust = hmead.example_map()
    assert dust.meta["simulated"]
    assert np.array_equal(dust.sightlines["pixel"], EXAMPLE_FIELD.pixels)
    for cloud in EXAMPLE_FIELD.clouds:
        result = dust.clouds[dust.clouds["sightline"] == dust.find_sightline(cloud.l, cloud.b)]
        deepest = result[result["depth"].argmax()]
        assert deepest["distance"].value == pytest.approx(cloud.distance, rel=0.15)


def test_simulate_pixel_is_independent_of_the_other_pixels():
    field = replace(EXAMPLE_FIELD, sightlines=2, scene=hmead.Scene(n_stars=20))
    assert np.array_equal(field.observe().l[20:], field.simulate_pixel(field.pixels[1]).l)


@pytest.mark.parametrize("method", ["profile", "stars", "fit"])
@pytest.mark.parametrize("index", [100, 1.5, None])
def test_dust_map_rejects_an_invalid_index(method, index):
    with pytest.raises(HmeadError, match=f"index must be an integer from -100 to 99, got {index}"):
        getattr(hmead.example_map(), method)(index)


@pytest.mark.parametrize(
    "options",
    [{"sightlines": 2.5}, {"nstars": 3}, {"clouds": [(1000, 1)]}, {"seed": -1}, {"nside": 32}],
)
def test_simulate_map_names_an_invalid_argument(options):
    with pytest.raises(HmeadError, match=next(iter(options))):
        hmead.simulate_map(**options)
