"""Fetching, against a TAP and Sesame server on loopback that serves simulated stars."""

import io
import itertools
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.coordinates.name_resolve import sesame_url
from astropy.io import votable
from astropy.table import Table
from click.testing import CliRunner
from pyvo.dal import TAPQuery

from hmead import HmeadError, fetch_catalogue, read_catalogue
from hmead.catalogue import http_session
from hmead.catalogue.archives import VIZIER_TABLES
from hmead.catalogue.photometry import AB_OFFSETS
from hmead.catalogue.selection import resolve_target
from hmead.cli.fetch import command as fetch
from hmead.errors import FetchCancelledError

STAR_COUNT, TARGET = 300, "72.0 -4.0"
SAMPLE_QUERY = 'SELECT TOP 1 * FROM "II/246/out"'
SCHEMAS = {  # positions, magnitudes, the form of their errors' names, and other columns
    "iphas": ("RAJ2000 DEJ2000", "r i ha", "{}Err", {"mergedClass": -1}),
    "vista": ("RAJ2000 DEJ2000", "Zmag3 Ymag3 Jmag3 Hmag3 Ksmag3", "e_{}", {"Jperrbits": 0}),
    "sdss": ("RA_ICRS DE_ICRS", "upmag gpmag rpmag ipmag zpmag", "e_{}", {"class": 6, "mode": 1}),
    "ukidss": ("RAICRS DEICRS", "Jmag Hmag Kmag1", "e_{}", {"Kflag1": 0}),
    "2mass": ("RAJ2000 DEJ2000", "Jmag Hmag Kmag", "e_{}", {"Qflg": "AAA"}),
    "ps1": ("RAJ2000 DEJ2000", "gmag rmag imag zmag ymag", "e_{}", {"Qual": 52, "gKmag": 9.0}),
    "gaia": ("RA_ICRS DE_ICRS", "Gmag BPmag RPmag", "e_{}", {"RUWE": 1.0, "e_Plx": 0.1}),
}
_RNG = np.random.default_rng(0)
RA, DEC = 72 + _RNG.uniform(-0.1, 0.1, STAR_COUNT), -4 + _RNG.uniform(-0.1, 0.1, STAR_COUNT)
MAG = _RNG.uniform(14.1, 15, STAR_COUNT)  # the same in every band, so that a wrong join shows
INSIDE = SkyCoord(RA, DEC, unit="deg").separation(SkyCoord(72, -4, unit="deg")) < 5 * u.arcmin


def make_survey_table(survey):
    rng = np.random.default_rng(list(SCHEMAS).index(survey))
    positions, magnitudes, error, others = SCHEMAS[survey]
    noise = rng.normal(0, 0.03 / 3600, (2, STAR_COUNT))
    table = Table([RA + noise[0], DEC + noise[1]], names=positions.split(), units=["deg", "deg"])
    for name in magnitudes.split():
        table[name], table[error.format(name)] = MAG, 0.02
    table["Source"] = 2061130375579455745 + np.arange(STAR_COUNT)
    if survey == "gaia":
        table["Plx"], table["pmRA"], table["pmDE"] = MAG / 10, 0.5, -0.5
    for name, value in (others | {"unused_column": 0}).items():
        table[name] = value
    return table[rng.permutation(STAR_COUNT)]


class ArchiveHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_reply(self, body, code=200, headers=()):
        self.send_response(code)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send_reply(
            b"%J 72.0 -4.0 = 04:48\n" if self.path.endswith("3C%20999") else b"#! Nothing\n"
        )

    def do_POST(self):
        server = self.server
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        assert (self.path, form["REQUEST"], form["LANG"]) == ("/tap/sync", ["doQuery"], ["ADQL"])
        server.queries.append(form["QUERY"][0])
        fault = server.get_fault(len(server.queries))
        if fault == "timeout":
            server.closing.wait()
            return
        if fault == "disconnect":
            return
        if isinstance(fault, int):
            return self.send_reply(b"<html>Busy</html>", fault, server.error_headers)
        rows = self.evaluate_query(form["QUERY"][0])
        limit = min(int(form["MAXREC"][0]), server.row_limit)
        file = votable.from_table(rows[:limit])
        status = votable.tree.Info(name="QUERY_STATUS", value="OK")
        if fault == "refusal":
            status.value, status.content = "ERROR", "No such\ntable"
        elif len(rows) > limit and fault != "no overflow status":
            status.value = "OVERFLOW"
        file.resources[0].infos.append(status)
        body = io.BytesIO()
        file.to_xml(body)
        content = body.getvalue()
        headers = [("Content-Length", len(content))] if fault == "short body" else []
        is_truncated = fault in ("truncated", "short body")
        self.send_reply(content[:-300] if is_truncated else content, headers=headers)

    def evaluate_query(self, query):
        selection, name = re.match(r'SELECT (.+) FROM "([^"]+)"', query).groups()
        table = make_survey_table(
            next(survey for survey in VIZIER_TABLES if VIZIER_TABLES[survey] == name)
        )
        if selection == "TOP 1 *":
            return table[:1]
        ra, dec, *values = re.search(
            r"""WHERE 1 = CONTAINS\(POINT\('ICRS', "(\w+)", "(\w+)"\), """
            r"""CIRCLE\('ICRS', (\S+), (\S+), (\S+)\)\) AND "\2" >= (\S+) AND "\2" < (\S+)$""",
            query,
        ).groups()
        *centre, radius, low, high = map(float, values)
        separation = SkyCoord(table[ra], table[dec]).separation(SkyCoord(*centre, unit="deg")).deg
        table = table[(separation < radius) & (table[dec] >= low) & (table[dec] < high)]
        if selection == "COUNT(*) AS n":
            return Table({"n": [len(table)]})
        return table[re.findall('"([^"]+)"', selection)][
            : 0 if self.server.fault == "empty" else None
        ]


