from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import QTable, Table
from astropy.utils.masked import Masked
from click.testing import CliRunner

from hmead import HmeadError, read_catalogue
from hmead.catalogue import Status, guess_columns
from hmead.cli.inspect import command as inspect
from hmead.tables import read_table

MEASURED, MISSING, TOO_FAINT, SATURATED, REJECTED = Status
SAMPLE = Path(__file__).parents[2] / "sample_data" / "ey_uma.ecsv"


def make_csv(names, *rows):
    """Return the bytes of a CSV file, with positions added."""
    lines = [f"{10 + number / 1000},20,{row}" for number, row in enumerate(rows)]
    return "\n".join([f"ra,dec,{names}", *lines]).encode()


def make_table(names):
    return Table({name: [15.0] for name in ["ra", "dec", *names.split()]})


def assert_catalogues_equal(one, other):
    assert one.bands == other.bands
    for field in ("l", "b", "mag", "err", "status", "parallax", "parallax_err", "reason"):
        np.testing.assert_array_equal(getattr(one, field), getattr(other, field), field)


@pytest.mark.parametrize(
    ("names", "surveys", "expected"),
    [
        ("r rErr i iErr ha haErr", None, "iphas_r=r iphas_ha_err=haErr"),
        ("r e_r i e_i Hamag e_Hamag", "iphas", "iphas_ha=Hamag iphas_r_err=e_r"),
        ("rmag gmag imag r i ha", "iphas,ps1", "iphas_r=r ps1_r=rmag"),
        ("u g psfMag_u psfMagErr_u psfMag_g err_g", None, "sdss_u_err=psfMagErr_u sdss_g_err="),
        ("gpmag rpmag ipmag rmag RPmag BPmag", None, "sdss_r=rpmag gaia_RP=RPmag"),
        ("Gmag e_Gmag gmag e_gmag rmag BPmag", "ps1,gaia", "ps1_g_err=e_gmag gaia_G_err=e_Gmag"),
        ("Gmag BPmag rmag imag", "ps1", "ps1_g= ps1_r=rmag"),
        ("gmag rmag gKmag", None, "ps1_g=gmag 2mass_Ks="),
        ("gMeanPSFMag gMeanPSFMagErr rMeanPSFMag", None, "ps1_g_err=gMeanPSFMagErr"),
        ("g bp rp bp_rp g_rp", None, "gaia_G=g gaia_RP=rp"),
        ("Jmag Hmag Kmag Qflg", None, "2mass_Ks=Kmag"),
        (
            "j_m j_cmsig j_msigcom h_m Jmag Hmag",
            "2mass,ukidss",
            "2mass_J_err=j_msigcom ukidss_J=Jmag",
        ),
        ("hAperMag3 h2AperMag3 k_1AperMag3", None, "ukidss_H=hAperMag3 ukidss_K=k_1AperMag3"),
        ("Jmag Kmag1 e_Kmag1 Kmag2 e_Kmag2", "ukidss", "ukidss_K=Kmag1,Kmag2"),
        ("Jmag3 e_Jmag3 Ksmag3", None, "vista_J_err=e_Jmag3 vista_Ks=Ksmag3"),
        ("u g r i z y j h k", "sdss,ukidss", "sdss_z=z ukidss_Y=y ukidss_Z="),
        ("Jmag_2mass e_Jmag_2mass J_vvv H_vvv", None, "2mass_J_err=e_Jmag_2mass vista_J=J_vvv"),
        ("_r r1 z gmag rmag imag", "ps1", "ps1_r=rmag ps1_z="),
        ("g r dered_g dered_r", "sdss", "sdss_g=g"),
        ("gpmag rpmag gPmag rPmag", "sdss", "sdss_g=gpmag sdss_r=rpmag gaia_RP="),
        ("Zpmag Zap3 Jpmag Jap3", None, "vista_Z=Zap3 sdss_z="),
        ("Jmag Kmag Kmag1 Kmag2", "ukidss", "ukidss_K=Kmag"),
        ("Gmag BPmag RPmag Rmag", None, "gaia_G=Gmag johnson_R="),
        ("Gmag Rmag Imag", "gaia,johnson", "gaia_G=Gmag johnson_R=Rmag"),
        ("Gmag Rmag Imag", "sdss", "sdss_g=Gmag sdss_r=Rmag"),
        ("G G_BP G_RP", None, "gaia_BP=G_BP gaia_RP=G_RP"),
        ("PS_g PS_g_Err PS_y psfMag_g", None, "ps1_g_err=PS_g_Err ps1_y=PS_y sdss_g=psfMag_g"),
        ("t.j_m t.h_m t.j_msigcom", None, "2mass_J=t.j_m 2mass_J_err=t.j_msigcom"),
        ("gaia_dr2_source.phot_g_mean_mag", None, "gaiadr2_G=gaia_dr2_source.phot_g_mean_mag"),
        ("Gmag BPmag DR2Name", "gaia", "gaiadr2_G=Gmag gaia_G="),
        ("gmag rmag_1 imag_1 ymag rmag_2 imag_2 Hamag", "ps1,iphas", "ps1_r=rmag_1 iphas_r=rmag_2"),
        ("umag gmag_x rmag_x gmag_y rmag_y ymag", "ps1,sdss", "sdss_g=gmag_x ps1_g=gmag_y"),
        ("l b U B V R I", None, "johnson_B=B johnson_I=I"),
        ("Bmag Vmag gmag rmag", "johnson,sdss", "johnson_V=Vmag sdss_r=rmag johnson_R="),
        ("r i ha haErr Bmag Vmag U V W", None, "iphas_r=r johnson_V="),
        ("w1mpro w1sigmpro w2mpro", None, "wise_W1_err=w1sigmpro wise_W2=w2mpro"),
        ("wavg_mag_psf_g wavg_magerr_psf_g", None, "decam_g_err=wavg_magerr_psf_g"),
        ("gmag rmag Ymag", "decam", "decam_g=gmag decam_r=rmag"),
    ],
)
def test_guess_columns_recognises_names(names, surveys, expected):
    guess = guess_columns(make_table(names), surveys)
    assert guess.problem == ""
    for key, columns in (pair.split("=") for pair in expected.split()):
        assert ",".join(guess.mapping.get(key, ())) == columns


