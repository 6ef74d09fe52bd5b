"""The options with which `hmead fit` and `hmead map` take their settings."""

import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from hmead.errors import HmeadError
lazy from hmead.models import Filter, Models
lazy from hmead.settings import Settings, parse_assignments

_OPTIONS = [
    click.option(
        "--seed",
        type=click.IntRange(0),
        help="The random seed. The same seed gives the same draws.",
    ),
    click.option(
        "--sampler",
        type=click.Choice(["fast", "gibbs"]),
        help="Delayed-acceptance HMC (fast), or Gibbs (Sale 2012).  [default: fast]",
    ),
    click.option(
        "--vary-law",
        is_flag=True,
        default=None,
        help="Infer the reddening law's R as a function of distance.",
    ),
    click.option(
        "--infer",
        metavar="PRIOR",
        multiple=True,
        help="Infer this prior: imf_slope, metallicity_gradient, scale_length or "
        "star_formation_decline. Repeat for several.",
    ),
    click.option(
        "--set",
        "assignments",
        metavar="NAME=VALUE",
        multiple=True,
        help="Change a setting or prior, as in cut_at_k4=true. `hmead settings` lists them.",
    ),
    click.option(
        "--filter",
        "filters",
        type=(str, click.Path(exists=True, dir_okay=False), click.Choice(["AB", "Vega"], False)),
        metavar="NAME FILE AB|VEGA",
        multiple=True,
        help="Add a band from the transmission curve in FILE, with magnitudes in column NAME.",
    ),
    click.option(
        "--filter-unit",
        type=click.Choice(["Angstrom", "nm", "um"]),
        help="The wavelength unit of the --filter curves.  [default: Angstrom]",
    ),
    click.option(
        "--isochrones",
        type=click.Path(exists=True, path_type=Path),
        multiple=True,
        help="A PARSEC CMD table, or a directory of them, to replace the built-in isochrones.",
    ),
]


def _load_filter(name: str, curve: str, system: str, unit: str | None) -> Filter:
    try:
        return Filter(name, curve, system, unit=unit)
    except HmeadError as error:
        raise HmeadError(re.sub(r'unit="(\w+)"', r"--filter-unit \1", str(error))) from None


def settings_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --seed, --set and the model options to `command`, which receives them as `settings`."""

    @wraps(command)
    def invoke_with_settings(
        *,
        assignments: tuple[str, ...],
        filters: tuple[tuple[str, str, str], ...],
        filter_unit: str | None,
        isochrones: tuple[Path, ...],
        **options: Any,
    ) -> None:
        overrides = parse_assignments(assignments)
        for name in ("seed", "sampler", "vary_law", "infer"):
            if (value := options.pop(name)) not in (None, ()):
                overrides[name] = value
        models = Models(
            [_load_filter(*arguments, filter_unit) for arguments in filters], isochrones
        )
        command(settings=Settings().override(**overrides, models=models), **options)

    decorated: Callable[..., None] = invoke_with_settings
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
