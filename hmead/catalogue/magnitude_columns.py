"""Finding the columns whose names look like magnitudes, in groups that share a naming style."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from hmead.catalogue.column_names import (
    ColumnIndex,
    ColumnName,
    get_band_letter,
    get_column_survey,
)
from hmead.surveys import REGISTRY, ColumnStyle

# Spellings of a band in a column's name, and the letter of `get_band_letter` that each means
BAND_SPELLINGS = {
    letter: letter
    for survey in REGISTRY.values()
    for letter in map(get_band_letter, survey.band_names)
} | {"ks": "k", "halpha": "ha", "h-alpha": "ha", "hα": "ha", "rc": "r", "ic": "i"}
BAND_SPELLINGS |= {"gbp": "bp", "grp": "rp"}
_BY_WAVELENGTH = " u b bp g v r ha rp i z y j h k w1 w2 "
_SURVEYS = [survey for name, survey in REGISTRY.items() if get_column_survey(name) == name]
# A bare name may as well be a radius, a redshift or an absolute magnitude.
_BARE_STYLES = (ColumnStyle("{x}{n}"), ColumnStyle("m{x}{n}"))
# Each style, the preferred first, with the surveys whose archives alone use it
_STYLES = {
    style: tuple(survey.name for survey in _SURVEYS if style in survey.column_styles)
    for style in (
        *(style for survey in _SURVEYS for style in survey.column_styles),
        ColumnStyle("{x}psfmag{n}"),
        ColumnStyle("magpsf{x}{n}", ("magerrpsf{x}{n}",)),
        ColumnStyle("{x}mag{n}"),
        ColumnStyle("mag{x}{n}", ("magerr{x}{n}",)),
        *_BARE_STYLES,
    )
}
_FAMILY_OF_LETTER = {
    **dict.fromkeys(("bp", "rp"), "gaia"),
    **dict.fromkeys(("j", "h", "k"), "infrared"),
    **dict.fromkeys(("b", "v"), "johnson"),
    **dict.fromkeys(("w1", "w2"), "wise"),
    "ha": "optical",
}


class MagnitudeColumn(NamedTuple):
    """One column of magnitudes."""

    column: ColumnName
    error: str | None
    letter: str  # as from `get_band_letter`
    spelling: str  # of the band, as the name has it
    repeat: str  # the index of a repeated observation, or ""

    @property
    def is_upper_case(self) -> bool:
        return self.spelling[0].isupper()


@dataclass(frozen=True, eq=False)
class ColumnGroup:
    """Magnitudes of one naming style, family of bands and joined table, and so of one survey."""

    by_letter: dict[str, list[MagnitudeColumn]]
    surveys: tuple[str, ...]  # all that it could belong to
    family: str
    is_specific: bool  # whether the names themselves rule other surveys out
    is_convincing: bool  # whether it is surely photometry, and not a stray column called z or r
    style_rank: int  # lower is preferred

    @property
    def members(self) -> list[MagnitudeColumn]:
        return [member for members in self.by_letter.values() for member in members]

    @property
    def names(self) -> list[str]:
        return [member.column.name for member in self.members]

    def get_bands(self, survey: str) -> dict[str, list[MagnitudeColumn]]:
        """Return the group's columns for each band of `survey` that it has."""
        letters = {band: get_band_letter(band) for band in REGISTRY[survey].band_names}
        return {band: self.by_letter[x] for band, x in letters.items() if x in self.by_letter}

    def count_foreign_bands(self, survey: str) -> int:
        """Return how many of the group's bands `survey` does not have."""
        return len(self.by_letter) - len(self.get_bands(survey))


def find_magnitude_groups(
    index: ColumnIndex,
    excluded: Collection[str] = (),
    named_surveys: Iterable[str] = (),
    colours: Collection[tuple[str, str]] = (),
) -> list[ColumnGroup]:
    """Group the columns that look like magnitudes.

    Parameters
    ----------
    excluded
        Names of columns to ignore.
    named_surveys
        The surveys that the user named, which decide whose G or R a column is if nothing else does.
    colours
        The (blue, red) letters of the table's colour columns.
    """
    named_families = {REGISTRY[survey].family for survey in named_surveys}
    colour_letters = {letter for colour in colours for letter in colour}
    groups = []
    for rank, (style, owners) in enumerate(_STYLES.items()):
        members = [m for m in _find_members(index, style, owners) if m.column.name not in excluded]
        by_source: dict[tuple[str, str, str], list[MagnitudeColumn]] = defaultdict(list)
        for member in members:
            tag, prefix = member.column.survey, member.column.prefix
            if tag or owners:
                family = REGISTRY[tag or owners[0]].family
            else:
                siblings = [
                    m for m in members if (m.column.survey, m.column.prefix) == ("", prefix)
                ]
                family = _classify_family(member, siblings, named_families, colour_letters)
            by_source[tag, prefix, family].append(member)
        for (tag, _, family), relatives in by_source.items():
            allowed = (tag,) if tag else owners or REGISTRY
            surveys = tuple(s.name for s in _SURVEYS if s.family == family and s.name in allowed)
            groups += [
                ColumnGroup(
                    by_letter={m.letter: [o for o in side if o.letter == m.letter] for m in side},
                    surveys=surveys,
                    family=family,
                    is_specific=bool(tag or owners),
                    is_convincing=_is_convincing(side, style, colour_letters),
                    style_rank=rank - len(_STYLES) if tag else rank,
                )
                for side in _split_join(relatives)
            ]
    return [group for group in groups if any(map(group.get_bands, group.surveys))]


