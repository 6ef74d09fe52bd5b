"""The quantities in which extinction is reported: parsing their names, and converting A6250."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from hmead.errors import HmeadError
from hmead.models import AV_PER_A, EBV_PER_A, Models
from hmead.surveys import BAND_REGISTRY, expand_band, format_band, format_colour, get_survey
from hmead.utils.fields import make_value_error
lazy from hmead.extinction.dwarf_sequence import DwarfSequence

QUANTITIES = {"A6250": 1.0, "A_V": AV_PER_A, "E(B-V)": EBV_PER_A}  # per mag of A6250
LAW = "Fitzpatrick & Massa (2007), R = 3.1"
FREE_R_LAW = "Fitzpatrick & Massa (2007), with R free"
_SPELLINGS = {"a": "A6250", "a6250": "A6250", "av": "A_V", "ebv": "E(B-V)"}
_SYMBOL_ALIASES = {"K": "Ks", "Ks": "K", "Ha": "ha", "Halpha": "ha", "Hα": "ha"}
_SYMBOL_ALIASES |= {"GBP": "BP", "GRP": "RP"}
# A symbol that several surveys share means one of these, unless the catalogue has another's.
_DEFAULT_SURVEYS = ("gaia", "2mass", "johnson")
_COLOUR_EXCESS = re.compile(r"E[_ ]?[({]?(.+?)[-−–](.+?)[)}]?", re.IGNORECASE)
_BAND_EXTINCTION = re.compile(r"(?:A[_ ]?)?[({]?(.+?)[)}]?", re.IGNORECASE)
_INVERSION_GRID_MAG = np.r_[0, np.geomspace(0.01, 300, 200)]


@dataclass(frozen=True)
class ExtinctionQuantity:
    """A measure of dust that is a function of A6250, as returned by `parse_quantity`.

    Attributes
    ----------
    name : str
        A key of `QUANTITIES`, a band, or a colour excess such as "E(gaia_BP-gaia_RP)".
    bands : tuple of str
        Empty for a key of `QUANTITIES`; the band; or the blue and red bands.
    """

    name: str
    bands: tuple[str, ...] = ()
    models: Models | None = None

    @property
    def is_colour_excess(self) -> bool:
        """Whether it is a colour excess, which the law's scale does not affect."""
        return self.name == "E(B-V)" or len(self.bands) == 2

    @property
    def label(self) -> str:
        """The name for display, such as "A(Gaia G)" or "E(Gaia BP − RP)"."""
        if len(self.bands) == 2:
            return f"E({format_colour(self.bands[0], self.bands[1], with_survey=True)})"
        return f"A({format_band(self.name, with_survey=True)})" if self.bands else self.name

    def build_meta(self, star: str = "a Sun-like star") -> dict[str, str]:
        """Return the metadata that says what the column `A` holds, for the source `star`."""
        if self.name == "A6250":
            return {"quantity": "A: extinction at 6250 Angstrom"}
        descriptions = [self.name, f"extinction of {star} in {self.name}", f"{self.name} of {star}"]
        return {"quantity": f"A: {descriptions[len(self.bands)]}", "band": self.name}

    def convert(self, A: ArrayLike, teff: np.ndarray | None = None) -> np.ndarray:
        """Convert `A` from A6250, in mag.

        Without `teff`, the source is Sun-like. With it, in K, both have shape (star,).
        """
        if not self.bands:
            return np.multiply(A, QUANTITIES[self.name])
        models = self.models or Models()
        terms = [
            (real_band, sign * weight)
            for band, sign in zip(self.bands, (1, -1), strict=False)
            for real_band, weight in expand_band(band).items()
        ]
        if teff is None:
            return np.sum([weight * models.band_extinction(band, A) for band, weight in terms], 0)
        bands, weights = zip(*terms, strict=True)
        return weights @ DwarfSequence(models, bands).compute_extinction(np.asarray(A), teff)

    def convert_increment(
        self, A: np.ndarray, increment: np.ndarray, teff: np.ndarray | None = None
    ) -> np.ndarray:
        """Convert an error or other `increment` on `A`. A broad band is not linear in A6250."""
        if not self.bands:
            return self.convert(increment)
        return self.convert(A + increment, teff) - self.convert(A, teff)

    def convert_to_A6250(self, values: np.ndarray) -> np.ndarray:
        """Return the A6250 at which a Sun-like star has `values` of this quantity."""
        if not self.bands:
            return values / QUANTITIES[self.name]
        return np.interp(values, self.convert(_INVERSION_GRID_MAG), _INVERSION_GRID_MAG)


