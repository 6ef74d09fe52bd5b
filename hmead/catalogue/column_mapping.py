"""Mapping a table's columns to bands, colours, positions, parallaxes and identifiers."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from astropy.table import Table

from hmead.catalogue.colours import (
    ColourColumn,
    find_colour_columns,
    make_colour_key,
    parse_colour_key,
    plan_derivations,
)
from hmead.catalogue.column_names import (
    ColumnIndex,
    get_band_letter,
    get_column_survey,
    is_dereddened,
)
from hmead.catalogue.magnitude_columns import ColumnGroup, find_magnitude_groups
from hmead.catalogue.other_columns import (
    ColumnMapping,
    find_other_columns,
    find_saved_bands,
    find_unused_columns,
)
from hmead.catalogue.spectroscopy import (
    LABEL_KEYS,
    LABELS,
    PAIR_KEYS,
    find_label_error,
    find_spectra,
)
from hmead.catalogue.survey_assignment import SurveyAssignment, assign_surveys, rank_surveys
from hmead.errors import HmeadError
from hmead.surveys import BAND_REGISTRY, REGISTRY, get_survey, parse_survey_names
from hmead.tables.astrometry import identify_gaia_release
from hmead.tables.columns import find_column
from hmead.utils.text import format_names

# A band or its error maps to several columns where it was observed more than once.
type Columns = Mapping[str, str | Sequence[str] | None]

OTHER_KEYS = ("ra", "dec", "l", "b", "parallax", "parallax_err", "ruwe", "id", *LABEL_KEYS)
GAIA_DR2 = "gaiadr2"
_NON_BAND_KEYS = (*OTHER_KEYS, *PAIR_KEYS)
_KEY_SPELLINGS = {key.lower(): key for key in (*BAND_REGISTRY, *_NON_BAND_KEYS)} | {
    "2mass_k": "2mass_Ks",
    "vista_k": "vista_Ks",
    "plx": "parallax",
    "fe_h": "feh",
}


@dataclass(frozen=True)
class ColumnGuess:
    """How `read_catalogue` would interpret a table's columns.

    Attributes
    ----------
    columns : tuple of str
        All of the table's columns.
    mapping : dict
        The columns of each key. It can be edited, and passed back as `columns`.
    ambiguous : dict
        The bands that each ambiguous column could be.
    candidates : tuple of str
        The surveys that some columns could belong to, the likeliest first.
    suggested : tuple of str
        The likeliest surveys, for the user to confirm.
    unused : tuple of str
        Columns that look like a magnitude, colour, parallax or position, but are not mapped.
    problem : str
        Why the table cannot be read as it is; "" if it can.
    """

    columns: tuple[str, ...]
    mapping: ColumnMapping
    ambiguous: dict[str, tuple[str, ...]]
    candidates: tuple[str, ...]
    suggested: tuple[str, ...]
    unused: tuple[str, ...]
    problem: str

    @property
    def magnitude_bands(self) -> tuple[str, ...]:
        """The bands that have columns of their own."""
        return tuple(filter(_is_band_key, self.mapping))

    @property
    def bands(self) -> tuple[str, ...]:
        """The catalogue's bands, with those that colours give."""
        return _list_bands(self.mapping)

    @property
    def surveys(self) -> tuple[str, ...]:
        """The names of the surveys of `bands`."""
        return tuple(dict.fromkeys(s.name for band in self.bands if (s := get_survey(band))))


