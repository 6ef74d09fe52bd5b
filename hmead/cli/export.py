"""`hmead export`: write a table or a figure of a saved fit, or a map as HEALPix."""

from pathlib import Path

import click
lazy import astropy.units as u

from hmead.cli.map import export_map
from hmead.cli.outputs import FIGURE_SUFFIXES, FileKind, check_output, output_options
from hmead.errors import HmeadError
lazy from hmead.maps.storage import is_map
lazy from hmead.results.storage import load
lazy from hmead.tables.writers import FORMATS

_SUFFIX_HELP = "a table (.fits, .ecsv, .csv, .vot, .tex) or a figure (.pdf, .png, .svg)"


@click.command()
@click.argument("fit_path", metavar="FIT_OR_MAP", type=click.Path(exists=True, path_type=Path))
@output_options(f"The file to write: {_SUFFIX_HELP}.")
@click.option(
    "--table",
    metavar="NAME",
    default="profile",
    show_default=True,
    help="The table to write or plot: profile, stars, clouds, clusters, sky, bands, checks, "
    "inferred or law.",
)
@click.option(
    "--band", help="Give extinctions as A_V, E(B-V), a band (A_G) or a colour excess (E(BP-RP))."
)
@click.option(
    "--at",
    "distances",
    metavar="PC",
    type=float,
    multiple=True,
    help="Evaluate the profile or the sky map at this distance, in pc. A profile takes several.",
)
@click.option("--nside", type=int, help="The resolution of a map's HEALPix file.")
@click.option(
    "--range",
    "distance_range",
    metavar="NEAR FAR",
    type=(float, float),
    help="The ends of the figure's distance axis, in pc.",
)
@click.option(
    "--log/--linear",
    "log_distance",
    default=None,
    help="The scale of the figure's distance axis. By default it suits the dust.",
)
def command(
    fit_path: Path,
    output: Path,
    overwrite: bool,
    table: str,
    band: str | None,
    distances: tuple[float, ...],
    nside: int | None,
    distance_range: tuple[float, float] | None,
    log_distance: bool | None,
) -> None:
    """Write a table or a figure of a saved fit, or a map as HEALPix FITS."""
    if fit_path.is_dir() or is_map(fit_path):
        if distance_range or log_distance is not None:
            raise HmeadError("--range, --log and --linear apply to a fit's figure, not to a map.")
        export_map(
            fit_path,
            output,
            overwrite=overwrite,
            table=table,
            band=band,
            distances=distances,
            nside=nside,
        )
        return
    if nside is not None:
        raise HmeadError(f"--nside applies to a map, and {fit_path} is not one.")
    suffix = output.suffix.lower()
    if suffix not in (*FORMATS, *FIGURE_SUFFIXES):
        raise HmeadError(f"Cannot write {output}: end the name as {_SUFFIX_HELP}.")
    kind = FileKind.FIT_FIGURE if suffix in FIGURE_SUFFIXES else FileKind.FIT_TABLE
    check_output(output, kind, overwrite=overwrite, inputs=[fit_path])
    options = {
        "distance_range": distance_range and distance_range * u.pc,
        "log_distance": log_distance,
    }
    options = {name: value for name, value in options.items() if value is not None}
    load(fit_path).export(output, table, band, distances * u.pc if distances else None, **options)
