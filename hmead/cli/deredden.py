"""`hmead deredden`: deredden a table of objects with a saved fit or map."""

from pathlib import Path

import click
lazy import numpy as np

from hmead.cli.outputs import FileKind, check_output, output_options
from hmead.errors import HmeadError
from hmead.utils.text import join_printable_lines
lazy from hmead.maps.storage import is_map, load_map
lazy from hmead.results.storage import load
lazy from hmead.tables.writers import write_table


@click.command()
@click.argument("dust_path", metavar="FIT_OR_MAP", type=click.Path(exists=True, path_type=Path))
@click.argument(
    "targets_path", metavar="TARGETS", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@output_options("The table to write: .fits, .ecsv, .csv, .vot or .tex.")
@click.option("--band", help="Give the column A as A_V, E(B-V), a band or a colour excess.")
@click.option(
    "--survey",
    "surveys",
    metavar="NAME",
    multiple=True,
    help="The survey of the targets' magnitudes, if their names are ambiguous. Repeat for several.",
)
@click.option(
    "--column",
    "assignments",
    metavar="KEY=COLUMN",
    multiple=True,
    help="Map a column by hand, as in distance=r_est or gaia_G=mag1. Repeat for several.",
)
def command(
    dust_path: Path,
    targets_path: Path,
    output: Path,
    overwrite: bool,
    band: str | None,
    surveys: tuple[str, ...],
    assignments: tuple[str, ...],
) -> None:
    """Deredden objects that have positions, and distances or parallaxes."""
    map_file = dust_path / "map.fits" if dust_path.is_dir() else dust_path
    check_output(output, FileKind.TARGETS, overwrite=overwrite, inputs=[map_file, targets_path])
    columns = {}
    for assignment in assignments:
        key, separator, columns[key] = assignment.partition("=")
        if not separator:
            raise HmeadError(f"--column must be KEY=COLUMN, got {assignment!r}.")
    dust = load_map(dust_path) if dust_path.is_dir() or is_map(dust_path) else load(dust_path)
    table = dust.deredden_targets(targets_path, band, surveys=surveys or None, columns=columns)
    write_table(table, output)

    warnings = [f"Warning: {warning}" for warning in table.meta.get("warnings", ())]
    click.echo(join_printable_lines([*table.meta["target_notes"], *warnings]), err=True)
    reasons, counts = np.unique(table["reason"][~table["reliable"]], return_counts=True)
    lines = [
        f"{dust.title}: {table['reliable'].sum():,} of {len(table):,} targets are reliable",
        *(f"  {count:,} flagged: {reason}" for reason, count in zip(reasons, counts, strict=True)),
        f"Saved {output}",
    ]
    click.echo(join_printable_lines(lines))
