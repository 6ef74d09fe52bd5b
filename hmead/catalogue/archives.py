"""Fetching the stars of a cone from VizieR, and joining the surveys."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from numbers import Real
from threading import Event

import numpy as np
from astropy import units as u
from astropy.table import Table
lazy from astropy.coordinates import SkyCoord

from hmead.catalogue.column_mapping import guess_columns
from hmead.catalogue.conversion import list_used_columns
from hmead.catalogue.core import Catalogue
from hmead.catalogue.gaia import attach_gaia
from hmead.catalogue.http_session import call_cancellable
from hmead.catalogue.join import join_surveys
from hmead.catalogue.read import read_catalogue
from hmead.catalogue.selection import parse_radius, resolve_target
from hmead.catalogue.tap import MAX_SOURCES, VIZIER_URL, Cone, TapClient
from hmead.errors import HmeadError
from hmead.surveys import REGISTRY, parse_survey_names
from hmead.utils.coordinates import format_galactic, to_galactic

MAX_RADIUS = 5 * u.deg
VIZIER_TABLES = {
    name: survey.vizier_table for name, survey in REGISTRY.items() if survey.vizier_table
}


def fetch_catalogue(
    target: SkyCoord | str,
    radius: u.Quantity | float | str,
    surveys: str | Iterable[str],
    *,
    parallaxes: bool = True,
    service: str | None = None,
    timeout: float = 120,
    refresh: bool = False,
    max_sources: int = MAX_SOURCES,
    progress: Callable[[str], object] = lambda _: None,
    cancel: Event | None = None,
) -> Catalogue:
    """Fetch the stars in a cone from VizieR, and join the surveys.

    Transient failures are retried. Replies are cached in ``$HMEAD_CACHE``, or else in the user's
    cache directory, so a fetch that failed or was cancelled resumes when it is repeated.

    Parameters
    ----------
    target : SkyCoord or str
        The centre: an object's name, "72.0 +44.9" or "04:48:00 +44:54:00" (ICRS), or "l=160 b=0".
    radius : Quantity, float or str
        At most 5 degrees. A bare number is in arcminutes.
    surveys : str or iterable of str
        The first that is not "gaia" gives the rows; the others add their bands.
    parallaxes : bool, optional
        Whether to attach Gaia DR3 parallaxes. Gaia's magnitudes need "gaia" in `surveys`.
    service : str, optional
        URL of a TAP service with VizieR's tables. The default is ``$HMEAD_TAP_URL``, or VizieR.
    timeout : float, optional
        Seconds to wait for a connection, or for the next byte of a reply.
    refresh : bool, optional
        Whether to ignore the cache.
    max_sources : int, optional
        The most rows to fetch from one survey.
    progress : callable, optional
        Called with a line of text before each survey is fetched.
    cancel : threading.Event, optional
        Set it from another thread to end the fetch at once.

    Returns
    -------
    Catalogue

    Raises
    ------
    HmeadError
        If an argument is invalid, the cone is empty or too large, or the service keeps failing.
        On cancellation it is a `hmead.errors.FetchCancelledError`.

    Examples
    --------
    >>> stars = hmead.fetch_catalogue("l=160 b=0", 5, ["iphas", "2mass"])  # doctest: +SKIP
    """
    names = sorted(parse_survey_names(surveys), key=lambda name: name == "gaia")
    if not names:
        raise HmeadError(f"Name at least one survey: {', '.join(VIZIER_TABLES)}.")
    if absent := [name for name in names if name not in VIZIER_TABLES]:
        raise HmeadError(
            f"No archive serves {absent[0]!r}. Choose from {', '.join(VIZIER_TABLES)}."
        )
    if not (isinstance(timeout, Real) and 0 < timeout < np.inf):
        raise HmeadError(f"timeout must be a positive number of seconds, got {timeout!r}.")
    client = TapClient(
        url=service or os.environ.get("HMEAD_TAP_URL") or VIZIER_URL,
        timeout=timeout,
        refresh=refresh,
        max_sources=max_sources,
        cancel=cancel or Event(),
    )
    degrees = parse_radius(radius, MAX_RADIUS.value)
    centre = call_cancellable(partial(resolve_target, target), client.cancel)
    cone = Cone(*(round(angle, 7) for angle in (*centre, degrees)))
    position = format_galactic(*to_galactic(np.array(cone.ra), np.array(cone.dec)), 3)
    extent = f"within {60 * degrees:.3g} arcmin of {position}"

    def fetch_survey(survey: str) -> Table:
        name, footprint = VIZIER_TABLES[survey], REGISTRY[survey].footprint
        progress(f"Fetching {REGISTRY[survey].title} ({name})")
        table = client.fetch_cone(name, cone, partial(_select_columns, survey))
        if not len(table):
            raise HmeadError(
                f"{REGISTRY[survey].title} has no sources {extent}. It covers {footprint}."
            )
        return table

    first, *others = names
    stars = read_catalogue(fetch_survey(first), first, parallaxes=parallaxes)
    for survey in (survey for survey in others if survey != "gaia"):
        stars = join_surveys(stars, read_catalogue(fetch_survey(survey), survey, parallaxes=False))
    if first != "gaia" and (parallaxes or "gaia" in others):
        stars = attach_gaia(stars, fetch_survey("gaia"), photometry="gaia" in others)
        stars = stars if parallaxes else stars.without_parallaxes()
    tables = ", ".join(VIZIER_TABLES[survey] for survey in names)
    note = f"Fetched {extent}, from {tables}."
    name = target.strip() if isinstance(target, str) else position
    return replace(stars, name=name, notes=(note, *stars.notes))


def _select_columns(survey: str, sample: Table) -> list[str]:
    """Return the columns that the reader would use, so that no list of names is kept here."""
    guess = guess_columns(sample, survey)
    if guess.problem:
        raise HmeadError(f"{VIZIER_TABLES[survey]} is not as expected. {guess.problem}")
    return list_used_columns(sample, guess)
