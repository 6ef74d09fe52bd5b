"""The registry of photometric surveys: one `Survey` record holds everything known about each.

To add a survey, add a record to `REGISTRY` and run ``python -m hmead.models.build --new``. This
module imports only the standard library, because ``hmead --help`` imports it.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf, nan
from typing import Literal, NamedTuple

from hmead.errors import HmeadError


class BoxPassband(NamedTuple):
    """A top-hat with error-function edges, for a band whose measured curve no package carries."""

    centre: float  # Å
    fwhm: float  # Å
    edge_width: float  # Å
    slope: float = 0.0  # relative change of transmission per 1000 Å


@dataclass(frozen=True)
class Band:
    """One band of a survey. Its limits are round, typical magnitudes; -inf and NaN if unknown."""

    symbol: str  # the band's name is f"{survey.name}_{symbol}"
    passband: str | BoxPassband  # a string names a curve in the astro-sedpy package
    bright_limit: float  # brighter magnitudes are saturated
    depth: float  # 5σ limit of the published catalogue; the reader judges non-detections by it
    simulated_depth: float  # where the simulator's photon-noise error reaches 0.2 mag
    label: str = ""  # if it is not displayed as `symbol`
    parsec_column: str = ""  # in PARSEC's tables, if not `symbol`
    vega_magnitude: float = 0.0  # of Vega itself, on a Vega system


class ColumnStyle(NamedTuple):
    """How an archive names magnitude columns, in lower case and without punctuation.

    ``{x}`` stands for the band and ``{n}`` for the index of a repeated observation.
    """

    magnitude: str
    errors: tuple[str, ...] = ()  # where the reader's generic patterns miss them


class Diagram(NamedTuple):
    """The axes of the colour–colour and colour–magnitude diagrams. A colour is (blue, red)."""

    x: tuple[str, str]
    y: tuple[str, str]
    magnitude: str


@dataclass(frozen=True, kw_only=True)
class Survey:
    """A photometric system, and the catalogue that publishes it. Bands are given by symbol."""

    name: str  # letters and digits only
    title: str
    short_title: str = ""  # for labels, if not `title`
    aliases: tuple[str, ...] = ()
    system: Literal["AB", "Vega"]
    bands: tuple[Band, ...]
    diagram: Diagram
    # Astrometry
    epoch: float  # Julian year
    epoch_spread: float  # years
    position_error: float  # arcsec
    # Reading
    family: str  # surveys of one family have bands whose bare column names coincide
    column_styles: tuple[ColumnStyle, ...] = ()  # the preferred first
    signatures: frozenset[str] = frozenset()  # columns and VizieR catalogues unique to the survey
    blank_error_is_limit: bool = False  # a magnitude without an error is not a measurement
    parsec_system: str = ""  # regular expression for the heading of PARSEC's tables, if not `name`
    # Archive
    vizier_table: str | None
    footprint: str
    # Simulation
    selection_band: str
    selection_limits: tuple[float, float]  # bright and faint, in `selection_band`

    @property
    def band_names(self) -> tuple[str, ...]:
        """The full names of the bands, such as ``"iphas_r"``."""
        return tuple(self.get_band_name(band.symbol) for band in self.bands)

    @property
    def label(self) -> str:
        """The survey's name in labels."""
        return self.short_title or self.title

    def get_band_name(self, symbol: str) -> str:
        """Return the full name of the band with this symbol."""
        return f"{self.name}_{symbol}"


_WFCAM_STYLE = ColumnStyle("{x}{n}apermag3")
_GAIA_STYLE = ColumnStyle(
    "phot{x}meanmag{n}", ("phot{x}meanfluxovererror{n}", "phot{x}meanfluxerror{n}")
)

