"""Users' own filters and isochrones. The tables written here are simulated."""

import gzip
import pickle

import astropy.units as u
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

from hmead import HmeadError, simulate
from hmead.models import Filter, Models, load_grid
from hmead.models.isochrones import align_isochrones, clean_isochrone
from hmead.models.parsec import read_parsec_file
from hmead.models.spectra import integrate_bins

CURVE = np.array([5000.0, 5200.5, 5800.0, 6000.0]), np.array([0, 0.8, 0.9, 0])
CMD2_HEADER = "#      Z\tlog(age/yr)\tM_ini\tlogL/Lo\tlogTe\tlogG\t{}\tstage"
CMD3_HEADER = "# Zini MH logAge Mini logL logTe logg label {}"


def make_isochrone(log_age, points=60):
    """A main sequence, then a giant branch that takes the last 3% in mass."""
    turnoff = -0.4 * (log_age - 10)
    dwarf, giant = np.linspace(-0.5, turnoff, points), np.linspace(0, 1, points // 2)[1:]
    log_mass = np.r_[dwarf, turnoff + 0.013 * giant]
    log_teff = np.r_[3.76 + 0.4 * dwarf, 3.76 + 0.4 * turnoff - (0.15 + 0.4 * turnoff) * giant]
    log_l = np.r_[4 * dwarf, 4 * turnoff + giant]
    return np.column_stack(
        [log_mass, log_teff, log_l, 4.44 + log_mass + 4 * (log_teff - 3.76) - log_l]
    )


def make_cmd_table(
    system="2MASS JHKs", bands=("J", "H"), is_cmd2=False, ages=(9.4, 9.6, 9.8), z=0.0147, points=60
):
    """A CMD table whose nth magnitude is n − 2.5 log L."""
    names = " ".join(band if is_cmd2 else f"{band}mag" for band in bands)
    lines = [f"# Photometric system: {system}"]
    for age in ages:
        lines.append((CMD2_HEADER if is_cmd2 else CMD3_HEADER).format(names))
        for log_mass, log_teff, log_l, logg in make_isochrone(age, points):
            star = [age, 10**log_mass, log_l, log_teff, logg]
            magnitudes = [n - 2.5 * log_l for n in range(len(bands))]
            row = [z, *star, *magnitudes, 1] if is_cmd2 else [z, 0, *star, 1, *magnitudes]
            lines.append(("\t" if is_cmd2 else "") + " ".join(f"{value:.7f}" for value in row))
    return "\n".join(lines) + "\n#isochrone terminated\n"


@pytest.fixture
def write_file(tmp_path):
    def write_text(text, name="table.dat"):
        content = text.encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return tmp_path / name

    return write_text


def test_filter_reproduces_a_builtin_band():
    offset = np.linspace(-90, 90, 500)
    curve = 6568 + offset, ndtr((47.5 + offset) / 10) * ndtr((47.5 - offset) / 10)
    grid = Models(Filter("mine", curve, "vega")).grid(("mine", "iphas_ha"))
    for values in (grid.magnitude, grid.slope, grid.r_slope):
        np.testing.assert_allclose(values[:, 0], values[:, 1], atol=1e-3)


def test_filter_ab_vega_offsets_in_v_and_k():
    def compute_ab_minus_vega(curve):
        filters = [Filter(system, curve, system) for system in ("AB", "Vega")]
        return -np.diff(Models(filters).grid(("AB", "Vega")).magnitude).mean()

    assert compute_ab_minus_vega(CURVE) == pytest.approx(0.02, abs=0.03)
    assert compute_ab_minus_vega(([20000, 23200], [1, 1])) == pytest.approx(1.85, abs=0.03)


def test_filter_replaces_the_builtin_band_of_its_name():
    assert Models(Filter("iphas_r", CURVE)).wavelength("iphas_r") < 5600


@pytest.mark.parametrize(
    "text",
    [
        "5000 0\n5200.5 0.8\n5800 0.9\n6000 0\n",
        "\ufeffwavelength,T\r\n5000,0\r\n5200.5,80\r\n5800,90\r\n6000,0\r\n,\r\n",
        "# mine\n6000\t0\t1\n5800\t0.9\t1 # peak\n\n5200.5\t0.8\t1\n5000\t0\t1",
        '"λ";"T"\n5000;0\n5200,5;0,8\n5800;0,9\n6000;0',
        *(
            f"{header}\n5000 0\n5200.5 0.8\n5800 0.9\n6000 0"
            for header in ("4", "4 rows of F555W", "2MASS J", "Filter 2", "col1 col2", "---- ----")
        ),
        *(
            f"{header}\n5000 0\n5200.5 0.8\n5800 0.9\n6000 0"
            for header in ("5500 Angstrom V filter", "5001", "2019-05-01 v2")
        ),
    ],
)
def test_filter_reads_text_format_variants(write_file, text):
    np.testing.assert_allclose(Filter("x", write_file(text)).response, Filter("x", CURVE).response)


def test_filter_converts_units_and_detector_types():
    wavelength, transmission = CURVE
    for other in (
        Filter("x", (wavelength / 10, transmission), unit="nm"),
        Filter("x", (wavelength / 1e4 * u.um, transmission)),
        Filter("x", (wavelength, transmission * wavelength), detector="energy"),
    ):
        np.testing.assert_allclose(other.response, Filter("x", CURVE).response, atol=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no columns"),
        ("500 0\n550 1\n600 0", "unit="),
        ("wavelength_nm T\n3000 1\n3800 1", "nanometres"),
        ("5000 0\n5500 oops\n6000 0", "Line 2"),
        ("5000 0.x\n5500 1\n6000 0", "Line 1"),
        ("wavelength T\n5000 oops\n\n5500 1\n6000 0", "Line 2"),
        ("5000,\n5500,1\n6000,0", "Line 1"),
        ("5o00 0\n5500 1\n6000 0", "Line 1"),
        ("5000 0\n6000 0", "nothing"),
        ("5000 1", "nothing"),
        ("5000 1\n6000 nan", "finite"),
        ("5000 1\n6000 -1", "negative"),
    ],
)
def test_filter_rejects_malformed_curves(write_file, text, message):
    with pytest.raises(HmeadError, match=message):
        Filter("x", write_file(text))


