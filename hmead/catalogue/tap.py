"""Complete cone searches of a Table Access Protocol (TAP) service, paged and cached on disk."""

import hashlib
import io
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Event
from typing import NamedTuple

import platformdirs
import requests
from astropy.io import votable
from astropy.table import Table, vstack
from pyvo.dal import DALAccessError, DALQueryError, TAPQuery, TAPResults
from urllib3.exceptions import MaxRetryError, ProtocolError, ReadTimeoutError

from hmead.catalogue.http_session import RetryingSession, call_cancellable
from hmead.errors import HmeadError
from hmead.tables import read_table
from hmead.tables.positions import find_position_columns
from hmead.tables.writers import write_table
from hmead.utils.files import write_atomically

VIZIER_URL = "https://tapvizier.cds.unistra.fr/TAPVizieR/tap"
MAX_SOURCES = 2_000_000
MAX_PAGE_ROWS = 50_000
_MAX_STRIPS = 400
_CACHE_VERSION = 2  # increase it when the readers use more of a table's columns

type ColumnSelector = Callable[[Table], list[str]]


@dataclass(frozen=True)
class Cone:
    """A circle on the sky, in ICRS degrees."""

    ra: float
    dec: float
    radius: float


class _Reply(NamedTuple):
    rows: Table
    content: bytes  # the VOTable as received


class _MalformedReplyError(Exception):
    """The body of a reply is truncated, or is not a VOTable."""


def get_cache_directory() -> Path | None:
    """Return the directory of cached replies, or None if the user has no home directory."""
    try:
        root = os.environ.get("HMEAD_CACHE") or platformdirs.user_cache_dir("hmead")
    except RuntimeError:
        return None
    return Path(root, "archives")


