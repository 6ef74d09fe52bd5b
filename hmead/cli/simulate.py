"""`hmead simulate`: write a simulated catalogue and its true parameters."""

import secrets
from functools import partial
from pathlib import Path
from typing import Any

import click
lazy import numpy as np

from hmead.cli.outputs import FileKind, check_output, output_options
from hmead.errors import HmeadError
from hmead.surveys import parse_survey_names
lazy from hmead.extinction.readers import read_profile
lazy from hmead.settings import Settings, parse_assignments
lazy from hmead.simulation import Cluster, simulate
lazy from hmead.tables.writers import write_table

_CLUSTER_FIELDS = ("distance", "log_age", "member_count", "feh", "radius", "pmra", "pmdec")


def _parse_number_lists(
    max_count: int, usage: str, _: click.Context, __: click.Parameter, values: tuple[str, ...]
) -> list[list[float]]:
    """Parse each of `values` as 2 to `max_count` comma-separated numbers."""
    try:
        lists = [[float(part) for part in text.split(",")] for text in values]
    except ValueError:
        lists = [[]]
    if not all(2 <= len(numbers) <= max_count for numbers in lists):
        raise click.BadParameter(f"write {usage}, got {' '.join(values)!r}.")
    return lists


def _build_cluster(numbers: list[float]) -> Cluster:
    fields: dict[str, Any] = dict(zip(_CLUSTER_FIELDS, numbers, strict=False))
    if fields.get("member_count", 0.5).is_integer():
        fields["member_count"] = int(fields["member_count"])
    return Cluster(**fields)


@click.command()
@click.option("-l", "--l", default=180.0, show_default=True, help="Galactic longitude, in degrees.")
@click.option("-b", "--b", default=0.0, show_default=True, help="Galactic latitude, in degrees.")
@click.option(
    "--survey",
    "surveys",
    metavar="NAME",
    multiple=True,
    default=["iphas"],
    help="A survey to simulate. Repeat for several.  [default: iphas]",
)
@click.option(
    "-n", "--stars", "n_stars", default=1000, show_default=True, help="The number of stars."
)
@click.option(
    "--cloud",
    "clouds",
    metavar="PC,MAG[,THICKNESS,COVER,R]",
    multiple=True,
    callback=partial(_parse_number_lists, 5, "a cloud as its distance and depth, like 1200,0.8"),
    help="Add a cloud: its distance in pc and its A6250 in mag, then optionally its thickness "
    "in pc, covering fraction and R.",
)
@click.option(
    "--cluster",
    "clusters",
    metavar="PC,LOG_AGE[,MEMBERS,FEH,RADIUS,PMRA,PMDEC]",
    multiple=True,
    callback=partial(
        _parse_number_lists,
        len(_CLUSTER_FIELDS),
        "a cluster as its distance and log age, like 1500,8.3",
    ),
    help="Add a cluster: its distance in pc and its log10 age in years, then optionally its number "
    "of members, [Fe/H], radius in pc and proper motion in mas/yr.",
)
@click.option(
    "--profile",
    type=click.Path(exists=True, dir_okay=False),
    help="A table of distance (pc) and mean A6250 (mag), in place of the dust disc.",
)
@click.option(
    "--limits",
    type=(float, float),
    metavar="BRIGHT FAINT",
    help="The magnitude limits in the first survey's selection band.",
)
@click.option("--deeper", default=0.0, help="Make the survey deeper by this many mag.")
@click.option("--parallax", is_flag=True, help="Add Gaia-like parallaxes.")
@click.option("--proper-motion", is_flag=True, help="Add Gaia-like proper motions.")
@click.option(
    "--spectra", default=0.0, help="The fraction of stars, brightest first, that have spectra."
)
@click.option("--outliers", default=0.0, help="The fraction of galaxies and bad photometry.")
@click.option("--miscalibrated", is_flag=True, help="Add random zero-point and model errors.")
@click.option("--radius", default=0.05, show_default=True, help="The field's radius, in degrees.")
@click.option(
    "--set",
    "assignments",
    metavar="NAME=VALUE",
    multiple=True,
    help="Change a prior. `hmead settings` lists them.",
)
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=lambda: secrets.randbits(31),
    help="The random seed. The same seed gives the same stars.",
)
@output_options("The catalogue to write (.fits, .ecsv, .csv or .vot).")
def command(
    output: Path, overwrite: bool, profile: str | None, assignments: tuple[str, ...], **scene: Any
) -> None:
    """Simulate a catalogue. Its true profile and stellar parameters are written beside it."""
    check_output(output, FileKind.SIMULATION, overwrite=overwrite, inputs=[profile])
    truth_paths = [
        output.with_suffix(f".true_{name}{output.suffix}") for name in ("profile", "stars")
    ]
    for path in truth_paths:
        check_output(path, FileKind.SIMULATION, overwrite=overwrite, inputs=[profile])
    settings = Settings().override(**parse_assignments(assignments))
    if non_priors := settings.get_changes().keys() - vars(settings.priors).keys():
        raise HmeadError(f"{min(non_priors)} is a setting of the fit, not a prior.")
    if profile:
        curve = read_profile(profile)
        knots = np.r_[0, curve["distance"].value], np.r_[0, curve["A"].value]
        scene["extinction"] = lambda distance: np.interp(distance, *knots)
    scene["surveys"] = parse_survey_names(scene["surveys"])
    scene["clusters"] = list(map(_build_cluster, scene["clusters"]))
    stars, truth = simulate(priors=settings.priors, **scene)
    stars.save(output)
    for path, table in zip(truth_paths, [truth.profile, truth.stars], strict=True):
        write_table(table, path)
    click.echo(
        f"Saved {len(stars):,} stars simulated from seed {scene['seed']} in {output}, and their "
        f"truth in {truth_paths[0].name} and {truth_paths[1].name}."
    )
