"""Assigning groups of magnitude columns to surveys, without ever guessing between systems."""

import re
from dataclasses import dataclass, replace

import numpy as np
from astropy import units as u
from astropy.table import Table

from hmead.catalogue.column_names import ColumnIndex
from hmead.catalogue.magnitude_columns import ColumnGroup, MagnitudeColumn
from hmead.errors import HmeadError
from hmead.surveys import REGISTRY, get_band_limits
from hmead.tables.columns import read_float_column

# Their bands' plain names are not offered as theirs unless the user or the table names the survey.
_OPT_IN_SURVEYS = ("decam",)
_MIN_DEPTH_GAP = 2.0  # mag between two surveys, for the errors to tell their columns apart
_MIN_ERROR_RATIO = 2.0

type Pairing = tuple[str, ColumnGroup]


@dataclass(frozen=True)
class SurveyAssignment:
    """The outcome of `assign_surveys`."""

    surveys: tuple[str, ...]  # those to read
    bands: dict[str, list[MagnitudeColumn]]
    chosen: dict[str, ColumnGroup]  # by survey
    ambiguous: list[ColumnGroup]
    likeliest: list[str]  # a survey for each convincing group
    possible: list[str]  # every survey that a convincing group could belong to


def assign_surveys(
    table: Table,
    index: ColumnIndex,
    groups: list[ColumnGroup],
    named: tuple[str, ...],
    implied: dict[str, str],
    has_manual_bands: bool,
) -> SurveyAssignment:
    """Decide which group holds each survey's magnitudes.

    Parameters
    ----------
    named
        The surveys that the user named.
    implied
        The surveys of the bands that the user mapped, each with its column's `ColumnName.origin`.
        The survey's other bands must come from the same table of a join.
    has_manual_bands
        Whether the user mapped any band. Unassigned groups are then not ambiguous.
    """
    signatures = {column.stem.lower() for column in index.columns.values()}
    signatures |= {column.name.lower() for column in index.columns.values()}
    signatures |= _find_vizier_catalogues(table)
    excluded = {
        survey
        for survey in _OPT_IN_SURVEYS
        if survey not in (*named, *implied)
        if not REGISTRY[survey].signatures & signatures
    }
    groups = [
        group
        if group.is_specific
        else replace(group, surveys=tuple(s for s in group.surveys if s not in excluded))
        for group in groups
    ]
    convincing = [group for group in groups if group.is_convincing]
    is_johnson_alone = not has_manual_bands and all(g.family == "johnson" for g in convincing)
    certain = {g: s for g in groups if (s := _identify_survey(g, signatures, is_johnson_alone))}
    surveys = named or tuple(dict.fromkeys([*implied, *certain.values()]))
    pairings = [
        (survey, group)
        for group in groups
        for survey in group.surveys
        if survey in surveys and group.get_bands(survey)
        if named or certain.get(group) == survey or (survey in implied and group not in certain)
        if all(
            m.column.origin in ("", implied.get(survey) or m.column.origin) for m in group.members
        )
    ]
    chosen, ambiguous = _choose_groups(table, pairings, certain)
    bands = _collect_bands(surveys, chosen, pairings)
    if not named and not has_manual_bands:
        ambiguous += [
            group
            for group in convincing
            if not set(group.surveys) & set(surveys) and group.family != "johnson"
        ]
    likeliest = [certain.get(group) or rank_surveys(group)[0] for group in convincing]
    for group in (group for group in ambiguous if group in certain):  # the other side of a join
        likeliest += [s for s in rank_surveys(group) if s != certain[group]][:1]
    return SurveyAssignment(
        surveys=surveys,
        bands=bands,
        chosen=chosen,
        ambiguous=ambiguous,
        likeliest=list(dict.fromkeys(likeliest)),
        possible=list(dict.fromkeys(s for group in convincing for s in rank_surveys(group))),
    )


def rank_surveys(group: ColumnGroup) -> list[str]:
    """Return the surveys that have all of a group's bands, or else any, the closest match first."""
    partial = [survey for survey in group.surveys if group.get_bands(survey)]
    complete = [survey for survey in partial if not group.count_foreign_bands(survey)]
    has_ks = any(member.spelling.lower() == "ks" for member in group.members)
    return sorted(
        complete or partial,
        key=lambda survey: (
            group.count_foreign_bands(survey),
            len(REGISTRY[survey].bands),
            has_ks == (survey == "ukidss"),
        ),
    )