@pytest.mark.parametrize(
    ("names", "surveys", "cause"),
    [
        ("r i", None, "iphas or sdss or ps1"),
        ("Jmag Hmag Kmag", None, "2mass or ukidss or vista"),
        ("r rErr i iErr ha haErr J H K", None, "J, H, K could be"),
        ("Jmag Hmag Kmag", "2mass,ukidss", "by hand"),
        ("u g r i z ha", "sdss,iphas", "by hand"),
        ("j_m h_m k_m", "ukidss", "look like 2mass"),
        ("dered_g dered_r", "sdss", "dereddened"),
        ("g0 r0 i0", None, "dereddened"),
        ("x y", None, "No magnitudes"),
        ("r i", "hubble", "Unknown survey"),
    ],
)
def test_read_catalogue_rejects_ambiguous_names(names, surveys, cause):
    with pytest.raises(HmeadError, match=cause):
        read_catalogue(make_table(names), surveys)


def test_guess_columns_reports_ambiguity_as_data():
    table = make_table("Jmag e_Jmag Hmag e_Hmag")
    guess = guess_columns(table)
    assert guess.ambiguous["Jmag"] == ("2mass_J", "ukidss_J", "vista_J")
    assert (guess.bands, guess.suggested) == ((), ("2mass",))
    confirmed = guess_columns(table, guess.suggested).mapping
    assert read_catalogue(table, columns=confirmed).bands == ("2mass_J", "2mass_H")


def test_read_catalogue_accepts_manual_mapping():
    data = b"x,y,mag1,e1,i,V,e_V,p,dp,tag\n10,20,15,0.1,14,16,0.2,1.5,0.1,a"
    columns = {"l": "x", "b": "y", "iphas_r": "mag1", "iphas_r_err": "e1", "id": "tag"}
    columns |= {"parallax": "p", "parallax_error": "dp"}
    stars = read_catalogue(data, columns=columns, extra_bands=["V"])
    assert stars.bands == ("iphas_r", "iphas_i", "V")
    np.testing.assert_array_equal(stars.err, [[0.1, np.nan, 0.2]])
    assert (stars.l[0], stars.parallax[0], stars.ids["tag"][0]) == (10, 1.5, "a")
    assert "error model is used: iphas_i" in stars.report()
    for invalid, cause in [({"iphas_r": "nope"}, "no column"), ({"paralax": "p"}, "Did you mean")]:
        with pytest.raises(HmeadError, match=cause):
            read_catalogue(data, columns=invalid)


