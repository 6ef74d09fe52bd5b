"""Parsing column names: survey tags, the affixes that joins add, and each column's error."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hmead.surveys import ALIASES, REGISTRY, get_survey

# How the name of an error column derives from that of its value, without case or punctuation
ERROR_PATTERNS = (
    *("e{}", "{}err", "err{}", "{}error", "error{}", "er{}"),
    *("sig{}", "{}sig", "sigma{}", "{}sigma", "{}unc"),
)
_PUNCTUATION = re.compile(r"[\s_.()\[\]]")
# A survey's name anywhere in a name without punctuation, with any release that follows it
_SURVEY_TAG = re.compile(
    rf"({'|'.join(sorted(ALIASES, key=len, reverse=True))})"
    r"(?:e?dr\d+)?(?:source(?=.{3}))?",
    re.I,
)
# Tags that also occur inside other words, and so count only between separators
_DELIMITED_TAGS = {"ps": "ps1", "des": "decam"} | dict.fromkeys(
    ("dr2", "dr3", "edr3", "dr4"), "gaia"
)
_DELIMITED_TAG = re.compile(
    rf"^({'|'.join(_DELIMITED_TAGS)})[_.]|_({'|'.join(_DELIMITED_TAGS)})$", re.I
)
# What follows "table." in a join; R's "BP.RP" or "mag.r" has no table prefix.
_PREFIXED_NAME = re.compile(r"ra|dec|source_id|(parallax|phot_).*|.+mag|[jhk]_m|w[12]mpro", re.I)
_JOIN_SUFFIX = re.compile(r"(?P<base>.+?)(?P<suffix>_[1-9]|[_.](x|y|left|right))", re.I)
_PAIRED_SUFFIXES = {"x": "y", "y": "x", "left": "right", "right": "left"}
_DEREDDENED_NAME = re.compile(
    r"dered|unred|extcor|^(mag)?([ubvgrizyjhk]|ks|ha|bp|rp)(mag)?[0o](mag)?$"
)


class ColumnName(NamedTuple):
    """The parts of a column's name."""

    name: str
    position: int  # in the table
    survey: str  # the survey that the name mentions, or ""
    prefix: str  # the table's name in a join, as in "tmass.j_m", or ""
    suffix: str  # added by a join, as in "Jmag_2" or "Jmag_y", or ""
    base: str  # without the prefix and suffix
    stem: str  # also without the survey and punctuation, but in its original case

    @property
    def origin(self) -> str:
        """What distinguishes the joined table that the column came from; "" if nothing does."""
        return (self.prefix + self.suffix).lower()


class ColumnIndex:
    """A table's columns, looked up by stem, regardless of case, punctuation and join affixes."""

    def __init__(self, names: Sequence[str]) -> None:
        prefixes = _find_table_prefixes(names)
        lower_names = {name.lower() for name in names}
        self.columns = {
            name: _parse_name(name, position, prefixes, lower_names)
            for position, name in enumerate(names)
        }
        self._by_stem: dict[str, list[ColumnName]] = defaultdict(list)
        for column in self.columns.values():
            if not column.name.startswith("_"):  # VizieR's computed columns: _r is an angle
                self._by_stem[column.stem.lower()].append(column)

    def get_columns(self, stem: str) -> list[ColumnName]:
        """Return all columns with this lower-case stem, of any survey or joined table."""
        return self._by_stem.get(stem, [])

    def find_column(self, *stems: str, survey: str = "", near: str | None = None) -> str | None:
        """Return the column with the earliest of `stems` that can belong with `survey`.

        Columns tagged with another survey, or prefixed by an unrelated table, are skipped. Of
        several, the one from the same joined table as the column `near` is preferred, then the
        closest to it.
        """
        anchor = self.columns.get(near or "")

        def is_related(column: ColumnName) -> bool:
            if anchor and anchor.suffix and column.suffix not in ("", anchor.suffix):
                return False
            if column.survey:
                return column.survey == survey
            return not column.prefix or anchor is None or column.prefix == anchor.prefix

        def rank(column: ColumnName) -> tuple[bool, bool, int]:
            if anchor is None:
                return not column.survey, bool(column.prefix), column.position
            distance = abs(column.position - anchor.position)
            return column.origin != anchor.origin, not column.survey, distance

        for stem in stems:
            if candidates := list(filter(is_related, self.get_columns(stem))):
                return min(candidates, key=rank).name
        return None

    def find_error(
        self, name: str, other_stems: Iterable[str] = (), error_stems: Iterable[str] = ()
    ) -> str | None:
        """Return the error column of column `name`, or None.

        It is named after the column itself, or else is one of `error_stems`, or else is named
        after one of `other_stems`.
        """
        column = self.columns[name]
        if error := self._choose_error(column, _list_error_stems([column.stem.lower()])):
            return error
        for stem in error_stems:
            if error := self._choose_error(column, [stem]):
                return error
        return self._choose_error(column, _list_error_stems(other_stems))

    def _choose_error(self, column: ColumnName, stems: list[str]) -> str | None:
        twins = [c for c in self.get_columns(column.stem.lower()) if c.suffix != column.suffix]

        def is_own_error(error: ColumnName) -> bool:
            if error == column or (error.survey, error.prefix) != (column.survey, column.prefix):
                return False
            if error.suffix == column.suffix:
                return True
            # A join adds no suffix to an error that only one of its tables has.
            distance = abs(error.position - column.position)
            is_closest = all(abs(error.position - twin.position) >= distance for twin in twins)
            return not (error.suffix and column.suffix) and is_closest

        def rank(error: ColumnName) -> tuple[bool, bool, bool, int]:
            # Gmag and gmag may both be present: an error has its case, and follows it.
            offset = error.position - column.position
            is_other_case = column.stem not in error.stem
            return error.suffix != column.suffix, is_other_case, offset < 0, abs(offset)

        candidates = [c for stem in stems for c in self.get_columns(stem) if is_own_error(c)]
        return min(candidates, key=rank).name if candidates else None


