"""The prior distributions of stars and dust."""

from hmead.priors.parameters import Priors

__all__ = ["Priors"]