def guess_columns(
    table: Table,
    surveys: str | Iterable[str] | None = None,
    columns: Columns | None = None,
    extra_bands: Iterable[str] = (),
) -> ColumnGuess:
    """Map a table's columns as `read_catalogue` would. Ambiguity is reported, not raised.

    Parameters
    ----------
    table : Table
    surveys, columns, extra_bands
        As for `read_catalogue`.

    Returns
    -------
    ColumnGuess

    Raises
    ------
    HmeadError
        If `surveys` or `columns` names something that does not exist.
    """
    requested = parse_survey_names(surveys)
    named = tuple(dict.fromkeys(map(get_column_survey, requested)))
    manual = _parse_manual_mapping(
        table, {band: band for band in extra_bands} | dict(columns or {})
    )
    manual_bands = {
        band: names[0]
        for key, names in manual.items()
        for band in parse_colour_key(key) or ([key] if _is_band_key(key) else [])
        if names and get_survey(band)
    }
    saved_bands = find_saved_bands(table)
    index = ColumnIndex(table.colnames)
    taken = {name for names in manual.values() for name in names} | set(saved_bands)
    colours = [c for c in find_colour_columns(table, index) if c.column.name not in taken]
    colour_letters = [(colour.blue, colour.red) for colour in colours]
    taken |= {colour.column.name for colour in colours}
    groups = find_magnitude_groups(index, taken, named, colour_letters)
    assignment = assign_surveys(
        table,
        index,
        groups,
        named,
        implied={get_column_survey(b): index.columns[n].origin for b, n in manual_bands.items()},
        has_manual_bands=any(map(_is_band_key, manual)) or bool(saved_bands),
    )

    mapping: ColumnMapping = {}
    for band, members in assignment.bands.items():
        mapping[band] = tuple(member.column.name for member in members)
        mapping[f"{band}_err"] = tuple(member.error for member in members if member.error)
    mapping |= _map_colours(index, colours, assignment, manual)
    if _is_gaia_dr2(table, mapping, requested, manual_bands):
        mapping = {key.replace("gaia_", f"{GAIA_DR2}_"): names for key, names in mapping.items()}
    for band in saved_bands:
        if not named or get_column_survey(band) in named:
            mapping |= {band: (band,), f"{band}_err": (f"{band}_err",)}
    mapping |= find_other_columns(table, index, manual) | _map_spectra(table, manual)
    mapping = _apply_manual_mapping(mapping, manual, index)
    mapping = _sort_mapping(mapping, assignment.surveys, saved_bands)

    ambiguous = {
        member.column.name: tuple(
            band
            for survey in rank_surveys(group)
            for band in REGISTRY[survey].band_names
            if get_band_letter(band) == member.letter
        )
        for group in assignment.ambiguous
        for member in group.members
    }
    likeliest = [*filter(None, map(get_column_survey, saved_bands)), *assignment.likeliest]
    if any(key.startswith(GAIA_DR2) for key in mapping):
        likeliest = [GAIA_DR2 if survey == "gaia" else survey for survey in likeliest]
    photometry = [name for group in groups if group.is_convincing for name in group.names]
    photometry += [*saved_bands, *(colour.column.name for colour in colours)]
    return ColumnGuess(
        columns=tuple(table.colnames),
        mapping=mapping,
        ambiguous=ambiguous,
        candidates=tuple(dict.fromkeys([*likeliest, *assignment.possible])),
        suggested=tuple(dict.fromkeys(likeliest)),
        unused=find_unused_columns(table, index, mapping, photometry),
        problem=_describe_ambiguity(assignment, named)
        or _describe_problem(table, index, mapping, named, likeliest),
    )


def _is_band_key(key: str) -> bool:
    return not (key in _NON_BAND_KEYS or key.endswith("_err") or parse_colour_key(key))


def _list_bands(mapping: ColumnMapping) -> tuple[str, ...]:
    """Return the mapped bands, with each derived band in its survey's order."""
    bands = list(filter(_is_band_key, mapping))
    for band, parent, *_ in plan_derivations(bands, mapping):
        order = survey.band_names if (survey := get_survey(parent)) else ()
        relatives = [index for index, other in enumerate(bands) if other in order]
        later = [
            i for i in relatives if band in order and order.index(bands[i]) > order.index(band)
        ]
        bands.insert(later[0] if later else relatives[-1] + 1, band)
    return tuple(bands)


def _parse_manual_mapping(table: Table, columns: Columns) -> ColumnMapping:
    mapping = {}
    for raw_key, names in columns.items():
        stem = re.sub(r"_err(or)?$", "", raw_key.strip(), flags=re.I)
        key = _parse_key(stem) + ("_err" if stem != raw_key.strip() else "")
        if isinstance(names, str):
            names = [names] if names in table.colnames else names.split(",")
        mapping[key] = tuple(find_column(table, n) for n in names or () if n.strip())
    return mapping