_SURVEYS = (
    Survey(
        name="iphas",
        title="IPHAS",
        system="Vega",
        bands=(
            Band("r", BoxPassband(6240, 1347, 50, -0.111), 13, 21.2, 21.8, parsec_column="gR"),
            Band("i", BoxPassband(7743, 1519, 50, -0.354), 12, 20, 20.8, parsec_column="gI"),
            Band("ha", BoxPassband(6568, 95, 10), 12.5, 20.3, 21, "Hα", parsec_column="Ha"),
        ),
        diagram=Diagram(("r", "i"), ("r", "ha"), "r"),
        epoch=2006,
        epoch_spread=2.5,
        position_error=0.12,
        family="optical",
        signatures=frozenset({"haerr", "II/321"}),
        vizier_table="II/321/iphas2",
        footprint="29° < l < 215° and |b| < 5°",
        selection_band="r",
        selection_limits=(13, 20),
    ),
    Survey(
        name="vista",
        title="VISTA",
        aliases=("vvv", "vhs"),
        system="Vega",
        bands=(
            Band("Z", "vista_vircam_Z", 12, 21, 20.5),
            Band("Y", "vista_vircam_Y", 11.5, 20.5, 20),
            Band("J", "vista_vircam_J", 11.5, 20, 19.7),
            Band("H", "vista_vircam_H", 11.5, 19, 18.8),
            Band("Ks", "vista_vircam_Ks", 11, 18, 18.2),
        ),
        diagram=Diagram(("H", "Ks"), ("J", "H"), "Ks"),
        epoch=2011,
        epoch_spread=1.5,
        position_error=0.12,
        family="infrared",
        column_styles=(_WFCAM_STYLE, ColumnStyle("{x}{n}ap3"), ColumnStyle("{x}mag3{n}")),
        signatures=frozenset({"ksapermag3", "ks1apermag3", "II/348", "II/364", "II/367", "II/376"}),
        vizier_table="II/348/vvv2",
        footprint="the bulge, and 295° < l < 350° with |b| < 2°",
        selection_band="J",
        selection_limits=(12, 18),
    ),
    Survey(
        name="sdss",
        title="SDSS",
        system="AB",
        bands=(
            Band("u", "sdss_u0", 13, 22.1, 22.2),
            Band("g", "sdss_g0", 14, 23.1, 23.2),
            Band("r", "sdss_r0", 14, 22.7, 22.7),
            Band("i", "sdss_i0", 14, 22.2, 22.2),
            Band("z", "sdss_z0", 12, 20.7, 20.7),
        ),
        diagram=Diagram(("r", "i"), ("g", "r"), "r"),
        epoch=2004,
        epoch_spread=3,
        position_error=0.12,
        family="optical",
        column_styles=(
            ColumnStyle("psfmag{x}{n}", ("psfmagerr{x}{n}",)),
            ColumnStyle("{x}pmag{n}"),
            ColumnStyle("modelmag{x}{n}", ("modelmagerr{x}{n}", "err{x}{n}")),
        ),
        signatures=frozenset({"camcol", "rerun", "V/147", "V/154"}),
        parsec_system="sdss|sloan",
        vizier_table="V/154/sdss16",
        footprint="the Galactic caps, and some strips across the northern plane",
        selection_band="r",
        selection_limits=(14, 21),
    ),
    Survey(
        name="ukidss",
        title="UKIDSS",
        system="Vega",
        bands=(
            Band("Z", BoxPassband(8820, 930, 50), 12.5, 20.5, 20.5),
            Band("Y", BoxPassband(10310, 1020, 50), 12.5, 20.2, 20.2),
            Band("J", "ukirt_wfcam_J", 12.75, 19.8, 19.8),
            Band("H", "ukirt_wfcam_H", 12.25, 19, 19),
            Band("K", "ukirt_wfcam_K", 11.5, 18.1, 18.1),
        ),
        diagram=Diagram(("H", "K"), ("J", "H"), "K"),
        epoch=2008.5,
        epoch_spread=2.5,
        position_error=0.12,
        family="infrared",
        column_styles=(_WFCAM_STYLE,),
        signatures=frozenset({"k1apermag3", "kapermag3", "ugps", "II/316", "II/319"}),
        vizier_table="II/316/gps6",
        footprint="parts of 15° < l < 107° and 141° < l < 230°, with |b| < 5°",
        selection_band="J",
        selection_limits=(13, 18),
    ),
    Survey(
        name="2mass",
        title="2MASS",
        aliases=("tmass", "twomass"),
        system="Vega",
        bands=(  # Vega's magnitudes are those of PARSEC's tables
            Band("J", "twomass_J", 4, 16.6, 16.7, vega_magnitude=-0.021),
            Band("H", "twomass_H", 4, 15.9, 15.9, vega_magnitude=0.009),
            Band("Ks", "twomass_Ks", 3.5, 15.1, 15.3),
        ),
        diagram=Diagram(("H", "Ks"), ("J", "H"), "Ks"),
        epoch=1999.3,
        epoch_spread=1,
        position_error=0.2,
        family="infrared",
        column_styles=(ColumnStyle("{x}m{n}", ("{x}msigcom{n}", "{x}cmsig{n}", "{x}msig{n}")),),
        signatures=frozenset({"qflg", "phqual", "II/246"}),
        blank_error_is_limit=True,
        vizier_table="II/246/out",
        footprint="the whole sky",
        selection_band="J",
        selection_limits=(6, 15.5),
    ),
    Survey(
        name="ps1",
        title="Pan-STARRS1",
        short_title="PS1",
        aliases=("panstarrs1", "panstarrs"),
        system="AB",
        bands=(
            Band("g", "panstarrs_g", 13.5, 22, 23.3, parsec_column="gP1"),
            Band("r", "panstarrs_r", 13.5, 21.8, 23.2, parsec_column="rP1"),
            Band("i", "panstarrs_i", 13.5, 21.5, 23.1, parsec_column="iP1"),
            Band("z", "panstarrs_z", 13, 20.9, 22.3, parsec_column="zP1"),
            Band("y", "panstarrs_y", 12, 19.7, 21.4, parsec_column="yP1"),
        ),
        diagram=Diagram(("r", "i"), ("g", "r"), "r"),
        epoch=2012.5,
        epoch_spread=1.5,
        position_error=0.08,
        family="optical",
        column_styles=(ColumnStyle("{x}meanpsfmag{n}"),),
        signatures=frozenset({"fobjid", "gkmag", "rkmag", "ikmag", "II/349"}),
        blank_error_is_limit=True,
        parsec_system="pan-?starrs",
        vizier_table="II/349/ps1",
        footprint="declinations above -30°",
        selection_band="r",
        selection_limits=(14, 21),
    ),
    Survey(
        name="gaia",
        title="Gaia",
        system="Vega",
        bands=(
            Band("G", "gaia_g", 3, 21, 24),
            Band("BP", "gaia_bp", 3, 21, 21.3, parsec_column="G_BP"),
            Band("RP", "gaia_rp", 3, 20.5, 20.5, parsec_column="G_RP"),
        ),
        diagram=Diagram(("BP", "RP"), ("BP", "G"), "G"),
        epoch=2016,
        epoch_spread=0.5,
        position_error=0.01,
        family="gaia",
        column_styles=(_GAIA_STYLE, _GAIA_STYLE._replace(magnitude="phot{x}meanmag{n}corrected")),
        signatures=frozenset({"ruwe", "dr2name", "edr3name", "dr3name", "dr4name"}),
        vizier_table="I/355/gaiadr3",
        footprint="the whole sky",
        selection_band="G",
        selection_limits=(8, 19),
    ),
    Survey(
        name="gaiadr2",
        title="Gaia DR2",
        system="Vega",
        # The revised passbands of Evans et al. (2018). Vega's magnitudes are those that reproduce
        # the published AB zero points; Gaia's model of Vega is brighter than CALSPEC's spectrum.
        bands=(
            Band("G", "gaia_g_dr2rev", 3, 21, 24, vega_magnitude=0.019),
            Band("BP", "gaia_bp_dr2rev", 3, 21, 21.3, parsec_column="G_BP", vega_magnitude=0.024),
            Band("RP", "gaia_rp_dr2rev", 3, 20.5, 20.5, parsec_column="G_RP", vega_magnitude=0.022),
        ),
        diagram=Diagram(("BP", "RP"), ("BP", "G"), "G"),
        epoch=2015.5,
        epoch_spread=0.5,
        position_error=0.01,
        family="gaiadr2",
        parsec_system="gaia.*dr2",
        vizier_table=None,
        footprint="the whole sky",
        selection_band="G",
        selection_limits=(8, 19),
    ),
    Survey(
        name="johnson",
        title="Johnson–Cousins",
        short_title="Johnson",
        aliases=("johnsoncousins", "cousins", "ubvri"),
        system="Vega",
        bands=tuple(  # Vega has V = 0.03, and colours of zero
            Band(symbol, f"bessell_{symbol}", -inf, nan, depth, vega_magnitude=0.03)
            for symbol, depth in {"U": 21, "B": 22, "V": 22, "R": 21.5, "I": 21}.items()
        ),
        diagram=Diagram(("B", "V"), ("U", "B"), "V"),
        epoch=2000,
        epoch_spread=15,
        position_error=0.3,
        family="johnson",
        parsec_system="UBVRI",
        vizier_table=None,
        footprint="any field",
        selection_band="V",
        selection_limits=(10, 19),
    ),
    Survey(
        name="wise",
        title="WISE",
        aliases=("allwise", "catwise", "unwise"),
        system="Vega",
        bands=(
            Band("W1", "wise_w1", 8, 17.7, 16.9),
            Band("W2", "wise_w2", 6.7, 17.5, 16),
        ),
        diagram=Diagram(("W1", "W2"), ("W1", "W2"), "W1"),
        epoch=2010.5,
        epoch_spread=3,
        position_error=0.3,
        family="wise",
        column_styles=(ColumnStyle("{x}mpro{n}", ("{x}sigmpro{n}",)),),
        blank_error_is_limit=True,
        vizier_table=None,
        footprint="the whole sky",
        selection_band="W1",
        selection_limits=(8, 15),
    ),
    Survey(
        name="decam",
        title="DECam",
        aliases=("decaps",),
        system="AB",
        bands=(
            Band("g", "decam_g", 13, 25.4, 23.7),
            Band("r", "decam_r", 13, 25.1, 22.8),
            Band("i", "decam_i", 13, 24.5, 22.2),
            Band("z", "decam_z", 12.5, 23.8, 21.8),
            Band("Y", "decam_Y", 11, 22.4, 21),
        ),
        diagram=Diagram(("r", "i"), ("g", "r"), "r"),
        epoch=2017,
        epoch_spread=2,
        position_error=0.08,
        family="optical",
        column_styles=(
            ColumnStyle("wavgmagpsf{x}{n}", ("wavgmagerrpsf{x}{n}",)),  # DES and DELVE
            ColumnStyle("meanmag{x}{n}", ("errmag{x}{n}",)),  # DECaPS
        ),
        signatures=frozenset({"coaddobjectid", "II/357", "II/371"}),
        vizier_table=None,
        footprint="most of the southern sky",
        selection_band="r",
        selection_limits=(14, 21),
    ),
)

