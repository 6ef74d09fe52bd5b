"""`hmead fetch`: download the stars of a sightline from VizieR."""

from pathlib import Path

import click

from hmead.cli.outputs import FileKind, check_output, output_options, save_result
from hmead.surveys import ARCHIVE_TABLES
lazy from hmead.catalogue.archives import fetch_catalogue


# Unknown options are passed as arguments, so that a southern declination needs no quotes.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("target", nargs=-1, required=True)
@click.option(
    "--radius",
    metavar="ARCMIN",
    default="5",
    show_default=True,
    help="The radius of the cone, in arcmin.",
)
@click.option(
    "--survey",
    "surveys",
    metavar="NAME",
    multiple=True,
    required=True,
    help=f"A survey to fetch: {', '.join(ARCHIVE_TABLES)}. Repeat for several: the first gives "
    "the rows, and the others add their bands.",
)
@click.option(
    "--parallaxes/--no-parallaxes",
    default=True,
    help="Attach Gaia DR3 parallaxes (the default), or not.",
)
@click.option("--service", metavar="URL", help="A TAP service that has VizieR's tables.")
@click.option(
    "--timeout",
    metavar="SECONDS",
    default=120.0,
    show_default=True,
    help="The timeout of each request, in seconds.",
)
@click.option("--refresh", is_flag=True, help="Download the rows even if they are cached.")
@output_options("The catalogue to write (.fits, .ecsv, .csv or .vot).")
def command(
    target: tuple[str, ...],
    radius: str,
    surveys: tuple[str, ...],
    parallaxes: bool,
    service: str | None,
    timeout: float,
    refresh: bool,
    output: Path,
    overwrite: bool,
) -> None:
    """Fetch the stars around TARGET from VizieR.

    TARGET is an object's name, ICRS coordinates (72.0 +44.9 or 04:48:00 +44:54:00), or Galactic
    ones (l=160 b=0).
    """
    for argument in target:
        if argument.startswith("-") and not argument[1:].lstrip(".")[:1].isdigit():
            raise click.NoSuchOption(argument)
    check_output(output, FileKind.CATALOGUE, overwrite=overwrite)
    stars = fetch_catalogue(
        " ".join(target),
        radius,
        surveys,
        parallaxes=parallaxes,
        service=service,
        timeout=timeout,
        refresh=refresh,
        progress=lambda line: click.echo(line, err=True),
    )
    save_result(stars.save, output)
    click.echo(stars.report())
