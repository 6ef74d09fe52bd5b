"""The options with which the subcommands read a catalogue."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import wraps
from math import inf
from pathlib import Path
from typing import Any

import click

from hmead.bands import BANDS, SURVEYS
from hmead.surveys import parse_survey_names
lazy from hmead.catalogue import Catalogue, read_catalogue
lazy from hmead.catalogue.gaia import split_gaia_survey


@dataclass(frozen=True)
class Inputs:
    """The values of the options that `catalogue_options` adds."""

    files: tuple[Path, ...]
    surveys: tuple[str, ...]
    columns: dict[str, str]
    gaia: Path | None
    parallaxes: bool
    zero_point: float | None
    centre: str | None = None
    radius: float | None = None  # arcminutes
    column_limits: dict[str, tuple[float, float]] = field(default_factory=dict)


def _parse_columns(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair[1:]:
            raise click.BadParameter(f"write {pair!r} as NAME=COLUMN, like iphas_r=mag1.")
    return dict(pair.split("=", 1) for pair in pairs)


def _parse_column_limits(
    _: click.Context, __: click.Parameter, entries: tuple[tuple[str, str, str], ...]
) -> dict[str, tuple[float, float]]:
    """Parse each NAME MIN MAX. Several limits on one column must all hold."""

    def parse_limit(text: str, default: float) -> float:
        try:
            return default if text.strip().lower() in ("", "-", "none") else float(text)
        except ValueError:
            raise click.BadParameter(f"MIN and MAX are numbers or none, got {text!r}.") from None

    limits: dict[str, tuple[float, float]] = {}
    for name, low, high in entries:
        previous_low, previous_high = limits.get(name, (-inf, inf))
        limits[name] = (
            max(parse_limit(low, -inf), previous_low),
            min(parse_limit(high, inf), previous_high),
        )
    return limits


_PATH = click.Path(exists=True, path_type=Path)
_OPTIONS = [
    click.argument("files", metavar="FILE...", nargs=-1, required=True, type=_PATH),
    click.option(
        "--survey",
        "surveys",
        metavar="NAME",
        multiple=True,
        help=f"Use this survey's bands: {', '.join(SURVEYS)}. Repeat for several.",
    ),
    click.option(
        "--column",
        "columns",
        metavar="NAME=COLUMN",
        multiple=True,
        callback=_parse_columns,
        help="Map a column by hand, like iphas_r=mag1, iphas_r_err=e1, parallax=plx or teff=T.",
    ),
    click.option(
        "--gaia", metavar="FILE", type=_PATH, help="Attach parallaxes from this Gaia table."
    ),
    click.option(
        "--parallaxes/--no-parallaxes", default=True, help="Use parallaxes (the default), or not."
    ),
    click.option(
        "--zero-point",
        metavar="MAS",
        type=float,
        help="Subtract this from the parallaxes.  [default: that of their Gaia release]",
    ),
    click.option(
        "--centre",
        metavar="POSITION",
        help="The centre of the --radius cone, like '72.0 +44.9', 'l=160 b=0' or an object's name."
        "  [default: the median position]",
    ),
    click.option(
        "--radius", metavar="ARCMIN", type=float, help="Use only the rows within this radius."
    ),
    click.option(
        "--column-limit",
        "column_limits",
        metavar="NAME MIN MAX",
        nargs=3,
        multiple=True,
        callback=_parse_column_limits,
        help="Use only the rows whose column NAME is within limits, like ruwe none 1.4.",
    ),
]


def catalogue_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add FILE..., --survey, --column, --gaia and so on. The command gets them as `inputs`."""

    @wraps(command)
    def call_with_inputs(*args: Any, **options: Any) -> None:
        values = {name: options.pop(name) for name in Inputs.__dataclass_fields__}
        command(*args, inputs=Inputs(**values), **options)

    decorated: Callable[..., None] = call_with_inputs
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def read_inputs(inputs: Inputs, filters: Iterable[str] = ()) -> Catalogue:
    """Read the catalogue that `inputs` describes, with the bands of the user's own `filters`."""
    files = inputs.files[0] if len(inputs.files) == 1 else list(inputs.files)
    surveys = parse_survey_names(inputs.surveys)
    extra_bands = [name for name in filters if name not in BANDS]
    options: dict[str, Any] = {
        "columns": inputs.columns,
        "extra_bands": extra_bands,
        "centre": inputs.centre,
        "radius": inputs.radius,
        "column_limits": inputs.column_limits,
    }
    if inputs.gaia is None:
        return read_catalogue(
            files, surveys, parallaxes=inputs.parallaxes, zero_point=inputs.zero_point, **options
        )
    surveys, photometry = split_gaia_survey(surveys, inputs.parallaxes)
    stars = read_catalogue(files, surveys, **options)
    stars = stars.with_gaia(inputs.gaia, zero_point=inputs.zero_point, photometry=photometry)
    return stars if inputs.parallaxes else stars.without_parallaxes()