@pytest.mark.parametrize(
    ("survey", "names", "rows"),
    [
        (
            "sdss",
            "r,err_r",
            {
                "18,0.01": MEASURED,
                "18,": MEASURED,
                "13.5,0.01": SATURATED,
                "24,1.2": TOO_FAINT,
                "25.5,0.25": TOO_FAINT,
                "17,4": REJECTED,
                "-9999,-9999": MISSING,
                "99.99,9.99": MISSING,
                "0,1e10": MISSING,
                ">22,": TOO_FAINT,
            },
        ),
        (
            "2mass",
            "h_m,h_msigcom,ph_qual,rd_flg,cc_flg",
            {
                "14,0.05,UAA,22,0": MEASURED,
                "15.5,,AUA,202,0": TOO_FAINT,
                "13,,AUA,262,0": REJECTED,
                "14,0.05,AAA,222,0d0": REJECTED,
                "4.5,0.2,ADA,232,0": SATURATED,
            },
        ),
        (
            "ukidss",
            "jAperMag3,jppErrBits",
            {
                "15,16": MEASURED,
                "15,256": REJECTED,
                "13,65536": SATURATED,
                "-9.999995e+08,0": MISSING,
            },
        ),
        (
            "iphas",
            "r,saturated,errBits",
            {"15,0,2": MEASURED, "13.5,1,0": SATURATED, "15,0,64": REJECTED},
        ),
        ("iphas", "r,mergedClass", {"15,-1": MEASURED, "15,-9": SATURATED}),
        ("vista", "jAperMag3,jClass,mergedClass", {"15,-1,-9": MEASURED, "15,-9,-9": SATURATED}),
        ("sdss", "r,flags", {f"18,{2**60}": MEASURED, f"18,{2**60 + 2**18}": SATURATED}),
        ("sdss", "r,flags", {"18,0000a00010000000": MEASURED, "18,0000a00010040000": SATURATED}),
        (
            "wise",
            "w2mpro,ph_qual,cc_flags",
            {"14,UAUU,0": MEASURED, "15,AUUU,0": TOO_FAINT, "14,AAUU,0h00": REJECTED},
        ),
        (
            "ps1",
            "gmag,e_gmag",
            {"20,0.02": MEASURED, "27.4,": TOO_FAINT, "18,": REJECTED, "-999,-999": MISSING},
        ),
    ],
)
def test_read_catalogue_classifies_measurements(survey, names, rows):
    stars = read_catalogue(make_csv(names, *rows), survey)
    assert stars.status[:, 0].tolist() == list(rows.values())
    np.testing.assert_array_equal(np.isfinite(stars.mag), stars.status == MEASURED)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (make_csv("r,i", "19747,18.1"), "not a magnitude"),
        (make_csv("r,i", *["0.3,18.1"] * 5), "apparent"),
        (make_csv("r,i,r", "18,17,19"), "Two columns are called r"),
        (make_csv("r1,e_r1,r2,e_r2", *["18,0.1,18.3,0.1"] * 10), "not both iphas_r"),
        (make_csv("r,i,plx,e_plx", *["18,17,0.001,0.0001"] * 5), "too small to be in mas"),
    ],
)
def test_read_catalogue_rejects_impossible_values(data, cause):
    with pytest.raises(HmeadError, match=cause):
        read_catalogue(data, "iphas")


def test_read_catalogue_converts_units_without_mutating_table():
    table = QTable({"where": SkyCoord([10, 10.1], [20, 20], unit="deg", frame="galactic")})
    table["ps1_g"], table["ps1_r"] = [18, 99] * u.ABmag, Masked([17, 16] * u.mag, [0, 1])
    table["ps1_g_err"] = [20, 30] * u.mmag
    table["parallax"], table["parallax_err"] = [1e-3, 2e-3] * u.arcsec, [100, 100] * u.uas
    stars = read_catalogue(table)
    np.testing.assert_allclose(np.c_[stars.l, stars.parallax], [[10, 1], [10.1, 2]])
    np.testing.assert_allclose(stars.mag, [[18, 17], [np.nan, np.nan]])
    np.testing.assert_allclose([stars.err[0, 0], stars.parallax_err[0]], [0.02, 0.1])
    assert table["ps1_g"].value.tolist() == [18, 99]
    table["ps1_g"] = [1, 2] * u.Jy
    with pytest.raises(HmeadError, match="Jy, not magnitudes"):
        read_catalogue(table)