@dataclass(frozen=True, kw_only=True)
class TapClient:
    """A client of one TAP service. `hmead.fetch_catalogue` describes the fields."""

    url: str
    timeout: float
    refresh: bool = False
    max_sources: int = MAX_SOURCES
    cancel: Event = field(default_factory=Event)

    def fetch_cone(self, table_name: str, cone: Cone, select_columns: ColumnSelector) -> Table:
        """Return every row in `cone`, with the columns that `select_columns` picks from one row.

        Each page is cached as it arrives, so a failed or cancelled fetch resumes where it ended.
        """
        if (cache_directory := get_cache_directory()) is None:
            return self._download_cone(table_name, cone, select_columns, None)
        key = _compute_key(f"{_CACHE_VERSION} {self.url} {table_name} {cone}")
        path = cache_directory / f"{table_name.replace('/', '_')}-{key}.fits"
        page_directory = path.with_suffix(".pages")
        if self.refresh:
            shutil.rmtree(page_directory, ignore_errors=True)
        else:
            with suppress(HmeadError):  # absent or corrupt
                return read_table(path)
        rows = self._download_cone(table_name, cone, select_columns, page_directory)
        if len(rows):
            try:
                cache_directory.mkdir(parents=True, exist_ok=True)
                write_table(rows, path)
            except (OSError, HmeadError) as error:
                rows.meta["reading_notes"] = [f"The reply could not be cached: {error}"]
        shutil.rmtree(page_directory, ignore_errors=True)
        return rows

    def _download_cone(
        self,
        table_name: str,
        cone: Cone,
        select_columns: ColumnSelector,
        page_directory: Path | None,
    ) -> Table:
        with RetryingSession(self.timeout) as session:
            run_query = partial(self._run_query, session)
            sample = run_query(f"SELECT TOP 1 * FROM {_quote_identifier(table_name)}").rows
            positions = find_position_columns(sample)
            if "ra" not in positions or not len(sample):
                raise HmeadError(f"The archive's table {table_name} has no equatorial positions.")
            ra, dec = _quote_identifier(positions["ra"]), _quote_identifier(positions["dec"])
            columns = ", ".join(map(_quote_identifier, select_columns(sample)))
            cone_clause = (
                f"FROM {_quote_identifier(table_name)} "
                f"WHERE 1 = CONTAINS(POINT('ICRS', {ra}, {dec}), "
                f"CIRCLE('ICRS', {cone.ra:.7f}, {cone.dec:.7f}, {cone.radius:.7f}))"
            )

            # A service may truncate a reply without saying so. Strips of declination are
            # therefore bisected until each reply has as many rows as the service counts in it.
            pages, max_page_rows = [], MAX_PAGE_ROWS
            strips = [(cone.dec - 1.01 * cone.radius, cone.dec + 1.01 * cone.radius)]
            for _ in range(_MAX_STRIPS):
                low, high = strips.pop()
                clause = f"{cone_clause} AND {dec} >= {low:.9f} AND {dec} < {high:.9f}"
                row_count = self._get_count(run_query(f"SELECT COUNT(*) AS n {clause}"), table_name)
                is_complete = row_count == 0
                if 0 < row_count <= max_page_rows:
                    query = f"SELECT {columns} {clause}"
                    page = _fetch_page(run_query, query, row_count, page_directory)
                    if is_complete := len(page) == row_count:
                        pages.append(page)
                    elif 0 < len(page) < row_count:
                        max_page_rows = len(page)
                    else:
                        break
                if not is_complete:
                    strips += [((low + high) / 2, high), (low, (low + high) / 2)]
                if not strips:
                    rows = vstack(pages, metadata_conflicts="silent") if pages else Table()
                    rows.meta = {"name": table_name}
                    return rows
        raise HmeadError(
            f"The archive's replies from {table_name} do not have the number of rows that it "
            "counts. Use a smaller radius, or try again later."
        )

    def _get_count(self, reply: _Reply, table_name: str) -> int:
        if len(reply.rows) != 1:
            raise HmeadError(
                f"The archive did not count the rows of {table_name}. Try again later."
            )
        if (row_count := int(reply.rows[0][0])) > self.max_sources:
            raise HmeadError(
                f"The cone holds {row_count:,} sources of {table_name}, and the limit is "
                f"{self.max_sources:,} (max_sources). Use a smaller radius."
            )
        return row_count

    def _run_query(self, session: RetryingSession, query: str, max_rows: int = 10) -> _Reply:
        request = TAPQuery(self.url, query, maxrec=max_rows, session=session)
        try:
            return call_cancellable(partial(_submit_query, request, session), self.cancel)
        except DALQueryError as error:
            problem = f"refused the query: {' '.join(str(error).split())[:200]}"
        except MaxRetryError:
            problem = "keeps sending replies that are truncated or not VOTables. Try again later."
        except requests.HTTPError as error:
            problem = f"answered with HTTP error {error.response.status_code}. Try again later."  # type: ignore[union-attr]
        except requests.RequestException as error:
            if isinstance(error, requests.Timeout) or isinstance(error.args[0], ReadTimeoutError):
                problem = f"timed out after {self.timeout:g} s. Try later, or a smaller radius."
            else:
                problem = "cannot be reached. Check the network, or download the stars as a file."
        raise HmeadError(f"The archive at {self.url} {problem}")


def _submit_query(request: TAPQuery, session: RetryingSession) -> _Reply:
    """Send a query, and apply the session's retry policy to a body that arrives incomplete."""
    retry = session.retry
    while True:
        response = request.submit()
        try:
            rows = _parse_reply(response.content)
        except (requests.exceptions.ChunkedEncodingError, _MalformedReplyError) as error:
            response.raise_for_status()
            retry = retry.increment("POST", error=ProtocolError(error))
            retry.sleep()
        else:
            return _Reply(rows, response.content)


def _parse_reply(content: bytes) -> Table:
    try:
        return TAPResults(votable.parse(io.BytesIO(content), verify="ignore")).to_table()
    except DALQueryError:
        raise
    except (DALAccessError, ValueError) as error:
        raise _MalformedReplyError from error


def _fetch_page(
    run_query: Callable[[str, int], _Reply], query: str, row_count: int, directory: Path | None
) -> Table:
    """Return the rows of `query`, from `directory` if it has them. A complete page is cached."""
    path = directory and directory / f"{_compute_key(f'{query} {row_count}')}.vot"
    if path:
        with suppress(OSError, _MalformedReplyError):
            return _parse_reply(path.read_bytes())
    reply = run_query(query, row_count + 1)
    if path and len(reply.rows) == row_count:
        with suppress(OSError, HmeadError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(reply.content)
    return reply.rows


def _compute_key(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _quote_identifier(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'