def _find_vizier_catalogues(table: Table) -> set[str]:
    titles = [f"Name: {table.meta.get('name')}", *map(str, table.meta.get("comments", ()))]
    return {match[1] for title in titles if (match := re.match(r"Name: ([IV]+/\d+)/", title))}


def _identify_survey(
    group: ColumnGroup, signatures: set[str], is_johnson_alone: bool
) -> str | None:
    """Return the survey that a group must belong to, by its own names or its archive's others."""
    if group.is_specific and len(group.surveys) == 1:
        return group.surveys[0]
    if not group.is_convincing:
        return None
    if group.family == "gaia":
        has_colour = any(re.fullmatch(r"g?(bp|g)\W?g?rp|bp\W?g", name) for name in signatures)
        has_signature = has_colour or signatures & REGISTRY["gaia"].signatures
        return "gaia" if has_signature or group.by_letter.keys() & {"bp", "rp"} else None
    if group.family == "wise":
        return "wise"
    if group.family == "johnson":  # beside other photometry, B and R are often photographic
        return "johnson" if is_johnson_alone and "v" in group.by_letter else None
    matches = [
        survey
        for survey in group.surveys
        if REGISTRY[survey].signatures & signatures and not group.count_foreign_bands(survey)
        if survey != "iphas" or "ha" in group.by_letter
    ]
    if "iphas" in matches:
        return "iphas"
    return matches[0] if len(matches) == 1 else None


def _choose_groups(
    table: Table, pairings: list[Pairing], certain: dict[ColumnGroup, str]
) -> tuple[dict[str, ColumnGroup], list[ColumnGroup]]:
    """Greedily give each survey its best group. Also return the groups that remain ambiguous."""

    def score_pairing(survey: str, group: ColumnGroup) -> tuple[int, ...]:
        band_count = len(group.get_bands(survey)) - group.count_foreign_bands(survey)
        ownership = (certain.get(group) == survey) - (certain.get(group, survey) != survey)
        return group.is_convincing, group.is_specific, ownership, band_count, -group.style_rank

    chosen = _resolve_by_depth(table, pairings)
    ambiguous: list[ColumnGroup] = []
    for survey, group in sorted(
        pairings, key=lambda pairing: score_pairing(*pairing), reverse=True
    ):
        if survey in chosen or group in chosen.values() or group in ambiguous:
            continue
        competitors = [s for s, g in pairings if g is group and s != survey and s not in chosen]
        is_tied = any(
            score_pairing(other, group) == score_pairing(survey, group) for other in competitors
        )
        # A competitor that has no other group shows that this one holds two surveys' bands.
        is_mixed = certain.get(group) != survey and any(
            not any(
                s == other and g is not group and not g.count_foreign_bands(s) for s, g in pairings
            )
            for other in competitors
        )
        # The other table of a join, in which the same survey fits as well
        twins = [
            other
            for s, other in pairings
            if s == survey and other is not group and other not in chosen.values()
            if other.style_rank == group.style_rank
            and score_pairing(s, other)[:3] == score_pairing(s, group)[:3]
            if other.count_foreign_bands(s) <= group.count_foreign_bands(s)
            if not _has_same_values(table, group, other)
            if score_pairing(s, other) == score_pairing(s, group)
            or not _has_other_survey(other, s, pairings)
        ]
        if is_tied or is_mixed or twins:
            ambiguous += [each for each in (group, *twins) if each not in ambiguous]
        else:
            chosen[survey] = group
    return chosen, ambiguous


def _has_other_survey(group: ColumnGroup, survey: str, pairings: list[Pairing]) -> bool:
    return any(g is group and s != survey and not g.count_foreign_bands(s) for s, g in pairings)


