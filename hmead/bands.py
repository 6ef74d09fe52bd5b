"""The names of the surveys and of their bands, derived from `hmead.surveys.REGISTRY`."""

from hmead.surveys import BAND_REGISTRY, REGISTRY

SURVEYS: dict[str, tuple[str, ...]] = {name: survey.band_names for name, survey in REGISTRY.items()}
BANDS: tuple[str, ...] = tuple(BAND_REGISTRY)
