"""The settings of a fit: their declaration, validation, overriding, and form as text."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from itertools import batched, islice, pairwise
from typing import Any, get_args

from hmead.errors import HmeadError
from hmead.models import Models
from hmead.priors import Priors
from hmead.utils.fields import (
    make_value_error,
    setting,
    validate_number,
    validate_scalar_fields,
    validate_type,
)

SAMPLERS = ("fast", "gibbs")
# The fields of `Priors` that a fit can infer, with the standard deviation of the prior on each.
INFERABLE = {
    "imf_slope": 0.4,
    "metallicity_gradient": 0.04,
    "scale_length": 800.0,
    "star_formation_decline": 1.0,
}
MAX_BINS = 300
MAX_DISTANCE_PC = 100_000
MIN_GIBBS_DRAWS = 10  # per chain, after burn-in and thinning
_MAX_SEQUENCE_LENGTH = 1000
_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "on", "1"], True)
_BOOLEANS |= dict.fromkeys(["false", "f", "no", "n", "off", "0"], False)
_TOKEN_PATTERN = re.compile(r"""[^\s,;\[\]()"']+""")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything but the catalogue that determines a fit.

    ``hmead settings`` lists every field with its default, as does ``dataclasses.fields(Settings)``,
    whose metadata holds the help and the range. The most used are these.

    Parameters
    ----------
    priors : Priors, optional
        The Galactic model, and the priors on the systematic errors.
    models : Models, optional
        The stellar models and passbands.
    bands : sequence of str, optional
        The bands to use. The default is all in the catalogue.
    limits : sequence of (str, float, float), optional
        Magnitude cuts, each (band, bright, faint) in mag. None leaves a side open.
    colour_cuts : sequence of (str, str, float, float), optional
        Cuts on the first band minus the second, each (band, band, minimum, maximum) in mag.
    edges : Quantity or sequence of float, optional
        3 to 300 increasing edges of the distance bins. Bare numbers are in parsecs.
    sampler : {"fast", "gibbs"}, optional
        HMC with the stars marginalised, or the Gibbs sampler of Sale (2012).
    seed : int, optional
        The random seed. By default one is drawn, and recorded in the fit.

    Raises
    ------
    HmeadError
        If a value has the wrong type or is out of range.

    Examples
    --------
    >>> settings = Settings(limits=[("iphas_r", 13, 19)], seed=1)
    >>> settings.override(bulge=True).priors.bulge
    True
    """

    priors: Priors = field(default_factory=Priors)
    models: Models = field(default_factory=Models)
    bands: tuple[str, ...] | None = setting(
        None, "Bands to use. The default is all in the catalogue."
    )
    parallax: bool = setting(True, "Use parallaxes where the catalogue has them.")
    spectroscopy: bool = setting(True, "Use Teff, log g and [Fe/H] where the catalogue has them.")
    selection: bool = setting(
        True, "Apply the selection function, for stars that extinction hides."
    )
    outliers: bool = setting(True, "Model a fraction of the rows as outliers.")
    sky_structure: bool = setting(
        True, "Let the dust vary across the field, where the stars show it."
    )
    clusters: bool = setting(True, "Search for clusters and young populations, and fit them.")
    cluster_distance: float | None = setting(
        None, "Starting guess for a cluster's distance, in parsecs. It forces a fit.", 20, 30_000
    )
    cut_at_k4: bool = setting(False, "Exclude dwarfs cooler than K4, by their IPHAS colours.")
    limits: tuple[tuple[str, float, float], ...] = setting(
        (), "Magnitude cuts to apply and model, each (band, bright, faint) in mag."
    )
    colour_cuts: tuple[tuple[str, str, float, float], ...] = setting(
        (), "Colour cuts to apply and model, each (band, band, minimum, maximum) in mag."
    )
    edges: tuple[float, ...] | None = setting(None, "Edges of the distance bins, in parsecs.")
    vary_law: bool = setting(False, "Give each star its own R, and infer R against distance.")
    infer: tuple[str, ...] = setting((), f"Priors to infer: {', '.join(INFERABLE)}.")
    calibration_stars: int = setting(
        3000, "Maximum stars used to infer the nuisance parameters.", 100, 100_000
    )
    sampler: str = setting("fast", "fast (HMC, stars marginalised) or gibbs (Sale 2012).")
    seed: int | None = setting(
        None, "Random seed. The same seed gives the same draws.", 0, 2**63 - 1
    )
    chains: int = setting(4, "Number of chains.", 2, 64)
    min_ess: int = setting(
        400, "Effective sample size required in every reliable bin.", 50, 100_000
    )
    max_draws: int = setting(20_000, "Maximum draws per chain of the fast sampler.", 50, 1e6)
    iterations: int = setting(250_000, "Iterations per chain of the Gibbs sampler.", 200, 1e8)
    burn_in: int = setting(100_000, "Initial Gibbs iterations to discard from each chain.", 0, 1e8)
    thin: int = setting(100, "Thinning interval of the Gibbs sampler, in iterations.", 1, 10_000)

    def __post_init__(self) -> None:
        if hasattr(self.cluster_distance, "unit"):
            distance = validate_number("cluster_distance", self.cluster_distance, unit="pc")
            vars(self)["cluster_distance"] = distance
        validate_scalar_fields(self)
        validate_type("priors", self.priors, Priors)
        validate_type("models", self.models, Models)
        vars(self).update(
            bands=None if self.bands is None else _validate_names("bands", self.bands),
            limits=_validate_cuts("limits", self.limits, band_count=1),
            colour_cuts=_validate_cuts("colour_cuts", self.colour_cuts, band_count=2),
            edges=None if self.edges is None else _validate_edges(self.edges),
            infer=_validate_names("infer", self.infer),
        )
        if not (isinstance(self.sampler, str) and self.sampler in SAMPLERS):
            raise make_value_error("sampler", " or ".join(SAMPLERS), self.sampler)
        if unknown := set(self.infer) - set(INFERABLE):
            raise make_value_error("infer", f"among {', '.join(INFERABLE)}", min(unknown))
        if self.iterations - self.burn_in < MIN_GIBBS_DRAWS * self.thin:
            raise HmeadError(
                f"iterations - burn_in must be at least {MIN_GIBBS_DRAWS} * thin = "
                f"{MIN_GIBBS_DRAWS * self.thin}, got {self.iterations} - {self.burn_in}."
            )

    def override(self, /, **options: Any) -> Settings:
        """Return a copy in which `options` replace fields of the settings or of their priors."""
        _check_names(options.keys() - {"priors", "models"})
        prior_options = {name: options.pop(name) for name in vars(self.priors) if name in options}
        settings = replace(self, **options)
        return replace(settings, priors=replace(settings.priors, **prior_options))

    def as_dict(self) -> dict[str, Any]:
        """Return the settings and the priors as plain values by name, without the models."""
        values = vars(self) | vars(self.priors)
        return {name: values[name] for name in _FIELD_TYPES}

    def get_changes(self) -> dict[str, Any]:
        """Return the items of `as_dict` that differ from the defaults."""
        defaults = Settings().as_dict()
        return {name: value for name, value in self.as_dict().items() if value != defaults[name]}


_FIELD_TYPES: dict[str, Any] = {
    item.name: item.type for item in (*fields(Settings), *fields(Priors)) if "help" in item.metadata
}


def resolve_settings(settings: Settings | None, options: Mapping[str, Any]) -> Settings:
    """Return the settings of a function that takes ``settings=None, **options``."""
    base = Settings() if settings is None else validate_type("settings", settings, Settings)
    return base.override(**options)


def restore_settings(stored: Mapping[str, Any]) -> tuple[Settings, list[str]]:
    """Rebuild settings that any version saved with `Settings.as_dict`.

    Returns
    -------
    settings : Settings
    warnings : list of str
        One for each stored setting that this version rejects, and so leaves at its default.
    """
    with suppress(HmeadError):
        return Settings().override(**stored), []
    settings, rejected = Settings(), dict(stored)
    for _ in range(2):  # one value can be valid only after another is set, as with burn_in
        for name, value in list(rejected.items()):
            with suppress(HmeadError):
                settings = settings.override(**{name: value})
                del rejected[name]
    return settings, [
        f"The stored setting {name}={value!r} is not valid in this version, and is missing from "
        'settings. It remains in meta["settings"].'
        for name, value in rejected.items()
    ]


def parse_setting(name: str, text: str) -> Any:
    """Convert text from a command line, a URL or a text box to the type of a setting or prior.

    Spaces, commas, semicolons, brackets and quotes all separate items, so "iphas_r 13 19" equals
    the JSON '[["iphas_r", 13, 19]]'. An optional setting is None if blank, "none" or "null".
    `Settings` checks the range.
    """
    _check_names([name])
    try:
        return _parse_tokens(_TOKEN_PATTERN.findall(text), _FIELD_TYPES[name])
    except KeyError, ValueError:
        raise make_value_error(name, _describe_type(_FIELD_TYPES[name]), text) from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse NAME=VALUE strings. Repeated assignments to a sequence accumulate."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        name, separator, text = (part.strip() for part in assignment.partition("="))
        if not separator:
            raise HmeadError(f"Write {assignment!r} as NAME=VALUE.")
        name = name.replace("-", "_")
        value = parse_setting(name, text)
        values[name] = (values.get(name) or ()) + value if isinstance(value, tuple) else value
    return values


def format_setting(value: Any) -> str:
    """Return text that `parse_setting` converts to `value`, such as "iphas_r 13 19; ..."."""
    if not isinstance(value, tuple):
        return "" if value is None else str(value).removesuffix(".0")
    separator = "; " if value and isinstance(value[0], tuple) else " "
    return separator.join(map(format_setting, value))


def _check_names(names: Iterable[str]) -> None:
    for name in sorted(set(names) - _FIELD_TYPES.keys()):
        hint = "".join(f" Did you mean {m}?" for m in get_close_matches(name, _FIELD_TYPES, 1))
        raise HmeadError(f"There is no setting {name!r}; `hmead settings` lists them.{hint}")


def _parse_tokens(tokens: list[str], value_type: Any) -> Any:
    item_types = get_args(value_type)
    if type(None) in item_types:
        is_none = " ".join(tokens).lower() in ("", "none", "null")
        return None if is_none else _parse_tokens(tokens, item_types[0])
    if ... in item_types:
        groups = batched(tokens, len(get_args(item_types[0])) or 1, strict=True)
        return tuple(_parse_tokens(list(group), item_types[0]) for group in groups)
    if item_types:
        pairs = zip(tokens, item_types, strict=True)
        return tuple(_parse_tokens([token], item_type) for token, item_type in pairs)
    (token,) = tokens
    if value_type is bool:
        return _BOOLEANS[token.lower()]
    return value_type(token.replace("−", "-"))


def _describe_type(value_type: Any) -> str:
    item_types = [each for each in get_args(value_type) if each not in (type(None), ...)]
    if not item_types:
        names = {bool: "true or false", int: "an integer", float: "a number", str: "a name"}
        return names[value_type]
    description = ", ".join(map(_describe_type, item_types))
    return f"{description} (repeated as needed)" if ... in get_args(value_type) else description


def _to_tuple(name: str, value: Any) -> tuple:
    """Return the items of a sequence. A string is one item, and None is no item."""
    if value is None or isinstance(value, str):
        return () if value is None else (value,)
    with suppress(TypeError):
        if len(items := tuple(islice(value, _MAX_SEQUENCE_LENGTH + 1))) <= _MAX_SEQUENCE_LENGTH:
            return items
    raise make_value_error(name, f"a sequence of at most {_MAX_SEQUENCE_LENGTH} items", value)


def _validate_names(name: str, value: Any) -> tuple[str, ...]:
    items = _to_tuple(name, value)
    if not all(isinstance(item, str) for item in items):
        raise make_value_error(name, "a sequence of names", value)
    return tuple(map(str, items))


def _validate_cuts(name: str, value: Any, band_count: int) -> tuple[tuple, ...]:
    """Return cuts as (band, ..., minimum, maximum) tuples. One cut needs no enclosing sequence."""
    rows = _to_tuple(name, value)
    cuts = []
    for row in [rows] if rows and isinstance(rows[0], str) else rows:
        items = tuple(row) if isinstance(row, tuple | list) else ()
        bands, bounds = items[:band_count], items[band_count:]
        if len(bounds) != 2 or not all(isinstance(band, str) for band in bands):
            layout = f"a sequence of ({'band, ' * band_count}minimum, maximum)"
            raise make_value_error(name, layout, value)
        low, high = (
            default if bound is None else validate_number(f"A bound in {name}", bound, unit="mag")
            for bound, default in zip(bounds, (-math.inf, math.inf), strict=True)
        )
        if not low < high:
            raise make_value_error(f"The minimum in {name}", "below the maximum", items)
        cuts.append((*map(str, bands), low, high))
    return tuple(cuts)


def _validate_edges(value: Any) -> tuple[float, ...]:
    unit = getattr(value, "unit", None)  # the items of a table's Column have none
    items = _to_tuple("edges", value if unit is None else getattr(value, "quantity", value))
    edges = tuple(
        validate_number("Each of edges", item, 0, MAX_DISTANCE_PC, unit="pc") for item in items
    )
    if not (3 <= len(edges) <= MAX_BINS and all(near < far for near, far in pairwise(edges))):
        raise make_value_error("edges", f"3 to {MAX_BINS} increasing distances", value)
    return edges