def test_read_catalogue_rejects_hidden_sdss_saturation():
    rows = ["15.4,15.1,15.3,12.4", "13.5,15,15.2,14", "14.5,13.9,14.2,13.8", "19,17,15,13.2"]
    assert read_catalogue(make_csv("g,r,i,z", *rows), "sdss").status.tolist() == [
        [REJECTED, REJECTED, REJECTED, MEASURED],
        [SATURATED, REJECTED, REJECTED, MEASURED],
        [MEASURED, SATURATED, REJECTED, MEASURED],
        [MEASURED, REJECTED, REJECTED, MEASURED],
    ]


def test_read_catalogue_combines_repeats_by_inverse_variance():
    data = make_csv("r,rErr,r2,rErr2", "18,0.1,18.1,0.2", ",,17,0.1", "12,0.01,,", ",,,")
    stars = read_catalogue(data, "iphas")
    np.testing.assert_allclose(stars.mag[:2, 0], [18.02, 17])
    np.testing.assert_allclose(stars.err[:2, 0], [125**-0.5, 0.1])
    assert stars.status[:, 0].tolist() == [MEASURED, MEASURED, SATURATED, MISSING]


def test_read_catalogue_derives_gaia_errors_from_fluxes():
    stars = read_catalogue(make_csv("phot_g_mean_mag,phot_g_mean_flux_over_error", "15,100"))
    assert stars.err[0, 0] == pytest.approx(0.010857, rel=1e-4)


def test_read_catalogue_gives_unusable_rows_a_reason():
    rows = ["1,10,20,18,17,6", "2,10.1,20,18,17,3", "3,,,18,17,6", "4,10.2,20,18,,6"]
    data = "\n".join(["objid,ra,dec,g,r,type", *rows, "5,10,20,18,17,6"]).encode()
    stars = read_catalogue(data, "sdss")
    assert stars.ids["objid"].tolist() == [1, 2, 3, 4, 5]
    assert stars.usable.tolist() == [True, False, False, False, False]
    for row, word in enumerate(["galaxy", "no position", "two measured", "copy"], 1):
        assert word in stars.reason[row]
        assert f"{stars.reason[row]} (row {row + 1})" in stars.report()


def test_read_catalogue_rejects_sdss_modes_other_than_primary():
    stars = read_catalogue(make_csv("g,r,mode", *(f"18,17,{n}" for n in (1, 2, 3, 4))), "sdss")
    assert stars.usable.tolist() == [True, False, False, False]


def test_read_catalogue_puts_sdss_on_ab_system_once():
    stars = read_catalogue(make_csv("u,r,z", "18,17,16"), "sdss")
    np.testing.assert_allclose(stars.mag, [[17.96, 17, 16.02]])
    np.testing.assert_array_equal(read_catalogue(stars.to_table()).mag, stars.mag)


def test_read_catalogue_needs_confirmation_of_ps1_extended_flag():
    rows = ["20,19,20.1,19.1,53", "20,19,19.5,18.5,53", "20,19,,,55", "20,19,19.5,18.5,52"]
    stars = read_catalogue(make_csv("rmag,imag,rKmag,iKmag,Qual", *rows))
    assert stars.usable.tolist() == [True, False, False, True]


def test_read_catalogue_assigns_merged_class_to_its_own_survey():
    data = make_csv("r,i,mergedClass_1,J,H,mergedClass_2", "16,15,-1,14,13,-9")
    stars = read_catalogue(data, "iphas,ukidss")
    assert stars.status.tolist() == [[MEASURED, MEASURED, SATURATED, SATURATED]]


@pytest.mark.parametrize(("first", "second"), [("_1", "_2"), ("_x", "_y")])
def test_read_catalogue_never_averages_joined_surveys(first, second):
    names = [name + end for end in (first, second) for name in ("Jmag", "e_Jmag", "Hmag", "e_Hmag")]
    data = make_csv(",".join([*names, "Qflg"]), "15,0.003,14,0.003,15.1,0.06,14.1,0.08,AAA")
    for surveys in (None, "2mass"):
        with pytest.raises(HmeadError, match=f"which survey is {first} and which is {second}"):
            read_catalogue(data, surveys)
    assert read_catalogue(data, "2mass,ukidss").mag.tolist() == [[15.1, 14.1, 15, 14]]
    assert read_catalogue(data, columns={"2mass_J": f"jmag{second}"}).mag.tolist() == [[15.1, 14.1]]


