import io

import numpy as np
import pandas
import pytest
from astropy import units as u
from astropy.coordinates import FK4, FK5, SkyCoord
from astropy.io import fits
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

from hmead import HmeadError
from hmead.tables import read_table
from hmead.tables.positions import find_positions
from hmead.utils.coordinates import to_galactic, to_icrs


@given(st.floats(0, 360), st.floats(-89, 89))
def test_to_galactic_matches_astropy(ra, dec):
    point = SkyCoord(ra, dec, unit="deg")
    l, b = to_galactic(ra, dec)
    assert SkyCoord(l, b, unit="deg", frame="galactic").separation(point) < 1e-3 * u.mas
    assert SkyCoord(*to_icrs(l, b), unit="deg").separation(point) < 1e-3 * u.mas


L, B = to_galactic(82.5, -0.5)


@pytest.mark.parametrize(
    "text",
    [
        "RAJ2000,DEJ2000\n82.5,-0.5",
        "ra,dec\n05:30:00,-00:30:00",
        "RA;Dec\n05 30 00,0;−00 30 00,0",
        "ra,dec\n05h30m00s,-00d30m00s",
        "ra (hourangle),x,ra_deg,dec_deg\n1,2,82.5,-0.5",
        "RA (hours),Dec (deg)\n5.5,-0.5",
        f"GLON,GLAT\n{L},{B}",
        f"ra_rad,dec_rad\n{np.radians(82.5)},{np.radians(-0.5)}",
        f"RA,DEC,L,B\n{np.radians(82.5)},{np.radians(-0.5)},{L},{B}",
    ],
)
def test_find_positions_reads_each_notation(text):
    np.testing.assert_allclose(find_positions(read_table(text.encode())), [[82.5], [-0.5]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\n1,2", "No positions"),
        ("RAh,RAm,DE-,DEd,DEm\n5,30,-,0,30", "signs of DEd"),
        ("ra,dec\n10,120", "not on the sky"),
        ("ra,dec\n05:30:00,10:00:00\n05:61:00,10:00:00", "row 2"),
        ("ra,dec,jAperMag3\n4.86,-0.15,15.0", "radians or degrees"),
    ],
)
def test_find_positions_rejects_invalid_positions(text, cause):
    with pytest.raises(HmeadError, match=cause):
        find_positions(read_table(text.encode()))


@pytest.mark.parametrize(("sign", "factor"), [("+", 1), (" ", 1), ("-", -1)])
def test_find_positions_combines_sexagesimal_columns(sign, factor):
    table = Table({"coord": SkyCoord([82.5, 301.2], [0.5, 44.9], unit="deg"), "r": [15.1, 16.2]})
    table.write(stream := io.StringIO(), format="ascii.mrt")
    ra, dec = find_positions(read_table(stream.getvalue().replace(" +", f" {sign}").encode()))
    np.testing.assert_allclose([ra, factor * dec], [[82.5, 301.2], [0.5, 44.9]])


def make_field(l=135.0, b=2.0, radius=0.05, count=100):
    rng = np.random.default_rng(0)
    centre = SkyCoord(l, b, unit="deg", frame="galactic")
    angles, offsets = rng.uniform(0, 360, count), radius * np.sqrt(rng.random(count))
    return centre.directional_offset_by(angles * u.deg, offsets * u.deg).icrs


FIELD = make_field()
RA, DEC = FIELD.ra.deg, FIELD.dec.deg
GALACTIC = {"l": FIELD.galactic.l.deg, "b": FIELD.galactic.b.deg}
B1950 = {"ra": FIELD.fk4.ra.deg, "dec": FIELD.fk4.dec.deg}


def assert_field_positions(source):
    np.testing.assert_allclose(find_positions(read_table(source)), [RA, DEC], rtol=0, atol=1e-6)


