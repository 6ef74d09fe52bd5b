"""`hmead distance`: an object's distance from its extinction or hydrogen column."""

from pathlib import Path

import click

from hmead.errors import HmeadError
from hmead.utils.text import join_printable_lines
lazy from hmead.extinction.hydrogen import NH_PER_AV, convert_hydrogen_column
lazy from hmead.results.storage import load


@click.command()
@click.argument(
    "fit_path", metavar="FIT", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option("--extinction", type=float, metavar="MAG", help="The object's extinction.")
@click.option("--nh", type=float, metavar="CM-2", help="Its X-ray N_H instead, such as 4e21.")
@click.option(
    "--error", type=float, default=0.0, metavar="VALUE", help="The 1σ error, in the same unit."
)
@click.option(
    "--band", help="What --extinction is: A_V, E(B-V), a band or a colour excess. Default: A6250."
)
@click.option(
    "--nh-per-av",
    type=float,
    metavar="CM-2",
    help="N_H per mag of A_V. Default: 2.21e21 (Güver & Özel 2009).",
)
def command(
    fit_path: Path,
    extinction: float | None,
    nh: float | None,
    error: float,
    band: str | None,
    nh_per_av: float | None,
) -> None:
    """Estimate an object's distance from its extinction, or from its X-ray N_H."""
    if nh is not None and extinction is None and band is None:
        ratio = NH_PER_AV if nh_per_av is None else nh_per_av
        lines = [
            f"N_H = {nh:.3g} ± {error:.2g} cm⁻², at {ratio:.3g} cm⁻² per mag of A_V ± 4%"
            + (" (Güver & Özel 2009)" if nh_per_av is None else "")
        ]
        A, error = (part.value for part in convert_hydrogen_column(nh, error, ratio))
        band = "A_V"
    elif extinction is not None and nh is None and nh_per_av is None:
        A, lines = extinction, []
    else:
        raise HmeadError("Give either --extinction (with --band) or --nh (with --nh-per-av).")
    fit = load(fit_path)
    estimate = fit.distance_to(A, error, band)
    lines += [
        f"{fit.parse_quantity(band).label} = {A:.3f} ± {error:.3f} mag, toward {fit.title}",
        f"Distance: {estimate!r}",
    ]
    if not estimate.limit:
        lines.append(f"68% interval: {estimate.low.value:.0f} to {estimate.high:.0f}")
    click.echo(join_printable_lines(lines))
    for warning in fit.warnings:
        click.echo(join_printable_lines([f"Warning: {warning}"]), err=True)