def _parse_key(stem: str) -> str:
    """Return the standard spelling of a key. An unknown key is a filter of the user's."""
    if stem.lower() in _KEY_SPELLINGS:
        return _KEY_SPELLINGS[stem.lower()]
    blue, _, red = stem.lower().partition("-")
    if "_" not in red:  # gaia_BP-RP
        red = f"{blue.partition('_')[0]}_{red}"
    if {blue, red} <= _KEY_SPELLINGS.keys():
        return make_colour_key(_KEY_SPELLINGS[blue], _KEY_SPELLINGS[red])
    if suggestions := get_close_matches(stem, _NON_BAND_KEYS, 1, 0.85):
        raise HmeadError(f"{stem} is not a key of columns. Did you mean {suggestions[0]}?")
    return stem


def _map_colours(
    index: ColumnIndex,
    colours: list[ColourColumn],
    assignment: SurveyAssignment,
    manual: ColumnMapping,
) -> ColumnMapping:
    """Give each colour to the closest survey in the table that has both of its bands."""
    anchors = {band: members[0].column for band, members in assignment.bands.items()}
    anchors |= {key: index.columns[names[0]] for key, names in manual.items() if names}
    dropped = {key for key, names in manual.items() if not names}
    mapping: ColumnMapping = {}
    for colour in colours:
        column, candidates = colour.column, []
        for band, anchor in anchors.items():
            survey = get_survey(band)
            if survey is None or column.survey not in ("", get_column_survey(band)):
                continue
            by_letter = {get_band_letter(name): name for name in survey.band_names}
            is_same_table = anchor.origin == column.origin or not (anchor.origin and column.origin)
            if is_same_table and {colour.blue, colour.red} <= by_letter.keys():
                distance = abs(anchor.position - column.position)
                candidates.append((distance, by_letter[colour.blue], by_letter[colour.red]))
        if not candidates:
            continue
        _, blue, red = min(candidates)
        key = make_colour_key(blue, red)
        if key not in mapping and not dropped & {blue, red}:
            mapping[key] = (column.name,)
            mapping[f"{key}_err"] = _find_colour_errors(index, colour, get_column_survey(blue))
    return mapping


def _find_colour_errors(index: ColumnIndex, colour: ColourColumn, survey: str) -> tuple[str, ...]:
    """Return a colour's own error column or, failing that, those of both its bands."""
    if colour.error:
        return (colour.error,)
    styles = REGISTRY[survey].column_styles
    patterns = ["e{x}mag", *(error for style in styles for error in style.errors)]
    errors = [
        index.find_column(
            *(p.format(x=x, n="") for p in patterns), survey=survey, near=colour.column.name
        )
        for x in (colour.blue, colour.red)
    ]
    return tuple(map(str, errors)) if all(errors) else ()


def _is_gaia_dr2(
    table: Table, mapping: ColumnMapping, requested: tuple[str, ...], manual_bands: Iterable[str]
) -> bool:
    """Return whether the Gaia magnitudes are DR2's. A band that the user mapped decides."""
    manual_surveys = {survey.name for band in manual_bands if (survey := get_survey(band))}
    names = [names[0] for key, names in mapping.items() if key.startswith("gaia_") and names]
    if GAIA_DR2 in (*requested, *manual_surveys):
        return True
    if "gaia" in manual_surveys or not names:
        return False
    return identify_gaia_release(table, names[0]) == "DR2"


def _map_spectra(table: Table, manual: ColumnMapping) -> ColumnMapping:
    """Map the spectra. A label that the user mapped keeps nothing of the column it replaces."""
    mapping = find_spectra(table)
    for label in manual.keys() & set(LABELS):
        if manual[label] != mapping.get(label):
            mapping = {key: names for key, names in mapping.items() if label not in key}
            mapping[f"{label}_err"] = manual[label] and find_label_error(table, manual[label][0])
    return mapping


