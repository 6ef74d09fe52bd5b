"""`hmead map`: fit a grid of sightlines."""

import sys
from pathlib import Path
from typing import Any

import click
lazy import astropy.units as u

from hmead.cli.fit import NOT_CONVERGED
from hmead.cli.inputs import Inputs, catalogue_options
from hmead.cli.options import settings_options
from hmead.cli.outputs import FileKind, check_output
from hmead.errors import HmeadError
lazy from hmead.maps import paths
lazy from hmead.maps.builder import make_map
lazy from hmead.maps.storage import load_map
lazy from hmead.settings import Settings
lazy from hmead.tables.writers import write_table


@click.command()
@catalogue_options
@click.option(
    "--nside", type=int, help="The HEALPix nside; with --max-stars, that of the largest pixels."
)
@click.option(
    "--max-stars",
    type=int,
    help="Subdivide pixels that have more stars than this.  [default: 3000, without --nside]",
)
@click.option("--scheduler", metavar="ADDRESS", help="Fit on the Dask cluster with this scheduler.")
@click.option(
    "--workers", type=int, help="The number of local worker processes.  [default: one per core]"
)
@click.option(
    "--share/--no-share",
    default=True,
    help="Let neighbours share their calibration and their dust (the default), or not.",
)
@click.option(
    "--fits/--no-fits",
    "keep_fits",
    default=True,
    help="Keep each sightline's saved fit, with its stars and draws (the default), or not.",
)
@settings_options
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="DIRECTORY",
    type=Path,
    help="The directory to write the map to.",
)
@click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")
def command(
    inputs: Inputs, settings: Settings, output: Path, quiet: bool, **map_options: Any
) -> None:
    """Make a 3D map from a wide catalogue. Run it again to resume."""
    read_options = vars(inputs).copy()
    files = list(read_options.pop("files"))
    dust_map = make_map(files, output, settings, progress=not quiet, **read_options, **map_options)
    statuses = set(dust_map.sightlines["status"])
    bad_statuses = statuses & {"failed", "not converged"}
    if not quiet:
        for note in dust_map.meta["notes"]:
            click.echo(note, err=True)
        click.echo(f"{dust_map.summary()}\nSaved {output / paths.MAP_FILE}")
    elif bad_statuses:
        click.echo(dust_map.summary(), err=True)
    if "failed" in statuses:
        sys.exit("hmead: some sightlines failed. Run the same command to try them again.")
    if bad_statuses:
        sys.exit(NOT_CONVERGED)


def export_map(
    path: Path,
    output: Path,
    *,
    overwrite: bool,
    table: str,
    band: str | None,
    distances: tuple[float, ...],
    nside: int | None,
) -> None:
    """Run `hmead export` on the map at `path`. `distances` are in pc."""
    if table not in ("profile", "clouds"):
        raise HmeadError(f"--table must be profile or clouds for a map, got {table!r}.")
    if table == "clouds" and (distances or nside is not None):
        raise HmeadError("--at and --nside do not apply to --table clouds.")
    map_file = path / paths.MAP_FILE if path.is_dir() else path
    check_output(output, FileKind.MAP_EXPORT, overwrite=overwrite, inputs=[map_file])
    dust_map = load_map(path)
    if table == "clouds":
        write_table(dust_map.get_clouds(band), output)
    else:
        dust_map.save_healpix(output, distances * u.pc if distances else None, band, nside)
