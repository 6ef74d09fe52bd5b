"""A fit as a Python script."""

import math

from hmead.priors import Priors
from hmead.provenance.catalogue_source import CatalogueSource, format_keywords
from hmead.settings import Settings


def export_python_script(source: CatalogueSource, settings: Settings, models: str = "") -> str:
    """Return a script that repeats a fit.

    Parameters
    ----------
    source : CatalogueSource
    settings : Settings
        Only the values that differ from the defaults are written.
    models : str, optional
        A Python expression for custom `Models`.
    """
    changes = {name: _replace_infinities(value) for name, value in settings.get_changes().items()}
    priors = {name: changes.pop(name) for name in vars(Priors()) if name in changes}
    arguments = ["stars", *(f"{name}={value!r}" for name, value in changes.items())]
    if priors:
        arguments.append(f"priors=hmead.Priors({format_keywords(priors)})")
    if models:
        arguments.append(f"models={models}")
    return f"import hmead\n\nstars = {source.code}\nfit = hmead.fit({', '.join(arguments)})\n"


def _replace_infinities(value: object) -> object:
    """Write the open side of a cut as None, because infinity has no literal."""
    if isinstance(value, tuple):
        return tuple(map(_replace_infinities, value))
    return None if value in (math.inf, -math.inf) else value
