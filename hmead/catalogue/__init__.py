"""Catalogues of stars, and reading them from files and archives."""

from hmead.catalogue.column_mapping import ColumnGuess, guess_columns
from hmead.catalogue.core import Catalogue, Status
from hmead.catalogue.read import read_catalogue

__all__ = ["Catalogue", "ColumnGuess", "Status", "guess_columns", "read_catalogue"]