REGISTRY: dict[str, Survey] = {survey.name: survey for survey in _SURVEYS}
BAND_REGISTRY: dict[str, Band] = {
    survey.get_band_name(band.symbol): band for survey in _SURVEYS for band in survey.bands
}
ARCHIVE_TABLES: dict[str, str] = {
    survey.name: survey.vizier_table for survey in _SURVEYS if survey.vizier_table
}
ALIASES: dict[str, str] = {
    alias: survey.name for survey in _SURVEYS for alias in (survey.name, *survey.aliases)
}


def parse_survey_names(surveys: str | Iterable[str] | None) -> tuple[str, ...]:
    """Return the registry's names of surveys given by name or alias, in any case.

    Parameters
    ----------
    surveys : str, iterable of str or None
        Each string may hold several names, separated by commas or spaces.

    Returns
    -------
    tuple of str
        In the given order, without duplicates.
    """
    entries = [surveys] if isinstance(surveys, str) else list(surveys or ())
    names = []
    for name in ",".join(map(str, entries)).replace(",", " ").split():
        alias = re.sub(r"[\W_]", "", name.lower())
        if alias not in ALIASES:
            raise HmeadError(f"Unknown survey {name!r}. Choose from {', '.join(REGISTRY)}.")
        names.append(ALIASES[alias])
    return tuple(dict.fromkeys(names))


