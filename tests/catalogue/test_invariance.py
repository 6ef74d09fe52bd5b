"""A catalogue gives the same stars however it is named, framed, joined and saved."""

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import Table, hstack

from hmead import HmeadError, read_catalogue

ROW_COUNT = 25
BANDS = {"ps1": "gri", "2mass": "JHK", "ukidss": "JHK"}
TYPICAL_ERRORS = {"ps1": 0.01, "2mass": 0.05, "ukidss": 0.004}
PLAIN_STYLES = [("{x}mag", "e_{x}mag"), ("{x}", "{x}_err"), ("mag_{x}", "magerr_{x}")]
TAGGED_STYLES = [
    ("{s}_{x}", "{s}_{x}_err"),
    ("{x}mag_{s}", "e_{x}mag_{s}"),
    ("{s}.{x}", "{s}.{x}Err"),
]
ARCHIVE_STYLES = {
    "ps1": ("{x}MeanPSFMag", "{x}MeanPSFMagErr"),
    "2mass": ("{x}_m", "{x}_msigcom"),
    "ukidss": ("{x}AperMag3", "{x}AperMag3Err"),
}
PARALLAX_NAMES = [("parallax", "parallax_error"), ("Plx", "e_Plx"), ("plx_2", "plx_err_2")]


def choose(rng, options):
    return options[rng.integers(len(options))]


def make_position_columns(rng, positions):
    """Return the columns, and the cause to name if they are ambiguous and refused."""
    icrs = positions.icrs
    kind = choose(rng, ["degrees", "galactic", "fk4", "object", "units", "text", "bare radians"])
    if kind == "galactic":
        names = choose(rng, [("l", "b"), ("GLON", "GLAT")])
        return Table([positions.l.deg, positions.b.deg], names=names), None
    if kind == "fk4":
        return Table({"RAB1950": positions.fk4.ra.deg, "DEB1950": positions.fk4.dec.deg}), None
    if kind == "object":
        return Table({"position": positions.transform_to(choose(rng, ["fk4", "fk5"]))}), None
    if kind == "units":
        unit = choose(rng, [u.rad, u.arcsec])
        return Table(
            {"ra": icrs.ra.to_value(unit) * unit, "dec": icrs.dec.to_value(unit) * unit}
        ), None
    if kind == "text":
        ra = icrs.ra.to_string(u.hourangle, sep=":", precision=5)
        return Table({"RAJ2000": ra, "DEJ2000": icrs.dec.to_string(sep=":", precision=4)}), None
    if kind == "bare radians":
        return Table({"ra": icrs.ra.rad, "dec": icrs.dec.rad}), "radians"
    return Table({"RA_ICRS": icrs.ra.deg, "DE_ICRS": icrs.dec.deg}), None


def make_parallax_columns(rng, parallax, error):
    names = choose(rng, PARALLAX_NAMES)
    unit = choose(rng, [u.mas, u.uas, u.arcsec])
    columns = [(values * u.mas).to(unit) for values in (parallax, error)]
    if rng.random() < 0.75:
        return Table(columns, names=names), None
    return Table([column.value for column in columns], names=names), "to be in mas"


def make_photometry_columns(rng, survey, mag, err, style):
    table = Table()
    error_unit = choose(rng, [u.mag, u.mmag])
    for index, letter in enumerate(BANDS[survey]):
        name, error_name = (pattern.format(x=letter, s=survey) for pattern in style)
        table[name], table[error_name] = mag[index], (err[index] * u.mag).to(error_unit)
    return table


@pytest.mark.filterwarnings("ignore::astropy.io.votable.exceptions.W03")
@pytest.mark.parametrize("seed", range(60))
def test_read_catalogue_is_invariant_to_presentation(seed, tmp_path):
    rng = np.random.default_rng(seed)
    l, b = rng.uniform([[0], [-60]], [[360], [60]]) + rng.uniform(-0.05, 0.05, (2, ROW_COUNT))
    positions = SkyCoord(l % 360, b, unit="deg", frame="galactic")
    ids = rng.integers(2**61, 2**62, ROW_COUNT)
    parallax, parallax_err = rng.uniform([[0.1], [0.05]], [[2], [0.3]], (2, ROW_COUNT))
    mag = {survey: rng.uniform(14, 15, (3, ROW_COUNT)) for survey in BANDS}
    err = {s: TYPICAL_ERRORS[s] * rng.uniform(0.8, 1.2, (3, ROW_COUNT)) for s in BANDS}

    # Rename, reframe and convert units
    position_columns, position_cause = make_position_columns(rng, positions)
    parallax_columns, parallax_cause = make_parallax_columns(rng, parallax, parallax_err)
    plain_style = choose(rng, PLAIN_STYLES)
    photometry = {
        survey: make_photometry_columns(
            rng,
            survey,
            mag[survey],
            err[survey],
            choose(rng, [plain_style, plain_style, choose(rng, TAGGED_STYLES), archive_style]),
        )
        for survey, archive_style in ARCHIVE_STYLES.items()
    }
    # Join, with TOPCAT's or pandas' suffixes on the names that collide
    pair = [photometry[survey] for survey in rng.permutation(["2mass", "ukidss"])]
    infrared = hstack(pair, table_names=choose(rng, [["1", "2"], ["x", "y"]]))
    parts = [
        Table({"source_id": ids}),
        position_columns,
        parallax_columns,
        photometry["ps1"],
        infrared,
    ]
    table = hstack([parts[index] for index in rng.permutation(len(parts))])
    # Save
    source, suffixes = table, ["", ".ecsv", ".fits"]
    if "position" not in table.colnames:
        suffixes.append(".vot")
        case = choose(rng, [str, str.upper, str.lower])
        table.rename_columns(table.colnames, list(map(case, table.colnames)))
    if suffix := choose(rng, suffixes):
        source = tmp_path / f"stars{suffix}"
        table.write(source, **({"format": "votable"} if suffix == ".vot" else {}))

    surveys = [str(survey) for survey in rng.permutation(list(BANDS))]
    try:
        stars = read_catalogue(source, surveys)
    except HmeadError as error:
        if any(cause and cause in str(error) for cause in (position_cause, parallax_cause)):
            return
        raise
    stars.save(saved := tmp_path / f"saved{choose(rng, ['.fits', '.csv', '.ecsv', '.vot'])}")
    for each in (stars, read_catalogue(saved)):
        assert each.usable.all()
        assert each.ids.columns[0].tolist() == ids.tolist()
        separation = SkyCoord(each.l, each.b, unit="deg", frame="galactic").separation(positions)
        assert separation.arcsec.max() < 0.01
        np.testing.assert_allclose([each.parallax, each.parallax_err], [parallax, parallax_err])
        for survey in BANDS:
            np.testing.assert_allclose(each.select(survey).mag.T, mag[survey])
            np.testing.assert_allclose(each.select(survey).err.T, err[survey])
