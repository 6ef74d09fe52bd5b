"""The archives' own quality flags, for single measurements and for whole rows."""

import re
from collections.abc import Mapping

import numpy as np
from astropy.table import Table

from hmead.catalogue.column_names import ColumnIndex, ColumnName, get_band_letter, get_column_survey
from hmead.catalogue.core import Status
from hmead.catalogue.gaia_photometry import compute_expected_excess
from hmead.errors import HmeadError
from hmead.surveys import BAND_REGISTRY
from hmead.tables.columns import read_float_column

GALAXY = "a galaxy, by the catalogue's flag"
NOISE = "noise or an artefact, by the catalogue's flag"
POOR = "poor photometry, by the catalogue's flag"
SECONDARY = "a secondary detection, by the catalogue's flag"

# The morphological classes of the CASU pipeline, which these surveys share
_CASU_SURVEYS = ("iphas", "ukidss", "vista")
_CASU_CLASS_STEMS = ("mergedclass", "mergedclass1", "mergedclass2", "mclass")
_CASU_STAR, _CASU_GALAXY, _CASU_NOISE, _CASU_SATURATED = (-1, -2), (1, -3), 0, -9
_IPHAS_BRIGHT_NEIGHBOUR, _IPHAS_SATURATED, _IPHAS_MIN_SEVERE = 1, 8, 64  # errBits
_WFCAM_MIN_SEVERE, _WFCAM_SATURATED = 256, 1 << 16  # ppErrBits
_SDSS_SATURATED = 1 << 18  # flags
_PS1_EXTENDED, _PS1_EXTENDED_ELSEWHERE, _PS1_SUSPECT = 1, 2, 64 | 128  # qualityFlag
_PS1_MIN_UNMASKED_FRACTION = 0.85
_PS1_MAX_PSF_MINUS_KRON = 0.05  # mag, for a star (Farrow et al. 2014)
_DES_MIN_SEVERE = 4  # SExtractor's flags

type StatusFlags = list[tuple[np.ndarray, Status]]
type RowFlags = list[tuple[np.ndarray, str]]