def make_colour_band(reference: str, blue: str, red: str) -> str:
    """Return the name of the colour band whose value is ``reference + (blue - red)``.

    A catalogue with one magnitude and a colour is modelled as two bands: the reference band, and
    this pseudo-magnitude. Their difference is the colour.

    Parameters
    ----------
    reference, blue, red : str
        Full names of bands in the registry. `reference` may equal `blue` or `red`.

    Examples
    --------
    >>> make_colour_band("gaia_G", "gaia_BP", "gaia_RP")
    'gaia_G+gaia_BP-gaia_RP'
    """
    for band in (reference, blue, red):
        if band not in BAND_REGISTRY:
            raise HmeadError(f"A colour's bands must be in hmead.bands.BANDS, got {band!r}.")
    if blue == red:
        raise HmeadError(f"A colour's blue and red bands must differ, got {blue!r} for both.")
    return f"{reference}+{blue}-{red}"


def parse_colour_band(name: str) -> tuple[str, str, str] | None:
    """Return a colour band's (reference, blue, red), or None if `name` is not a colour band."""
    reference, _, colour = name.partition("+")
    blue, _, red = colour.partition("-")
    if blue != red and {reference, blue, red} <= BAND_REGISTRY.keys():
        return reference, blue, red
    return None


def expand_band(name: str) -> dict[str, int]:
    """Return the real bands whose magnitudes sum to a band's value, each with its coefficient."""
    coefficients: dict[str, int] = {}
    for band, sign in zip(parse_colour_band(name) or (name,), (1, 1, -1), strict=False):
        coefficients[band] = coefficients.get(band, 0) + sign
    return {band: coefficient for band, coefficient in coefficients.items() if coefficient}