def parse_quantity(
    band: str | None, models: Models | None = None, catalogue_bands: Iterable[str] = ()
) -> ExtinctionQuantity:
    """Parse the name of a quantity.

    Parameters
    ----------
    band : str or None
        "A_V" or "V"; "E(B-V)"; a band, as in "gaia_G", "G" or "A_Ks"; or a colour excess, as in
        "E(BP-RP)". None is A6250.
    models : Models, optional
        Defines the bands.
    catalogue_bands : iterable of str, optional
        Preferred where a symbol such as J or r belongs to several surveys.

    Raises
    ------
    HmeadError
        If `band` is unknown or ambiguous, or names the red band of a colour first.
    """
    if not isinstance(band, str | None):
        raise make_value_error("band", "a name such as 'A_V' or 'E(BP-RP)'", band)
    text = (band or "A").strip()
    if name := _SPELLINGS.get(_remove_punctuation(text).lower()):
        return ExtinctionQuantity(name)
    models = models or Models()
    if models.has_band(text):
        return ExtinctionQuantity(text, (text,), models)
    if text.upper() == "V":
        return ExtinctionQuantity("A_V")
    match = _COLOUR_EXCESS.fullmatch(text) or _BAND_EXTINCTION.fullmatch(text)
    options = list(product(*(_find_bands(s, models) for s in (match.groups() if match else [""]))))
    if not options:
        raise HmeadError(
            f"Unknown band {band!r:.60}. Give A_V, E(B-V), a colour excess such as E(BP-RP), or "
            f"one of {', '.join(models.bands)}."
        )
    preferred = {real_band for name in catalogue_bands for real_band in expand_band(name)}
    ranks = [_rank_bands(bands, preferred) for bands in options]
    best = [bands for bands, rank in zip(options, ranks, strict=True) if rank == max(ranks)]
    names = [f"E({'-'.join(bands)})" if len(bands) == 2 else bands[0] for bands in best]
    if len(best) > 1:
        raise HmeadError(f"band {band!r} is ambiguous. Give one of {', '.join(names)}.")
    quantity = ExtinctionQuantity(names[0], best[0], models)
    if not quantity.convert(1.0) > 0:
        raise make_value_error("band", "a colour excess with the bluer band first", band)
    return quantity


def _remove_punctuation(text: str) -> str:
    return re.sub(r"[\W_]", "", text)


def _find_bands(symbol: str, models: Models) -> list[str]:
    """Return the bands that `symbol` could name. Letter case counts first: G is not g."""
    key = _remove_punctuation(symbol)
    symbols = {band: record.symbol for band, record in BAND_REGISTRY.items()}
    return (
        [band for band in models.bands if band == symbol.strip()]
        or [band for band in symbols if symbols[band] in (key, _SYMBOL_ALIASES.get(key))]
        or [band for band in models.bands if _remove_punctuation(band).lower() == key.lower()]
        or [band for band in symbols if symbols[band].lower() == key.lower()]
    )


def _rank_bands(bands: tuple[str, ...], preferred: Collection[str]) -> tuple[int, int, int]:
    """Prefer the catalogue's bands, then a single survey, then the default surveys."""
    surveys = [survey.name if (survey := get_survey(band)) else "" for band in bands]
    default_count = sum(survey in _DEFAULT_SURVEYS for survey in surveys)
    return sum(band in preferred for band in bands), -len(set(surveys)), default_count