def _has_same_values(table: Table, group: ColumnGroup, other: ColumnGroup) -> bool:
    """Return whether two groups are copies of one measurement, allowing for rounding."""
    for letter in group.by_letter.keys() & other.by_letter.keys():
        first, second = (
            _read_or_nan(table, g.by_letter[letter][0].column.name) for g in (group, other)
        )
        differences = np.abs(first - second)[np.isfinite(first - second)]
        if len(differences) and np.median(differences) > 0.001:
            return False
    return True


def _read_or_nan(table: Table, name: str | None) -> np.ndarray:
    """Read a column in mag, or all NaN if it is absent or not numeric."""
    if name is None:
        return np.full(len(table), np.nan)
    try:
        return read_float_column(table, name) * (1e-3 if table[name].unit == u.mmag else 1)
    except HmeadError:
        return np.full(len(table), np.nan)


def _resolve_by_depth(table: Table, pairings: list[Pairing]) -> dict[str, ColumnGroup]:
    """Tell apart two groups that each suit two surveys of very different depths.

    For the same stars, the shallower survey (2MASS) has much larger errors than the deeper one.
    """
    chosen: dict[str, ColumnGroup] = {}
    complete = [(s, g) for s, g in pairings if g.is_convincing and not g.count_foreign_bands(s)]
    for family in dict.fromkeys(group.family for _, group in complete):
        candidates = [(s, g) for s, g in complete if g.family == family]
        surveys, groups = (list(dict.fromkeys(side)) for side in zip(*candidates, strict=True))
        if (len(surveys), len(groups), len(candidates)) != (2, 2, 4):
            continue
        shared = [letter for letter in groups[0].by_letter if letter in groups[1].by_letter]
        if not shared:
            continue
        first, second = (group.by_letter[shared[0]][0] for group in groups)
        first_err, second_err = (_read_or_nan(table, member.error) for member in (first, second))
        has_both = (first_err > 0) & (second_err > 0) & (first_err < 1) & (second_err < 1)
        depths = [
            limits[1]
            for survey in surveys
            for band, members in groups[0].get_bands(survey).items()
            if first in members and (limits := get_band_limits(band))
        ]
        if not has_both.any() or abs(depths[0] - depths[1]) < _MIN_DEPTH_GAP:
            continue
        log_ratio = np.median(np.log(first_err[has_both] / second_err[has_both]))
        if abs(log_ratio) > np.log(_MIN_ERROR_RATIO):
            is_in_order = (log_ratio > 0) == (depths[0] < depths[1])
            chosen |= dict(zip(surveys, groups if is_in_order else groups[::-1], strict=True))
    return chosen


def _collect_bands(
    surveys: tuple[str, ...], chosen: dict[str, ColumnGroup], pairings: list[Pairing]
) -> dict[str, list[MagnitudeColumn]]:
    bands: dict[str, list[MagnitudeColumn]] = {}
    for survey in (survey for survey in surveys if survey in chosen):
        bands |= chosen[survey].get_bands(survey)
        # A band named in another style, as in r, i and Hamag, still belongs.
        for group in (g for s, g in pairings if s == survey and g not in chosen.values()):
            is_uncontested = sum(other is group for _, other in pairings) == 1
            extra = group.get_bands(survey)
            is_compatible = not (group.count_foreign_bands(survey) or bands.keys() & extra.keys())
            if is_uncontested and group.is_convincing and is_compatible:
                bands |= extra
    return {band: _select_observations(band, members) for band, members in bands.items()}


def _select_observations(band: str, members: list[MagnitudeColumn]) -> list[MagnitudeColumn]:
    """Return the columns that are independent observations of one measurement of `band`.

    Only a repeat index makes them so (Kmag1 and Kmag2, r and r2). Names that differ in case or
    punctuation are different measurements.
    """
    is_upper_case = band.partition("_")[2][0].isupper()
    members = [m for m in members if m.is_upper_case == is_upper_case] or members
    members = [member for member in members if member.error] or members
    by_repeat = {member.repeat: member for member in reversed(members)}
    if {"", "1"} <= by_repeat.keys():  # Kmag beside Kmag1 and Kmag2 is their mean
        return [by_repeat[""]]
    members = [member for member in members if by_repeat[member.repeat] is member]
    shares_errors = members[0].error and len({member.error for member in members}) < len(members)
    return members[:1] if shares_errors else members
