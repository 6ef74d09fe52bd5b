"""`hmead match`: cross-match two or three catalogues."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
lazy import astropy.units as u

from hmead.cli.outputs import FileKind, check_output, output_options, save_result
lazy from hmead import crossmatch
lazy from hmead.crossmatch.inputs import parse_magnitudes, to_table
lazy from hmead.tables.writers import write_table

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_ARGUMENTS = ("LEFT", "RIGHT", "THIRD")
# The metavar and help of each option that exists once for each catalogue.
_CATALOGUE_OPTIONS = {
    "error": (
        "ARCSEC",
        "{}'s positional error, 1σ per axis: ERR, RA_ERR,DEC_ERR or MAJOR,MINOR,ANGLE; each a "
        "number or a column.",
    ),
    "magnitude": ("COLUMNS", "{}'s magnitude columns or colours to learn a prior from: r,g-r."),
    "epoch": ("YEAR", "The epoch of {}'s positions, or its column, for proper motions."),
}


def _add_catalogue_options[F: Callable[..., None]](function: F) -> F:
    """Add --error1 to --error3, --magnitude1 to --magnitude3 and --epoch1 to --epoch3."""
    for name, (metavar, help) in reversed(_CATALOGUE_OPTIONS.items()):
        for number, argument in reversed(list(enumerate(_ARGUMENTS, 1))):
            function = click.option(
                f"--{name}{number}",
                required=name == "error" and argument != "THIRD",
                metavar=metavar,
                help=help.format(argument),
            )(function)
    return function


@click.command()
@click.argument("left", type=_FILE)
@click.argument("right", type=_FILE)
@click.argument("third", type=_FILE, required=False)
@_add_catalogue_options
@output_options("The table of matches: a .fits, .ecsv, .csv or .vot file.")
@click.option("--amplitude", type=float, help="A in w(θ) = A (θ/θ0)^−δ.  [default: estimated]")
@click.option("--slope", type=float, help="δ in w(θ).  [default: estimated; 0.8 with --amplitude]")
@click.option("--scale", default=0.1, show_default=True, metavar="DEG", help="θ0 in w(θ).")
@click.option("--prior", type=float, help="The prior probability P0.  [default: estimated]")
@click.option(
    "--systematic",
    type=float,
    metavar="ARCSEC",
    help="Added in quadrature to each pair's error.  [default: estimated]",
)
@click.option(
    "--radius",
    type=float,
    metavar="ARCSEC",
    help="The widest pair to write.  [default: 6 × each pair's error]",
)
@click.option(
    "--calibrate/--no-calibrate",
    default=True,
    help="Estimate the frame offset, errors, clustering and local density.  [default: on]",
)
@click.option("--best", is_flag=True, help="Write only the one-to-one matches.")
@click.option("--join", "with_columns", is_flag=True, help="Add the catalogues' columns.")
@click.option(
    "--unmatched",
    type=click.Choice(["none", "left", "right", "both"]),
    default="none",
    help="Also write the rows of this catalogue that have no match.",
)
def command(
    left: Path,
    right: Path,
    third: Path | None,
    output: Path,
    overwrite: bool,
    scale: float,
    prior: float | None,
    systematic: float | None,
    radius: float | None,
    best: bool,
    with_columns: bool,
    unmatched: str,
    **options: Any,
) -> None:
    """Cross-match catalogues. Each candidate gets a probability.

    With a THIRD catalogue, the output has a row for each association of a LEFT source with
    counterparts in the other two, and one for its having no counterpart.
    """
    paths = [left, right] if third is None else [left, right, third]
    _check_option_combination(third, options, prior=prior, radius=radius, unmatched=unmatched)
    check_output(output, FileKind.MATCHES, overwrite=overwrite, inputs=paths)
    errors, magnitudes, epochs = (
        [options.pop(f"{name}{number}") for number in (1, 2, 3)][: len(paths)]
        for name in _CATALOGUE_OPTIONS
    )
    errors = [crossmatch.parse_error(text) for text in errors]
    magnitudes = [parse_magnitudes(text) for text in magnitudes]
    options["scale"] = scale * u.deg
    options["systematic"] = None if systematic is None else systematic * u.arcsec
    tables = [to_table(path) for path in paths]
    for path, table in zip(paths, tables, strict=True):
        for note in table.meta.get("reading_notes", ()):
            click.echo(f"{path.name}: {note}", err=True)

    joined = tables if with_columns else [None] * len(tables)
    if third is None:
        matches = crossmatch.match(
            *tables,
            *errors,
            magnitude1=magnitudes[0],
            magnitude2=magnitudes[1],
            epoch1=epochs[0],
            epoch2=epochs[1],
            prior=prior,
            radius=None if radius is None else radius * u.arcsec,
            **options,
        )
        result = crossmatch.join(matches, *joined, best=best, unmatched=unmatched)
    else:
        matches = crossmatch.match_catalogues(tables, errors, magnitudes, epochs=epochs, **options)
        result = crossmatch.join_catalogues(matches, joined, best=best)
    save_result(partial(write_table, result), output)
    click.echo(crossmatch.summarise(matches))


def _check_option_combination(
    third: Path | None,
    options: dict[str, Any],
    *,
    prior: float | None,
    radius: float | None,
    unmatched: str,
) -> None:
    """Reject options that do not apply to this number of catalogues."""
    if third is None:
        for name in _CATALOGUE_OPTIONS:
            if options[f"{name}3"] is not None:
                raise click.UsageError(f"--{name}3 needs a THIRD catalogue.")
    elif options["error3"] is None:
        raise click.UsageError(f"--error3 is required for the third catalogue, {third.name}.")
    elif prior is not None or radius is not None:
        raise click.UsageError("--prior and --radius apply to two catalogues only.")
    elif unmatched in ("right", "both"):
        raise click.UsageError(
            f"--unmatched {unmatched} applies to two catalogues only. With three, every LEFT "
            "source is written."
        )