class FlagReader:
    """Reads whichever flag columns a table has, and records in `used` which it read.

    In a joined table, a survey's flags are those closest to its magnitudes in `mapping`.
    """

    def __init__(self, table: Table, mapping: Mapping[str, tuple[str, ...]]) -> None:
        self.table, self.index = table, ColumnIndex(table.colnames)
        self.used: dict[str, None] = {}
        self._mapping = mapping
        self._anchors = {get_column_survey(key): mapping[key][0] for key in reversed(list(mapping))}

    def classify_measurements(self, band: str, column: str) -> StatusFlags:
        """Return masks of rows with the status that their flags give; later entries prevail."""
        survey, x = get_column_survey(band) if band in BAND_REGISTRY else "", get_band_letter(band)
        repeat = "".join(re.findall("[12]", self.index.columns[column].stem)[:1])
        statuses: StatusFlags = []
        if survey == "2mass":
            statuses = self._classify_2mass("jhk".index(x))
        elif survey == "wise":
            quality = self._read_letter(survey, int(x[1]) - 1, 4, "phqual", "qph")
            contamination = self._read_letter(survey, int(x[1]) - 1, 4, "ccflags", "ccf")
            is_rejected = np.isin(quality, ("x", "z")) | ~np.isin(contamination, ("", "0"))
            statuses = [(is_rejected, Status.NOT_OBSERVED), (quality == "u", Status.TOO_FAINT)]
        elif survey in _CASU_SURVEYS:
            statuses = self._classify_casu(survey, x, repeat)
        elif survey == "sdss":
            # `flags` combines the bands. Where there is a `clean`, that already rejects the row.
            stems = (
                [f"flags{x}"]
                if self.index.find_column("clean", survey=survey)
                else [f"flags{x}", "flags"]
            )
            statuses = [(self._read_bits(survey, *stems) & _SDSS_SATURATED > 0, Status.SATURATED)]
        elif survey == "ps1":
            unmasked = self._read_numbers(survey, f"{x}qfperfect")
            is_masked = (unmasked >= 0) & (unmasked < _PS1_MIN_UNMASKED_FRACTION)
            statuses = [(is_masked, Status.NOT_OBSERVED)]
        elif survey == "decam":
            statuses = [
                (self._read_bits(survey, f"flags{x}") >= _DES_MIN_SEVERE, Status.NOT_OBSERVED)
            ]
        if (limit_column := f"l_{column}") in self.table.colnames:  # VizieR's mark of a limit
            self.used[limit_column] = None
            statuses.append((np.isin(self._read_cells(limit_column), ("<", ">")), Status.TOO_FAINT))
        return statuses

    def classify_rows(self) -> RowFlags:
        """Return masks of rows with the reason why they cannot be used; later entries prevail."""
        surveys = self._anchors.keys()
        reasons = self._classify_morphology()
        if "sdss" in surveys:
            object_type = self._read_text("sdss", "type", "class", "cl")
            reasons += [
                (np.isin(self._read_text("sdss", "clean"), ("0", "0.0", "false")), POOR),
                (self._read_numbers("sdss", "mode") > 1, SECONDARY),
                (np.isin(object_type, ("3", "3.0", "galaxy", "qso")), GALAXY),
            ]
        if "ps1" in surveys:
            quality = self._read_bits("ps1", "qual", "qualityflag")
            reasons += [
                (quality & _PS1_SUSPECT > 0, POOR),
                (self._find_ps1_galaxies(quality), GALAXY),
                (self._read_numbers("ps1", "nd", "ndetections") < 2, NOISE),
            ]
        if "2mass" in surveys:
            reasons += [
                (self._read_bits("2mass", "galcontam", "xflg") == 1, GALAXY),
                (self._read_bits("2mass", "mpflg", "aflg") == 1, NOISE),
            ]
        for survey in (survey for survey in ("ukidss", "vista") if survey in surveys):
            primary, frame = (self._read_numbers(survey, s) for s in ("priorsec", "framesetid"))
            stems = ("mode", "m") if self.index.find_column("ugps") else ("mode",)
            reasons += [
                ((primary > 0) & (frame > 0) & (primary != frame), SECONDARY),
                (self._read_bits(survey, *stems) == 2, SECONDARY),
            ]
        return reasons

    def read_gaia_excess(self, g_column: str, colour: np.ndarray) -> np.ndarray | None:
        """Return Gaia's uncorrected flux excess factor, or None if the table has no such column."""
        uncorrected = ("photbprpexcessfactor", "ebp/rp", "ebr/rp", "excessfactor")
        corrected = (
            "photbprpexcessfactorcorrected",
            "photbprpexcessfactorcorr",
            "ebp/rpcorr",
            "cstar",
        )
        name = self.index.find_column(*uncorrected, *corrected, survey="gaia", near=g_column)
        if name is None:
            return None
        self.used[name] = None
        excess = read_float_column(self.table, name)
        is_corrected = self.index.columns[name].stem.lower() in corrected
        return excess + compute_expected_excess(colour) if is_corrected else excess

    def _classify_2mass(self, band_index: int) -> StatusFlags:
        quality = self._read_letter("2mass", band_index, 3, "phqual", "qflg")
        read_flag = self._read_letter("2mass", band_index, 3, "rdflg", "rflg")
        contamination = self._read_letter("2mass", band_index, 3, "ccflg", "cflg")
        return [
            (np.isin(quality, ("e", "f", "x")), Status.NOT_OBSERVED),
            (~np.isin(contamination, ("", "0")), Status.NOT_OBSERVED),
            ((quality == "u") | (read_flag == "0"), Status.TOO_FAINT),
            (np.isin(read_flag, ("6", "9")), Status.NOT_OBSERVED),  # detected, but not measured
            (read_flag == "3", Status.SATURATED),
        ]

    def _classify_casu(self, survey: str, x: str, repeat: str) -> StatusFlags:
        spellings = [spelling + repeat for spelling in ((x, "ks") if x == "k" else (x,))]
        if survey == "iphas":
            stems = ["errbits2"] if repeat == "2" else [f"{x}errbits", "errbits"]
            bits = self._read_bits(survey, *stems)
            is_poor = (bits >= _IPHAS_MIN_SEVERE) | (bits & _IPHAS_BRIGHT_NEIGHBOUR > 0)
            is_saturated = bits & _IPHAS_SATURATED > 0
            if repeat != "2":
                is_saturated |= self._read_boolean(survey, f"{x}saturated", "saturated")
                is_poor |= self._read_boolean(survey, "brightneighb")
        else:
            stems = [s + end for s in spellings for end in ("pperrbits", "perrbits", "perrb")]
            bits = self._read_bits(survey, *stems, f"{x}flag{repeat}")
            is_poor, is_saturated = bits >= _WFCAM_MIN_SEVERE, bits & _WFCAM_SATURATED > 0
        # The merged class says that some band is saturated, and a band's own class says which.
        class_stems = tuple(f"{spelling}class" for spelling in spellings)
        if name := self._find_flag(survey, class_stems) or self._find_merged_class(survey):
            is_saturated |= self._read_column(name) == _CASU_SATURATED
        return [(is_poor, Status.NOT_OBSERVED), (is_saturated, Status.SATURATED)]

    def _list_merged_classes(self) -> list[ColumnName]:
        stems = list(_CASU_CLASS_STEMS)
        if "ukidss" in self._anchors and "sdss" not in self._anchors:
            stems.append("cl")
        columns = [column for stem in stems for column in self.index.get_columns(stem)]
        columns = [column for column in columns if column.survey in ("", *_CASU_SURVEYS)]
        return sorted(columns, key=lambda column: column.position)

    def _find_merged_class(self, survey: str) -> str | None:
        """Return a survey's merged class. In a join, the nth such column is the nth survey's."""
        positions = {
            other: self.index.columns[self._anchors[other]].position
            for other in _CASU_SURVEYS
            if other in self._anchors
        }
        surveys, columns = sorted(positions, key=positions.__getitem__), self._list_merged_classes()
        for rank, column in enumerate(columns):
            distances = {other: abs(positions[other] - column.position) for other in surveys}
            closest = min(surveys, key=distances.__getitem__, default="")
            if survey == (
                column.survey or (surveys[rank] if len(columns) == len(surveys) else closest)
            ):
                return column.name
        return None

    def _classify_morphology(self) -> RowFlags:
        """Classify by every merged class. Where two surveys disagree, a star is a star."""
        names = [column.name for column in self._list_merged_classes()]
        if not names:
            return []
        self.used |= dict.fromkeys(names)
        classes = np.array([read_float_column(self.table, name) for name in names])
        is_star = np.isin(classes, (*_CASU_STAR, _CASU_SATURATED)).any(axis=0)
        return [
            (~is_star & (classes == _CASU_NOISE).any(axis=0), NOISE),
            (~is_star & np.isin(classes, _CASU_GALAXY).any(axis=0), GALAXY),
        ]

    def _find_ps1_galaxies(self, quality: np.ndarray) -> np.ndarray:
        """Return the rows whose extended flag, which many faint stars have too, is confirmed.

        The confirmation is another survey's flag, or PSF − Kron magnitudes in both r and i.
        """
        is_resolved = np.ones(len(self.table), bool)
        for x in "ri":
            kron = self._read_numbers("ps1", f"{x}kmag", f"{x}meankronmag")
            psf = self._read_column(self._mapping.get(f"ps1_{x}", (None,))[0])
            is_resolved &= (kron > 0) & (psf - kron > _PS1_MAX_PSF_MINUS_KRON)
        is_confirmed = is_resolved | (quality & _PS1_EXTENDED_ELSEWHERE > 0)
        return (quality & _PS1_EXTENDED > 0) & is_confirmed

    def _find_flag(self, survey: str, stems: tuple[str, ...]) -> str | None:
        name = self.index.find_column(*stems, survey=survey, near=self._anchors.get(survey))
        if name is None or np.ndim(self.table[name]) != 1:
            return None
        self.used[name] = None
        return name

    def _read_cells(self, name: str) -> np.ndarray:
        column = self.table[name]
        cells = np.strings.lower(np.strings.strip(np.asarray(column).astype(str)))
        return np.where(np.ma.getmaskarray(column), "", cells)

    def _read_text(self, survey: str, *stems: str) -> np.ndarray:
        name = self._find_flag(survey, stems)
        return self._read_cells(name) if name else np.full(len(self.table), "")

    def _read_boolean(self, survey: str, *stems: str) -> np.ndarray:
        return np.isin(self._read_text(survey, *stems), ("1", "1.0", "true", "t"))

    def _read_letter(self, survey: str, position: int, length: int, *stems: str) -> np.ndarray:
        """Return one character of a flag like AAU. A spreadsheet will have turned 022 into 22."""
        values, inverse = np.unique(self._read_text(survey, *stems), return_inverse=True)
        codes = [value.removesuffix(".0") for value in values.tolist()]
        codes = [code.zfill(length) if code.isdigit() else code for code in codes]
        return np.array([code[position] if len(code) == length else "" for code in codes])[inverse]

    def _read_numbers(self, survey: str, *stems: str) -> np.ndarray:
        return self._read_column(self._find_flag(survey, stems))

    def _read_column(self, name: str | None) -> np.ndarray:
        if name is not None:
            try:
                return read_float_column(self.table, name)
            except HmeadError:  # a column of text that only shares the flag's name
                self.used.pop(name, None)
        return np.full(len(self.table), np.nan)

    def _read_bits(self, survey: str, *stems: str) -> np.ndarray:
        """Return a bit field as integers, with 0 for blanks and negative null marks."""
        name = self._find_flag(survey, stems)
        if name and self.table[name].dtype.kind == "U":
            cells = self._read_cells(name).tolist()
            if all(re.fullmatch(r"|0x[\da-f]+|[\da-f]{16}", cell) for cell in cells):
                return np.array([int(cell or "0", 16) % 2**63 for cell in cells], np.int64)
        values = self._read_numbers(survey, *stems)
        return np.where((values > 0) & (values < 2.0**63), values, 0).astype(np.int64)
