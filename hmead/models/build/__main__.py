"""Rebuild grid.npz, spectra.npz and isochrones.npz from their sources. Needs hmead[models]."""

from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from hmead.bands import BANDS
from hmead.models.binning import bin_isochrones
from hmead.models.build.downloads import ModelSources, compute_reddening_laws
from hmead.models.build.teff_calibration import calibrate_library
from hmead.models.builtin import GRID_FILE, ISOCHRONE_FILE, pack_band_tables, pack_isochrones
from hmead.models.grid import evaluate_extinction
from hmead.models.isochrones import Isochrones, compute_interpolation_weights, shift_teff
from hmead.models.spectra import LIBRARY_FILE, NODES, BandTable, SpectralLibrary
from hmead.surveys import BAND_REGISTRY, REGISTRY
from hmead.utils.files import write_atomically

# The ranges of Teff in K over which one family of atmospheres is blended into the next.
_PHOENIX_TO_COELHO = 4000, 4500
_COELHO_TO_KURUCZ = 17000, 20000
_COELHO_FEH_RANGE = -1, 0.2
_CHECKED_EXTINCTIONS = np.array([1, 3, 10, 30])
_MIN_CHECKED_LOG_TEFF = 3.477  # 3000 K


def rebuild_all(sources: ModelSources) -> None:
    """Rewrite all three files. The grid gets a new digest, so `Models.version` changes."""
    isochrones = sources.read_isochrones()
    law, law_tilt = compute_reddening_laws()
    library = SpectralLibrary(
        log_flux=_blend_spectra(sources),
        vega=sources.read_vega(),
        law=law,
        law_tilt=law_tilt,
        teff_shift=np.zeros_like(NODES[0]),
    )
    _save_arrays(LIBRARY_FILE, calibrate_library(library, isochrones, sources).pack_arrays())

    library = SpectralLibrary.load()  # quantised, so that a user's filter gets identical photometry
    isochrones = write_isochrones(isochrones, library)
    arrays = vars(bin_isochrones(isochrones)) | _tabulate_bands(library, sources, BANDS)
    digest = sha256(b"".join(array.tobytes() for array in arrays.values())).hexdigest()
    _save_arrays(GRID_FILE, arrays | {"digest": np.array(digest)})


def write_isochrones(isochrones: Isochrones, library: SpectralLibrary) -> Isochrones:
    """Move `isochrones` to the library's Teff scale, store them, and return them."""
    shifted = {
        feh: {age: shift_teff(rows, library.teff_shift) for age, rows in by_age.items()}
        for feh, by_age in isochrones.items()
    }
    _save_arrays(ISOCHRONE_FILE, pack_isochrones(shifted))
    return shifted


def add_new_bands(sources: ModelSources) -> None:
    """Add the registry's bands that the grid lacks. Its other arrays and its digest stay."""
    with np.load(GRID_FILE) as file:
        arrays = dict(file)
    new_bands = [band for band in BANDS if band not in arrays]
    _save_arrays(GRID_FILE, arrays | _tabulate_bands(SpectralLibrary.load(), sources, new_bands))


def _tabulate_bands(
    library: SpectralLibrary, sources: ModelSources, bands: Sequence[str]
) -> dict[str, np.ndarray]:
    """Return the packed tables of `bands`, and print the error of each extinction fit."""
    systems = {band: survey.system for survey in REGISTRY.values() for band in survey.band_names}
    tables = {}
    for band in bands:
        response = sources.read_response(BAND_REGISTRY[band].passband)
        table = tables[band] = library.tabulate_band(response, systems[band])
        table.values[..., 0] += BAND_REGISTRY[band].vega_magnitude
        errors = _compute_extinction_errors(library, response, table).round(3)
        print(f"{band}: maximum extinction error {errors} mag at A = {_CHECKED_EXTINCTIONS}")
    return pack_band_tables(tables)


def _blend_spectra(sources: ModelSources) -> np.ndarray:
    """Return log fluxes at the nodes: PHOENIX, Coelho and Kurucz, in order of increasing Teff."""
    log_teff, logg, feh = NODES
    phoenix = _regrid_models(*sources.read_atmospheres("phoenix"), NODES)
    kurucz_models = sources.read_atmospheres("kurucz")
    kurucz = _regrid_models(*kurucz_models, NODES)
    # Outside the metallicities of Coelho's models, extrapolate with the trend of Kurucz's.
    coelho_nodes = log_teff, logg, feh.clip(*_COELHO_FEH_RANGE)
    coelho = _regrid_models(*sources.read_atmospheres("coelho"), coelho_nodes)
    coelho += kurucz - _regrid_models(*kurucz_models, coelho_nodes)
    teff = 10 ** log_teff[:, None, None, None]
    spectra = phoenix + np.interp(teff, _PHOENIX_TO_COELHO, [0, 1]) * (coelho - phoenix)
    return spectra + np.interp(teff, _COELHO_TO_KURUCZ, [0, 1]) * (kurucz - spectra)


def _regrid_models(
    points: np.ndarray, values: np.ndarray, nodes: tuple[np.ndarray, ...]
) -> np.ndarray:
    """Interpolate an incomplete grid to `nodes`, recursively along each axis from the last."""
    if not nodes:
        return values.mean(axis=0)
    knots = np.unique(points[:, 0])
    slices = [
        _regrid_models(points[points[:, 0] == x, 1:], values[points[:, 0] == x], nodes[1:])
        for x in knots
    ]
    return np.tensordot(compute_interpolation_weights(nodes[0], knots), slices, axes=1)


def _compute_extinction_errors(
    library: SpectralLibrary, response: np.ndarray, table: BandTable
) -> np.ndarray:
    """Return the maximum error of the fitted extinction among solar dwarfs, at each checked A."""
    A = _CHECKED_EXTINCTIONS
    dwarfs = np.s_[
        np.searchsorted(NODES[0], _MIN_CHECKED_LOG_TEFF) :, NODES[1] == 4.5, NODES[2] == 0
    ]
    photons = 10 ** library.log_flux[dwarfs][:, 0] * response
    transmitted = photons @ 10 ** (-0.4 * np.outer(library.law, A))
    exact = -2.5 * np.log10(transmitted / photons.sum(axis=1, keepdims=True))
    _, slope, curve, _ = np.moveaxis(table.values[dwarfs], -1, 0)
    return np.abs(evaluate_extinction(A, slope, curve, table.knee) - exact).max(axis=0)


def _save_arrays(path: Path, arrays: dict) -> None:
    with write_atomically(path) as temporary_path:
        np.savez_compressed(temporary_path, **arrays)
    print(f"{path.name}: {path.stat().st_size / 1e6:.1f} MB")


@click.command(help=__doc__)
@click.argument("download_directory", required=False, type=click.Path(path_type=Path))
@click.option("--new", is_flag=True, help="Only add the registry's bands that the grid lacks.")
@click.option("--isochrones", is_flag=True, help="Only rewrite isochrones.npz.")
def main(download_directory: Path | None, new: bool, isochrones: bool) -> None:
    with TemporaryDirectory() as temporary_directory:
        sources = ModelSources(download_directory or Path(temporary_directory))
        if new:
            add_new_bands(sources)
        elif isochrones:
            write_isochrones(sources.read_isochrones(), SpectralLibrary.load())
        else:
            rebuild_all(sources)


if __name__ == "__main__":
    main()