def get_band_letter(band: str) -> str:
    """Return a band's symbol within its survey, in lower case; K and Ks are both "k"."""
    letter = band.partition("_")[2].lower()
    return "k" if letter == "ks" else letter


def get_column_survey(name: str) -> str:
    """Return the survey by whose column names a survey, or a band, is read; "" for a filter.

    Gaia's releases share their column names, so all of them are "gaia".
    """
    survey = REGISTRY.get(name) or get_survey(name)
    if survey is None:
        return ""
    return "gaia" if survey.name.startswith("gaia") else survey.name


def is_dereddened(column: ColumnName, description: str | None = None) -> bool:
    """Return whether a column's name or `description` says that it is corrected for dust."""
    claim = r"de-?reddened|(extinction|reddening)[- ]corrected|corrected for \w* ?(extinc|redden)"
    denial = r"\b(not|un|non)[- ]?(de-?red|corrected|extinction)"
    is_claimed, is_denied = (re.search(text, description or "", re.I) for text in (claim, denial))
    return bool(_DEREDDENED_NAME.search(column.stem.lower()) or (is_claimed and not is_denied))


def _list_error_stems(stems: Iterable[str]) -> list[str]:
    error_stems = []
    for stem in filter(None, stems):
        error_stems += [pattern.format(stem) for pattern in ERROR_PATTERNS]
        if stem[-1] in "12":  # the error of r2 is rErr2
            error_stems += [pattern.format(stem[:-1]) + stem[-1] for pattern in ERROR_PATTERNS]
    return [stem for stem in error_stems if stem != "err"]


def _find_table_prefixes(names: Iterable[str]) -> set[str]:
    parts = (name.rpartition(".") for name in names)
    return {
        prefix
        for prefix, _, rest in parts
        if prefix and rest.lower() not in _PAIRED_SUFFIXES
        if _PREFIXED_NAME.fullmatch(rest) or _is_survey_table(prefix)
    }


def _is_survey_table(prefix: str) -> bool:
    survey, rest = _split_survey_tag(prefix)
    return bool(survey) and not 0 < len(rest) < 3  # "gaia_BP.RP" is a colour


def _split_survey_tag(text: str) -> tuple[str, str]:
    """Return the survey that `text` mentions, or "", and the rest without punctuation."""
    stripped = _PUNCTUATION.sub("", text)
    if tag := _SURVEY_TAG.search(stripped):
        survey = get_column_survey(ALIASES[tag[1].lower()])
        return survey, stripped[: tag.start()] + stripped[tag.end() :]
    if tag := _DELIMITED_TAG.search(text):
        rest = text[: tag.start()] + text[tag.end() :]
        return _DELIMITED_TAGS[(tag[1] or tag[2]).lower()], _PUNCTUATION.sub("", rest)
    return "", stripped


def _parse_name(name: str, position: int, prefixes: set[str], lower_names: set[str]) -> ColumnName:
    prefix, _, base = name.rpartition(".")
    if prefix not in prefixes:
        prefix, base = "", name
    suffix = ""
    if parts := _JOIN_SUFFIX.fullmatch(base):
        separator, side = parts["suffix"][0], parts["suffix"][1:].lower()
        # pandas suffixes both copies of a name, whereas ps1_y has no ps1_x beside it.
        partner = name.lower().removesuffix(side) + _PAIRED_SUFFIXES.get(side, "")
        is_band_index = parts["base"].lower() == "w"  # W_1 is a WISE band
        if (side.isdigit() and not is_band_index) or partner in lower_names:
            base, suffix = parts["base"], separator + side
    survey, stem = _split_survey_tag(base)
    survey = survey or _split_survey_tag(prefix)[0]
    return ColumnName(name, position, survey, prefix, suffix, base, stem)