def test_report_lists_every_unused_measurement_column():
    unused = ["Vmag", "W3mag", "NUV", "J-K", "plx_hip", "RAJ2000", "DEJ2000", "rPetroMag"]
    table = make_table(" ".join(["iphas_r iphas_i e_Vmag image pmra_error ra_error", *unused]))
    assert guess_columns(table).unused == tuple(unused)
    assert ", ".join(unused) in read_catalogue(table).report()


def test_read_catalogue_drops_blank_surveys_with_note():
    stars = read_catalogue(make_csv("j_m,h_m,w1mpro,w2mpro", "15,14,0,0"))
    assert stars.surveys == ("2mass",)
    assert "blank in every row are not used: wise" in stars.report()


def test_read_catalogue_stacks_files():
    first = ("a.csv", make_csv("id,r,i", "2061130375579455745,18,17"))
    second = ("b.csv", make_csv("id,r,ha", "x,19,18.5"))
    stars = read_catalogue([first, second], "iphas")
    assert stars.status.tolist() == [[MEASURED, MEASURED, REJECTED], [MEASURED, REJECTED, MEASURED]]
    assert stars.ids["id"].tolist() == ["2061130375579455745", "x"]
    assert stars.ids["file"].tolist() == ["a.csv", "b.csv"]


@pytest.mark.parametrize(
    ("names", "values", "options", "expected"),
    [
        ("", "", {}, -0.5),
        (",ref_epoch", ",2016.0", {}, -0.483),
        (",ref_epoch", ",2015.5", {}, -0.471),
        (",ruwe", ",1.0", {}, -0.483),
        (",ruwe", ",1.5", {}, np.nan),
        (",ruwe", ",1.0", {"zero_point": 0}, -0.5),
        ("", "", {"zero_point": -50 * u.uas}, -0.45),
        ("", "", {"parallaxes": False}, np.nan),
    ],
)
def test_read_catalogue_applies_zero_point_once(names, values, options, expected):
    data = make_csv(f"r,i,parallax,parallax_error{names}", f"18,17,-0.5,0.3{values}")
    stars = read_catalogue(data, "iphas", **options)
    np.testing.assert_allclose(stars.parallax, [expected])
    np.testing.assert_allclose(read_catalogue(stars.to_table()).parallax, [expected])


@pytest.fixture
def stars():
    rows = ["2061130375579455745,18,0.1,17,16,1,0.1", "2,12,0.1,17,,,", "3,23,0.9,19.1,18,2,0.3"]
    data = make_csv("source_id,r,rErr,i,V,parallax,parallax_error", *rows)
    stars = read_catalogue(data, "iphas", extra_bands=["V"], name="<b>é</b>")
    return replace(stars, simulated=True)


@pytest.mark.parametrize("suffix", [".fits", ".ecsv", ".csv", ".vot"])
def test_save_round_trips_exactly(stars, suffix, tmp_path):
    stars.save(tmp_path / f"stars{suffix}")
    restored = read_catalogue(tmp_path / f"stars{suffix}")
    assert_catalogues_equal(restored, stars)
    assert (restored.name, restored.simulated, restored.notes) == (stars.name, True, stars.notes)
    assert restored.ids["source_id"].tolist() == stars.ids["source_id"].tolist()


def test_catalogue_selects_rows_and_bands(stars):
    assert stars[1:].ids["source_id"].tolist() == [2, 3]
    assert len(stars[0]) == 1
    assert len(stars[stars.usable]) == 2
    assert stars.select("iphas").usable.tolist() == [True, False, False]
    assert stars.select(["V", "iphas_i"]).mag[0].tolist() == [16, 17]


def test_summaries_label_simulations_and_escape_text(stars):
    import matplotlib

    matplotlib.use("Agg")
    assert "&lt;b&gt;" in stars._repr_html_()
    assert "<b>" not in stars._repr_html_()
    for text in (stars.report(), stars._repr_html_(), stars.plot().get_suptitle()):
        assert "Simulated" in text