@pytest.mark.parametrize("in_primary", [False, True])
@pytest.mark.parametrize(
    ("cards", "frame"),
    [
        ({"RADESYS": "FK4", "EQUINOX": 1950.0}, FK4()),
        ({"EQUINOX": 1900}, FK4(equinox="B1900")),
        ({"RADESYS": "FK5", "EQUINOX": 1975.0}, FK5(equinox="J1975")),
        ({"RADECSYS": "FK5"}, FK5()),
        ({"EQUINOX": 2000.0}, "icrs"),
    ],
)
def test_find_positions_uses_fits_frame(cards, frame, in_primary):
    coordinates = FIELD.transform_to(frame)
    table = Table({"ra": coordinates.ra.deg, "dec": coordinates.dec.deg})
    hdus = fits.HDUList([fits.PrimaryHDU(), fits.table_to_hdu(table)])
    hdus[0 if in_primary else 1].header.update(cards)
    hdus.writeto(stream := io.BytesIO())
    assert_field_positions(stream.getvalue())


@pytest.mark.parametrize("reference", ["", 'ref="old"'])
def test_find_positions_uses_votable_coosys(reference):
    rows = "".join(
        f"<TR><TD>{ra}</TD><TD>{dec}</TD></TR>" for ra, dec in zip(*B1950.values(), strict=True)
    )
    text = f"""<VOTABLE><RESOURCE><COOSYS ID="old" system="eq_FK4" equinox="B1950"/><TABLE>
    <FIELD name="ra" datatype="double" {reference}/>
    <FIELD name="dec" datatype="double" {reference}/>
    <DATA><TABLEDATA>{rows}</TABLEDATA></DATA></TABLE></RESOURCE></VOTABLE>"""
    assert_field_positions(text.encode())


@pytest.mark.parametrize(
    "source",
    [
        {"RAB1950": B1950["ra"], "DEB1950": B1950["dec"]},
        Table({"RAJ2000": RA, "DEJ2000": DEC}, meta={"EQUINOX": 1950}),
        {"position": FIELD.fk4},
        {"gaia_source.ra": RA, "gaia_source.dec": DEC},
        {"ra_x": RA, "dec_x": DEC, "ra_y": RA + 1, "dec_y": DEC},
        {"ra": RA / 15, "dec": DEC} | GALACTIC,
        {"ra": RA, "dec": DEC, "l": GALACTIC["l"].round(1), "b": GALACTIC["b"].round(1)},
        {"ra": RA, "dec": DEC, "l": np.full(100, 135.01), "b": np.full(100, 2.01)},
        {"ra": RA, "dec": DEC, "L": RA / 4, "B": RA / 3, "V": RA / 3},
        pandas.DataFrame({"RA [h]": RA / 15, "Dec [deg]": DEC}).to_csv().encode(),
        pandas.DataFrame({"RA [h]": RA / 15, "Dec [deg]": DEC}),
        pandas.DataFrame({"RA (rad)": np.radians(RA), "Dec (rad)": np.radians(DEC)}),
    ],
    ids=lambda _: "",
)
def test_find_positions_resolves_unit_and_frame(source):
    assert_field_positions(source)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"ra": RA + 1, "dec": DEC} | GALACTIC, "contradict l and b"),
        (B1950 | GALACTIC, "equinox is B1950"),
        ({"ra": np.radians(RA), "dec": np.radians(DEC)}, "seem to be in radians"),
        ({"ra": RA / 15, "dec": DEC}, "seems to be in hours"),
        (Table({"ra": RA, "dec": DEC}, meta={"RADESYS": "GAPPT"}), "frame 'GAPPT'"),
    ],
)
def test_find_positions_names_cause_of_contradiction(source, cause):
    with pytest.raises(HmeadError, match=cause):
        find_positions(read_table(source))


@pytest.mark.parametrize(("ra", "dec"), [(3, 0.5), (0.01, 0), (12, 60), (20, -85)])
def test_find_positions_accepts_degrees_at_small_right_ascension(ra, dec):
    field = make_field(*to_galactic(ra, dec))
    positions = find_positions(Table({"ra": field.ra.deg, "dec": field.dec.deg}))
    np.testing.assert_array_equal(positions, [field.ra.deg, field.dec.deg])
