"""How format_1.fits was made. Keep that file as it is; a new format gets a file of its own."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from astropy.table import Table

import hmead

stars, _ = hmead.simulate(n_stars=30, parallax=True, spectra=0.1, seed=1)
stars = replace(stars, ids=Table({"source_id": 2**62 + np.arange(30)}))
fit = hmead.fit(stars, seed=1, chains=2, max_draws=50, edges=[0, 500, 1000, 2000, 4000, 8000])
fit.save(Path(__file__).with_name("format_1.fits"))