def _is_convincing(
    members: list[MagnitudeColumn], style: ColumnStyle, colour_letters: set[str]
) -> bool:
    letters, column = {member.letter for member in members}, members[0].column
    if style not in _BARE_STYLES:
        return True
    if letters == {"z"} and column.prefix:  # a joined spectroscopic table's redshift
        return False
    letters -= {"y", "z"}
    has_colour = letters & colour_letters or (letters == {"g"} and "bp" in colour_letters)
    has_errors = any(member.error for member in members)
    return bool(column.survey or has_errors or len(letters) > 1 or has_colour)


def _find_members(
    index: ColumnIndex, style: ColumnStyle, owners: tuple[str, ...]
) -> Iterator[MagnitudeColumn]:
    """Yield the columns that are named in `style`."""
    owned_letters = {get_band_letter(b) for owner in owners for b in REGISTRY[owner].band_names}
    has_d_errors = sum(bool(index.get_columns(f"d{x}")) for x in "grijhk") > 1
    for (x, letter), n in product(BAND_SPELLINGS.items(), ("", "1", "2")):
        if owners and letter not in owned_letters:
            continue
        if x + n == "h2" and not index.get_columns(style.magnitude.format(x=x, n="1")):
            continue  # UKIDSS GPS also has a narrow filter for molecular hydrogen
        for column in index.get_columns(style.magnitude.format(x=x, n=n)):
            if _is_homonym(index, column, is_archive_style=bool(owners)):
                continue
            other_stems = () if owners else (x + n, f"{x}mag{n}", f"mag{x}{n}")
            error_stems = [error.format(x=x, n=n) for error in style.errors]
            if has_d_errors and not owners and not n:
                error_stems.append(f"d{x}")
            error = index.find_error(column.name, other_stems, error_stems)
            needs_error = style == _BARE_STYLES[1] or (
                style in _BARE_STYLES and (n or x[1:] == "c")
            )
            if error or not needs_error:
                start = style.magnitude.replace("{n}", n).index("{x}")
                yield MagnitudeColumn(column, error, letter, column.stem[start : start + len(x)], n)


def _is_homonym(index: ColumnIndex, column: ColumnName, is_archive_style: bool) -> bool:
    """Return whether a column only shares its name, ignoring case, with a magnitude."""
    stem = column.stem

    def has_any(*stems: str) -> bool:
        return index.find_column(*stems, survey=column.survey, near=column.name) is not None

    if stem.lower() in ("b", "u", "v") and not column.survey:
        longitudes = [other.stem for other in index.get_columns("l")]
        is_latitude = stem.lower() == "b" and (
            stem.translate(str.maketrans("bB", "lL")) in longitudes
            or (stem == "b" and bool(longitudes))
        )
        is_velocity = stem.lower() != "b" and has_any("v") and has_any("w")
        return (is_latitude and not index.find_error(column.name)) or is_velocity
    if stem.lower() == "grp":  # G_RP is a magnitude only beside G_BP
        return not has_any("gbp")
    if stem[1:].lower() != "pmag":
        return False
    # In VizieR, rpmag is SDSS's PSF magnitude, rPmag its Petrosian magnitude, RPmag Gaia's RP,
    # and Zpmag VISTA's Petrosian magnitude.
    if stem[0].islower() and stem[1] == "P":
        return True
    if stem[0].lower() == "r":
        is_gaia = not has_any("gpmag", "ipmag") or (has_any("bpmag") and stem.startswith("RP"))
        return is_gaia == is_archive_style
    return stem[0].lower() == "z" and (stem[:2] == "Zp" or not has_any("gpmag", "rpmag", "ipmag"))