def test_require_one_sightline_wraps_longitude_and_rejects_wide_fields():
    table = Table({"l": [359.9, 0.1, 5], "b": [0.0] * 3, "r": [15.0] * 3, "i": [14.0] * 3})
    stars = read_catalogue(table, "iphas")
    assert stars[:2].radius == pytest.approx(0.1)
    stars[:2].require_one_sightline()
    with pytest.raises(HmeadError, match="hmead map"):
        stars.require_one_sightline()
    with pytest.raises(HmeadError, match="None of the 3 rows"):
        stars.select("iphas_r").require_one_sightline()


def test_inspect_reports_and_saves(tmp_path):
    path = tmp_path / "mine.csv"
    path.write_bytes(make_csv("mag1,i", "18,17"))
    arguments = [str(path), "--survey", "IPHAS", "--column", "iphas_r=mag1", "-o"]
    result = CliRunner().invoke(inspect, [*arguments, str(tmp_path / "out.fits")])
    assert "1 rows, 1 usable" in result.output
    assert read_catalogue(tmp_path / "out.fits").mag.tolist() == [[18, 17]]
    assert "overwrite" in CliRunner().invoke(inspect, [*arguments, str(path)]).exception.args[0]


def test_read_catalogue_reads_real_sample_without_arguments():
    stars, meta = read_catalogue(SAMPLE), read_table(SAMPLE).meta
    assert (len(stars), stars.surveys, stars.simulated) == (187, ("ps1", "2mass"), False)
    assert "Tonry" in meta["credit"]
    assert 0 < meta["A6250"] < 0.1


REAL_FILES = [
    ("fields/iphas_l160", "iphas,ukidss", 1035, 6, 160.25),
    ("fields/orion.csv", "ps1,2mass", 1642, 8, 204.7),
    ("fields/sdss_l110.csv", "sdss", 6785, 5, 109.5),
    ("fields/gaia_l110.csv", None, 8756, 3, 109.5),
    ("fields/vvv_l336.fits", "vista", 3083, 5, 336.4),
    ("fields/ukidss_l23.fits", None, 9329, 3, 23.0),
    ("fields/ngc103_gaia.csv", None, 8683, 2, 119.8),
    ("fields/ngc2516_members.csv", None, 1428, 2, 273.8),
    ("fields/m67_members.fits", None, 379, 18, 215.7),
    ("fields/ophiuchus_parallax_cut.vot", None, 375, 3, 353.1),
    ("formats/irsa_2mass.tbl", None, 929, 3, 16.9),
    ("formats/ps1_resaved_semicolons.csv", None, 60, 5, 76.9),
    ("formats/skyserver.csv", None, 367, 5, 273.8),
    ("formats/vizier_three_tables.tsv", None, 60, 3, 76.9),
    ("simulated/perseus_gaia.csv", "iphas,2mass", 1250, 6, 135.0),
]


@pytest.mark.parametrize(("path", "surveys", "rows", "bands", "l"), REAL_FILES)
def test_read_catalogue_reads_real_files(shared, path, surveys, rows, bands, l):
    stars = read_catalogue(shared / path, surveys)
    assert stars.mag.shape == (rows, bands)
    assert stars.centre[0] == pytest.approx(l, abs=0.1)
    assert stars.is_one_sightline == ("skyserver" not in path and "ngc2516" not in path)
    assert bool(stars.width_note) == ("ngc2516" in path)
    assert 3 < np.nanmin(stars.mag) < np.nanmax(stars.mag) < 25
    assert not (np.abs(stars.parallax) > 200).any()
    assert_catalogues_equal(read_catalogue(stars.to_table()), stars)


@pytest.mark.parametrize("case", [str.upper, str.lower])
@pytest.mark.parametrize(("path", "surveys"), [row[:2] for row in REAL_FILES if "csv" in row[0]])
def test_read_catalogue_reads_resaved_real_files(shared, path, surveys, case):
    text = (shared / path).read_text()
    if ";" not in text:
        text = text.replace(",", ";")
    resaved = "Our field;;\n\n" + case(text).replace("#TABLE1", "").replace(".", ",")
    stars = read_catalogue(resaved.replace("\n", "\r\n").encode("utf-8-sig"), surveys)
    assert_catalogues_equal(stars, read_catalogue(shared / path, surveys))


def test_read_catalogue_rejects_2mass_upper_limits(shared):
    path = shared / "formats/irsa_2mass.tbl"
    limits = np.array([list(flag) for flag in read_table(path)["ph_qual"]]) == "U"
    assert limits.sum() > 500
    assert np.isnan(read_catalogue(path).mag[limits]).all()
