"""Remake the fit that the dashboard opens on: python sample_data/make_opening_fit.py

Run it after any change to the model, the sampler or the simulated samples.
"""

from hmead.widgets.sightline.saved_fits import OPENING_FIT_PATH, OPENING_SAMPLE

import hmead

if __name__ == "__main__":
    fit = hmead.fit(hmead.load_sample(OPENING_SAMPLE), seed=1)
    if not fit.converged:
        raise SystemExit(f"The fit did not converge:\n{fit.summary()}")
    fit.save(OPENING_FIT_PATH)