def _apply_manual_mapping(
    mapping: ColumnMapping, manual: ColumnMapping, index: ColumnIndex
) -> ColumnMapping:
    """Override `mapping`, and find the error of each column that the user mapped without one."""
    mapping = mapping | manual
    for key, names in manual.items():
        has_error = key == "parallax" or _is_band_key(key) or parse_colour_key(key)
        if has_error and f"{key}_err" not in manual:
            errors = [index.find_error(name) for name in names]
            if all(errors):
                mapping[f"{key}_err"] = tuple(map(str, errors))
            elif key != "parallax":
                mapping[f"{key}_err"] = ()
    return {key: names for key, names in mapping.items() if names}


def _sort_mapping(
    mapping: ColumnMapping, surveys: tuple[str, ...], saved_bands: list[str]
) -> ColumnMapping:
    """Order the keys as bands, colours and the rest. Colours that give no band are dropped."""
    standard = [b for survey in surveys for b in BAND_REGISTRY if get_column_survey(b) == survey]
    candidates = dict.fromkeys((*saved_bands, *standard, *mapping))
    bands = [key for key in candidates if key in mapping and _is_band_key(key)]
    colours = [derivation.colour_key for derivation in plan_derivations(bands, mapping)]
    keys = [*(key + end for key in (*bands, *colours) for end in ("", "_err")), *_NON_BAND_KEYS]
    return {key: mapping[key] for key in keys if key in mapping}


def _describe_ambiguity(assignment: SurveyAssignment, named: tuple[str, ...]) -> str:
    groups = assignment.ambiguous
    if not groups:
        return ""

    def describe_group(group: ColumnGroup) -> str:
        surveys = [survey for survey in named if survey in group.surveys] or rank_surveys(group)
        alternative = " or another system" if len(surveys) == 1 else ""
        return f"{', '.join(group.names)} could be {' or '.join(surveys)}{alternative}"

    origins = dict.fromkeys(member.column.origin for group in groups for member in group.members)
    origins.pop("", None)
    question = "the photometric system"
    if len(origins) > 1:
        question = f"which survey is {' and which is '.join(origins)}"
    if named:
        surveys = [s for s in rank_surveys(groups[0]) if s in named] or rank_surveys(groups[0])
        band, members = next(iter(groups[0].get_bands(surveys[0]).items()))
        example = f"--column {band}={members[0].column.name}"
        advice = f"Map them by hand, as in {example} (columns= in Python)."
    else:
        example = "--survey " + " --survey ".join(assignment.likeliest)
        advice = f"Name the surveys, as in {example} (surveys= in Python)."
    return f"The names do not tell {question}: {'; '.join(map(describe_group, groups))}. {advice}"


def _describe_problem(
    table: Table,
    index: ColumnIndex,
    mapping: ColumnMapping,
    named: tuple[str, ...],
    likeliest: list[str],
) -> str:
    bands = list(filter(_is_band_key, mapping))
    absent = [survey for survey in named if survey not in map(get_column_survey, bands)]
    magnitudes = [name for band in bands for name in mapping[band]]
    suspects = table.colnames if absent or len(_list_bands(mapping)) < 2 else magnitudes
    if names := [n for n in suspects if is_dereddened(index.columns[n], table[n].info.description)]:
        return (
            f"The magnitudes in {', '.join(names)} are already dereddened, so they hold no "
            "dust to measure. Give the observed magnitudes."
        )
    if absent or not bands:
        hint = f" They look like {' and '.join(dict.fromkeys(likeliest))}." if likeliest else ""
        example = REGISTRY[absent[0] if absent else "iphas"].band_names[0]
        return (
            f"No {' or '.join(absent) + ' ' if absent else ''}magnitudes found among the columns: "
            f"{format_names(table.colnames)}{hint} Map columns by hand, as in --column "
            f"{example}=NAME (columns= in Python)."
        )
    used = magnitudes + [name for band in bands for name in mapping.get(f"{band}_err", ())]
    for name in used:
        duplicates = {n for n in table.colnames if re.fullmatch(rf"{re.escape(name)}#\d+", n)}
        if magnitudes.count(name) > 1:
            return f"Column {name} is mapped to two bands."
        if not duplicates <= set(used):
            return f"Two columns are called {name}. Rename one, so that it is clear which is which."
    for band in bands:
        if len(mapping.get(f"{band}_err", mapping[band])) != len(mapping[band]):
            return f"Give as many columns for {band}_err as for {band}."
    return ""
