"""Bayesian cross-matching of catalogues, calibrated on the catalogues themselves."""

from hmead.crossmatch.angles import Ellipse, parse_error
from hmead.crossmatch.approximations import EvenPolynomial, fit_polynomial, monte_carlo_correction
from hmead.crossmatch.bayes_factor import (
    correction,
    even_odds_separation,
    integral_constraint,
    log10_bayes_factor,
    posterior,
)
from hmead.crossmatch.join_tables import join, join_catalogues
from hmead.crossmatch.match_summary import summarise
from hmead.crossmatch.matcher import match
from hmead.crossmatch.mock_catalogues import simulate_pair
from hmead.crossmatch.multiway import match_catalogues

__all__ = [
    "Ellipse",
    "EvenPolynomial",
    "correction",
    "even_odds_separation",
    "fit_polynomial",
    "integral_constraint",
    "join",
    "join_catalogues",
    "log10_bayes_factor",
    "match",
    "match_catalogues",
    "monte_carlo_correction",
    "parse_error",
    "posterior",
    "simulate_pair",
    "summarise",
]
