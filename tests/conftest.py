import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from astropy.table import MaskedColumn, Table
from hypothesis import settings

import hmead

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

# Slowest first, so that no worker starts a long file when the other is about to finish.
SLOW_TEST_PATHS = [
    "tests/test_validation.py",
    "tests/test_notebooks.py",
    "tests/maps/",
    "tests/browser/",
    "tests/test_docs.py",
    "tests/inference/",
    "tests/clusters/",
    "tests/widgets/",
    "tests/cli/",
]


def pytest_collection_modifyitems(items):
    def get_rank(item):
        ranks = (i for i, path in enumerate(SLOW_TEST_PATHS) if item.nodeid.startswith(path))
        return next(ranks, len(SLOW_TEST_PATHS))

    items.sort(key=get_rank)


@pytest.fixture(scope="session")
def shared():
    """The directory of third-party data next to the checkout. CI requires it; a clone need not."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        report = pytest.fail if os.environ.get("HMEAD_REQUIRE_SHARED") else pytest.skip
        report("the real data in ../shared is absent")
    return directory


@pytest.fixture(scope="session")
def small_field():
    """A simulation with one cloud, awkward identifiers, and a last row that cannot be used."""
    n = 200
    simulated = hmead.simulate(
        n_stars=n, clouds=[(1500, 1.0)], limits=(13, 18), parallax=True, spectra=0.1, seed=1
    )
    rows = np.arange(n)
    ids = Table(
        {
            "source_id": MaskedColumn(6_917_528_997_577_384_321 + rows, mask=rows % 7 == 3),
            "number": MaskedColumn(999_990 + rows, mask=rows == 0),
            "name": MaskedColumn([f"α Ori №{row}" for row in rows], mask=rows % 5 == 2),
            "A": ["=1+1"] * n,
        }
    )
    reason = np.where(rows == n - 1, "a galaxy", "")
    return simulated._replace(catalogue=replace(simulated.catalogue, ids=ids, reason=reason))


@pytest.fixture(scope="session")
def small_fit(small_field):
    return hmead.fit(small_field.catalogue, seed=1)