def _classify_family(
    member: MagnitudeColumn,
    members: list[MagnitudeColumn],
    named_families: set[str],
    colour_letters: set[str],
) -> str:
    """Return the family of a band whose name mentions no survey, judging by the other `members`."""
    if member.letter in _FAMILY_OF_LETTER:
        return _FAMILY_OF_LETTER[member.letter]
    letters = {other.letter for other in members}
    lower_letters = {other.letter for other in members if not other.is_upper_case}
    has_optical, has_infrared = letters & {"u", "r", "i"}, letters & {"j", "h", "k"}
    has_lower_optical = bool(lower_letters & {"u", "r", "i"})
    if member.letter == "g":
        is_gaia = _is_gaia_g(member, members, named_families, colour_letters)
        return "gaia" if is_gaia else "optical"
    if member.letter in ("z", "y"):
        if member.is_upper_case and has_lower_optical:
            return "infrared"
        is_in_series = (
            has_optical and "g" in letters and (member.letter == "z" or "u" not in letters)
        )
        is_marked_by_case = not member.is_upper_case and letters != lower_letters
        return "optical" if is_in_series or is_marked_by_case or not has_infrared else "infrared"

    # u, r and i, or U, R and I
    if len(member.spelling) > 1 or (member.is_upper_case and has_lower_optical):
        return "johnson"
    if len(named_families & {"johnson", "optical"}) == 1:
        is_marked_by_case = not member.is_upper_case and letters != lower_letters
        return "johnson" if "johnson" in named_families and not is_marked_by_case else "optical"
    same_case = [other for other in members if other.is_upper_case == member.is_upper_case]
    g_is_gaia = [
        _is_gaia_g(other, members, named_families, colour_letters)
        for other in same_case
        if other.letter == "g"
    ]
    if not all(g_is_gaia) or any(other.letter == "ha" for other in members):
        return "optical"
    has_johnson = any(other.letter in ("b", "v") for other in same_case)
    is_capitalised = member.is_upper_case and not member.column.stem.isupper()
    return "johnson" if has_johnson or (is_capitalised and g_is_gaia) else "optical"


def _is_gaia_g(
    member: MagnitudeColumn,
    members: list[MagnitudeColumn],
    named_families: set[str],
    colour_letters: set[str],
) -> bool:
    """Return whether a column called g or G is Gaia's G, and not an optical survey's g."""
    optical = [other for other in members if other.letter in ("u", "r", "i")]
    gaia = [other for other in members if other.letter in ("bp", "rp")]
    has_gaia = bool(gaia) or bool(colour_letters & {"bp", "rp"})
    g_cases = {other.is_upper_case for other in members if other.letter == "g"}
    if len(g_cases) > 1:
        return member.is_upper_case
    if not optical:
        return has_gaia or (member.is_upper_case and "optical" not in named_families)
    if any(other.is_upper_case != member.is_upper_case for other in optical):
        return member.is_upper_case or (has_gaia and all(o.is_upper_case for o in optical))
    if not has_gaia:
        return "gaia" in named_families and "optical" not in named_families
    if member.is_upper_case and not member.column.stem.isupper():
        return True
    if not gaia:
        return member.is_upper_case and len(optical) == 1
    return _find_closest(member, optical + gaia) in gaia


def _find_closest(member: MagnitudeColumn, others: list[MagnitudeColumn]) -> MagnitudeColumn:
    """Return the one of `others` that is closest to `member` in the table; the later, if tied."""
    offsets = [other.column.position - member.column.position for other in others]
    return others[offsets.index(min(offsets, key=lambda offset: (abs(offset), offset < 0)))]


def _split_join(members: list[MagnitudeColumn]) -> list[list[MagnitudeColumn]]:
    """Split by join suffix.

    A band that only one table has gets no suffix. It goes with the previous column if it continues
    that column's sequence of wavelengths, and otherwise with the next that has a suffix.
    """
    members = sorted(members, key=lambda member: member.column.position)
    suffixed_letters = {member.letter for member in members if member.column.suffix}
    sides: dict[str, list[MagnitudeColumn]] = defaultdict(list)
    side = ""
    for index, member in enumerate(members):
        if member.letter in suffixed_letters:
            side = member.column.suffix
        elif not (side and is_redder(member.letter, members[index - 1].letter)):
            side = next((m.column.suffix for m in members[index:] if m.column.suffix), side)
        sides[side].append(member)
    return list(sides.values())


def is_redder(letter: str, other: str) -> bool:
    """Return whether band `letter` has a longer wavelength than band `other`."""
    return letter in _BY_WAVELENGTH.partition(f" {other} ")[2].split()