def test_filter_and_models_reject_invalid_arguments(tmp_path):
    for message, action in {
        "name": lambda: Filter("<b>", CURVE),
        "system": lambda: Filter("x", CURVE, "ST"),
        "Cannot read": lambda: Filter("x", tmp_path / "absent"),
        "equal length": lambda: Filter("x", ([1, 2], [1])),
        "twice": lambda: Models([Filter("x", CURVE)] * 2),
        "Filter": lambda: Models(["curve.txt"]),
        "no isochrone tables": lambda: Models(isochrones=tmp_path),
    }.items():
        with pytest.raises(HmeadError, match=message):
            action()


@given(st.lists(st.tuples(st.floats(0.5, 3000), st.floats(0, 1)), min_size=2, max_size=15))
def test_integrate_bins_conserves_area(points):
    steps, values = np.array(points).T
    wavelength = 3000 + np.cumsum(steps)
    assert integrate_bins(wavelength, values).sum() == pytest.approx(
        np.trapezoid(values, wavelength)
    )


def test_models_equality_and_version_depend_on_content(write_file):
    models = Models([Filter("x", CURVE)], write_file(make_cmd_table()))
    copy = pickle.loads(pickle.dumps(models))
    assert (copy, hash(copy)) == (models, hash(models))
    assert (
        Models(models.filters, write_file(make_cmd_table(), "moved.dat")).version == models.version
    )
    others = [Models(), Models(models.filters), Models(Filter("x", CURVE, "Vega"))]
    others.append(Models(models.filters, write_file(make_cmd_table(z=0.01))))
    assert len({each.version for each in [models, *others]}) == 5
    assert Models().grid(("iphas_r",)) is load_grid(("iphas_r",))
    with pytest.raises(HmeadError, match="changed"):
        models.grid(("x",))


def test_align_isochrones_interpolates_an_intermediate_age():
    young, older = align_isochrones(make_isochrone(9.4), make_isochrone(9.6))
    middle, truth = (young + older) / 2, make_isochrone(9.5)
    assert (np.diff(middle[:, 0]) >= 0).all()
    np.testing.assert_allclose(middle[[0, -1]], truth[[0, -1]], atol=1e-6)
    giants = middle[middle[:, 2] > 1]
    np.testing.assert_allclose(
        giants[:, 1], np.interp(giants[:, 2], *truth[:, [2, 1]].T), atol=0.005
    )
    np.testing.assert_allclose(
        giants[:, 0], np.interp(giants[:, 2], *truth[:, [2, 0]].T), atol=0.002
    )


def test_clean_isochrone_gives_the_helium_flash_no_mass():
    rows = clean_isochrone(np.array([[0.1, 3.5, 3.3, 0], [0.2, 3.7, 1.7, 2.4]]))
    assert rows[:, [0, 2]].tolist() == [[0.1, 3.3], [0.1, 1.7], [0.2, 1.7]]