def get_survey(band: str) -> Survey | None:
    """Return the survey of a band, or None for a user's filter.

    A colour band belongs to the survey of its blue band.
    """
    if components := parse_colour_band(band):
        band = components[1]
    return REGISTRY[band.partition("_")[0]] if band in BAND_REGISTRY else None


def is_builtin_band(band: str) -> bool:
    """Return whether the built-in models cover a band: one in the registry, or a colour band."""
    return get_survey(band) is not None


def get_band_limits(band: str) -> tuple[float, float] | None:
    """Return a band's bright limit and depth in mag; None for a user's filter or a colour band."""
    record = BAND_REGISTRY.get(band)
    return (record.bright_limit, record.depth) if record else None


def format_band(band: str, with_survey: bool = False) -> str:
    """Return a band's label, such as "Hα" or "IPHAS Hα". A user's filter keeps its name.

    A colour band is labelled as the pseudo-magnitude that it holds: "G + (BP − RP)".
    """
    if components := parse_colour_band(band):
        reference, blue, red = components
        return f"{format_band(reference, with_survey)} + ({format_colour(blue, red)})"
    if (survey := get_survey(band)) is None:
        return band
    label = BAND_REGISTRY[band].label or BAND_REGISTRY[band].symbol
    return f"{survey.label} {label}" if with_survey else label


def format_colour(blue: str, red: str, with_survey: bool = False) -> str:
    """Return the label of ``blue - red``, such as "r − i" or "IPHAS r − i".

    A colour band minus its reference band is labelled as the colour itself: "BP − RP".
    """
    if (components := parse_colour_band(blue)) and components[0] == red:
        _, blue, red = components
    elif (components := parse_colour_band(red)) and components[0] == blue:
        _, red, blue = components
    is_mixed = get_survey(blue) is not get_survey(red)
    with_survey |= format_band(blue) == format_band(red)
    subtrahend = format_band(red, with_survey and is_mixed)
    if parse_colour_band(red):
        subtrahend = f"[{subtrahend}]"
    return f"{format_band(blue, with_survey)} − {subtrahend}"


def format_quantity(quantity: str) -> str:
    """Return the label, with its survey, of a band or of a colour written as "BLUE - RED"."""
    blue, _, red = quantity.partition(" - ")
    return format_colour(blue, red, True) if red else format_band(blue, True)