@pytest.fixture(autouse=True)
def archive(monkeypatch, tmp_path):
    """Every test's only service, for names too."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), ArchiveHandler)
    server.queries, server.fault, server.row_limit, server.error_headers = [], None, 10**6, []
    server.get_fault = lambda request_number: server.fault
    monkeypatch.setattr(http_session, "BACKOFF_FACTOR", 0.001)
    server.closing = threading.Event()
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("HMEAD_TAP_URL", f"{url}/tap")
    monkeypatch.setenv("HMEAD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with sesame_url.set([f"{url}/sesame/"]):
        yield server
    server.closing.set()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("survey", VIZIER_TABLES)
def test_fetch_catalogue_attaches_parallaxes_to_each_survey(archive, survey):
    stars = fetch_catalogue(TARGET, 5 * u.arcmin, survey)
    assert len(stars.bands) == len(SCHEMAS[survey][1].split())
    assert stars.surveys == (survey,)
    mag = stars.mag[:, 0] - AB_OFFSETS.get(stars.bands[0], 0)
    np.testing.assert_allclose(sorted(mag), sorted(MAG[INSIDE]), rtol=1e-14)
    np.testing.assert_allclose(stars.parallax, mag / 10 + 0.017)
    assert not any("unused_column" in query for query in archive.queries)


def test_fetch_catalogue_joins_surveys_by_star():
    stars = fetch_catalogue("3C 999", "5'", ["gaia", "iphas", "2mass"], parallaxes=False)
    assert stars.surveys == ("iphas", "2mass", "gaia")
    assert (stars.mag == stars.mag[:, :1]).all()
    assert stars.ids["2mass_id"].tolist() == stars.ids["Source"].tolist()
    assert np.isnan(stars.parallax).all()


@pytest.mark.parametrize("fault", [None, "no overflow status"])
def test_fetch_pages_under_a_reported_or_silent_row_limit(archive, fault):
    archive.row_limit, archive.fault = 50, fault
    stars = fetch_catalogue(TARGET, 5, "2mass", parallaxes=False)
    assert len(stars) > 100
    assert sorted(stars.mag[:, 0]) == sorted(MAG[INSIDE])


def test_fetch_uses_the_cache_unless_refreshed_or_corrupt(archive, tmp_path):
    def queries_the_service(**options):
        archive.queries.clear()
        stars = fetch_catalogue(TARGET, 5, "gaia", **options)
        np.testing.assert_allclose(np.sort(stars.parallax), np.sort(MAG[INSIDE]) / 10 + 0.017)
        return bool(archive.queries)

    assert [queries_the_service(), queries_the_service(), queries_the_service(refresh=True)] == [
        True,
        False,
        True,
    ]
    next((tmp_path / "cache").rglob("*.fits")).write_bytes(b"SIMPLE  =")
    assert [queries_the_service(), queries_the_service()] == [True, False]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("timeout", "timed out after 0.5 s"),
        (503, "HTTP error 503"),
        (404, "HTTP error 404"),
        ("disconnect", "cannot be reached"),
        ("refusal", "refused the query: No such table"),
        ("truncated", "truncated"),
        ("empty", "number of rows that it counts"),
    ],
)
def test_persistent_failure_names_its_cause_and_is_not_cached(archive, tmp_path, fault, cause):
    archive.fault = fault
    with pytest.raises(HmeadError, match=cause):
        fetch_catalogue(TARGET, 5, "iphas", timeout=0.5 if fault == "timeout" else 30)
    assert not (tmp_path / "cache").exists()
    expected_count = {"timeout": 1, 404: 1, "refusal": 1, "empty": 3}.get(fault, 7)
    assert len(archive.queries) == expected_count


def test_fetch_gets_every_row_when_one_request_in_five_fails(archive):
    faults = itertools.cycle([429, 503, 504, "disconnect", "short body", "truncated"])
    archive.get_fault = lambda request_number: None if request_number % 5 else next(faults)
    archive.row_limit = 50
    stars = fetch_catalogue(TARGET, 5, ["iphas", "2mass"])
    assert len(archive.queries) >= 30  # so every kind of fault occurred
    assert stars.surveys == ("iphas", "2mass")
    assert sorted(stars.mag[:, 0]) == sorted(MAG[INSIDE])
    assert (stars.mag == stars.mag[:, :1]).all()
    np.testing.assert_allclose(stars.parallax, stars.mag[:, 0] / 10 + 0.017)


@pytest.mark.parametrize(
    ("retry_after", "expected"), [("7", [7] * 3), ("9999", [120] * 3), ("soon", [0, 1, 2])]
)
def test_retry_delay_is_retry_after_or_else_exponential(
    archive, monkeypatch, retry_after, expected
):
    monkeypatch.setattr(http_session, "BACKOFF_FACTOR", 0.5)
    archive.get_fault = lambda request_number: 429 if request_number <= 3 else None
    archive.error_headers, delays = [("Retry-After", retry_after)], []
    with http_session.RetryingSession(30) as session:
        monkeypatch.setattr(session.retry.session_closed, "wait", delays.append)
        query = TAPQuery(os.environ["HMEAD_TAP_URL"], SAMPLE_QUERY, maxrec=1, session=session)
        assert len(query.execute()) == 1
    assert [int(delay) for delay in delays] == expected


def test_failed_fetch_keeps_its_pages(archive, tmp_path):
    def get_page_queries():
        return [query for query in archive.queries if not re.search("COUNT|TOP 1", query)]

    archive.row_limit = 50
    archive.get_fault = lambda _: 503 if len(get_page_queries()) > 3 else None
    with pytest.raises(HmeadError, match="503"):
        fetch_catalogue(TARGET, 5, "2mass", parallaxes=False)
    _truncated, *complete = get_page_queries()[:3]
    archive.get_fault = lambda _: None
    archive.queries.clear()
    stars = fetch_catalogue(TARGET, 5, "2mass", parallaxes=False)
    assert sorted(stars.mag[:, 0]) == sorted(MAG[INSIDE])
    assert not set(complete) & set(archive.queries)
    assert [path.suffix for path in (tmp_path / "cache" / "archives").iterdir()] == [".fits"]


@pytest.mark.parametrize("fault", ["timeout", 503])
def test_cancel_ends_a_fetch_during_a_request_or_a_retry_delay(archive, fault):
    cancel = threading.Event()
    archive.get_fault = lambda _: cancel.set() or fault
    archive.error_headers = [("Retry-After", "100")]
    with pytest.raises(FetchCancelledError):
        fetch_catalogue(TARGET, 5, "iphas", cancel=cancel)
    archive.closing.set()
    for thread in threading.enumerate():
        if thread.name == "hmead-fetch":
            thread.join(60)
            assert not thread.is_alive()
    assert len(archive.queries) == 1


@pytest.mark.parametrize("has_home", [False, True])
def test_fetch_works_without_a_writable_cache(tmp_path, monkeypatch, has_home):
    def get_user_cache_directory(_name):
        if not has_home:
            raise RuntimeError("could not determine the home directory")
        (tmp_path / "file").touch()
        return tmp_path / "file"

    monkeypatch.delenv("HMEAD_CACHE")
    monkeypatch.setattr("platformdirs.user_cache_dir", get_user_cache_directory)
    assert len(fetch_catalogue(TARGET, 5, "2mass", parallaxes=False)) == INSIDE.sum()


@pytest.mark.parametrize(
    ("target", "radius", "cause"),
    [
        ("l=300 b=0", 5, "IPHAS has no sources .* covers 29°"),
        ("Nowhere", 5, "does not know it"),
        ("72 95", 5, "not a position"),
        ("72,5 44,5", 5, "not a position"),
        (TARGET, 0, "must be positive"),
        (TARGET, 5 * u.pc, "an angle"),
        (TARGET, 10, "limit is 200"),
    ],
)
def test_fetch_catalogue_rejects_invalid_arguments(target, radius, cause):
    with pytest.raises(HmeadError, match=cause):
        fetch_catalogue(target, radius, "iphas", max_sources=200)


@pytest.mark.parametrize(
    "target",
    [
        "72 -4",
        "72.0,-4.0",
        "04:48:00 -04:00:00",
        "04 48 00 −04 00 00",
        "4h48m00s-4d00m00s",
        "l={0.l.deg}, b={0.b.deg}".format(SkyCoord(72, -4, unit="deg").galactic),
        SkyCoord(72, -4, unit="deg").galactic,
    ],
)
def test_resolve_target_accepts_each_notation(target):
    assert resolve_target(target) == pytest.approx((72, -4))


def test_fetch_command_writes_a_self_describing_file(tmp_path):
    arguments = ["72", "-4.0", "--survey", "vvv", "-o", str(tmp_path / "stars.fits")]
    result = CliRunner().invoke(fetch, arguments)
    assert f"{INSIDE.sum()} rows" in result.output
    assert np.isfinite(read_catalogue(tmp_path / "stars.fits").parallax).sum() == INSIDE.sum()