@pytest.mark.parametrize(("is_cmd2", "name"), [(True, "a.dat"), (False, "a.dat.gz")])
def test_models_reproduce_custom_isochrones(write_file, is_cmd2, name):
    grid = Models(isochrones=write_file(make_cmd_table(is_cmd2=is_cmd2), name)).grid(
        ("2mass_H", "2mass_J")
    )
    single = grid.cell[:, 3] == 0
    log_l = 4.44 + np.log10(grid.mass) + 4 * (grid.log_teff - 3.76) - grid.logg
    np.testing.assert_allclose(
        grid.magnitude[single], [1, 0] - 2.5 * log_l[single, None], atol=0.03
    )
    ages = np.linspace(10**0.4, 10**0.8, 1000)
    max_mass = (ages / 10) ** -0.4 * 10**0.013
    expected = np.trapezoid(10 ** (0.5 * 1.7) - max_mass**-1.7, ages) / 1.7
    assert grid.number[single].sum() == pytest.approx(expected, rel=0.002)


def test_models_merge_systems_metallicities_and_filters(write_file, tmp_path):
    for z in (0.0147, 0.006):
        write_file(make_cmd_table(z=z), f"infrared{z}.dat")
        write_file(
            make_cmd_table("VISTA ZYJHK", ("Z", "Y", "J"), True, z=z, points=90), f"vista{z}.dat"
        )
    grid = Models(Filter("x", CURVE), tmp_path).grid(("vista_J", "x", "2mass_J", "vista_Z"))
    single = grid.magnitude[grid.cell[:, 3] == 0]
    np.testing.assert_allclose(single[:, [0, 3]] - single[:, [2]] - [2, 0], 0, atol=0.02)
    assert np.unique(grid.feh) == pytest.approx([-0.4, -0.325, -0.2, -0.075, 0])
    sun = np.argmin(abs(grid.log_teff - 3.76) + abs(grid.logg - 4.44) + abs(grid.feh))
    assert grid.magnitude[sun, 1] == pytest.approx(4.8, abs=0.15)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ra,dec\n1,2", "not a PARSEC"),
        (make_cmd_table()[:-40], "truncated"),
        (make_cmd_table().partition("\n")[2], "Photometric system"),
        (
            "# Attention: photometry includes extinction of Av=0.5, with\n" + make_cmd_table(),
            "Av = 0",
        ),
        (make_cmd_table("UKIDSS ZYJHK"), "no 2mass_J"),
        (make_cmd_table(ages=[9.5]), "range of ages"),
        (make_cmd_table(ages=[9, 10]), "gap"),
        (make_cmd_table() + make_cmd_table(ages=[9.4, 9.6], z=0.004), "different ages"),
        (make_cmd_table(z=0.5), "impossible"),
    ],
    ids=lambda value: value[:20],
)
def test_models_reject_malformed_isochrones(write_file, text, message):
    with pytest.raises(HmeadError, match=message):
        Models(isochrones=write_file(text)).grid(("2mass_J",))


def test_simulate_requires_gaia_g_only_for_parallaxes(write_file):
    models = Models(isochrones=write_file(make_cmd_table(bands=("J", "H", "Ks"))))
    scene = {"surveys": "2mass", "n_stars": 50, "models": models}
    assert np.isfinite(simulate(**scene, seed=1).catalogue.mag).sum(1).min() >= 2
    with pytest.raises(HmeadError, match="no gaia_G"):
        simulate(**scene, parallax=True)


def test_models_reproduce_real_parsec_tables(shared):
    paths = [shared / f"reference/parsec/{system}/mh+0.0.dat.gz" for system in ("iphas", "2mass")]
    grid = Models(isochrones=paths).grid(("iphas_r", "2mass_Ks"))
    dwarfs = (grid.cell[:, 3] == 0) & (grid.number[:, 8] > 0) & (abs(grid.mass - 0.5) < 0.3)
    colour = 0
    for sign, path, band in zip((1, -1), paths, grid.bands, strict=True):
        table = next(table for table in read_parsec_file(path) if table.log_age == 9.6)
        low = table.stars[:, 0] < 0
        colour += sign * np.interp(grid.log_teff, table.stars[low, 1], table.magnitudes[band][low])
    error = grid.magnitude[:, 0] - grid.magnitude[:, 1] - colour
    assert np.median(abs(error[dwarfs])) < 0.02
