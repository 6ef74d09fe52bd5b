"""Of simulated pairs given a probability p, what fraction are true? Are the estimates right?

Run: python -m benchmarks.crossmatch_calibration [ROWS [SEEDS]]
"""

import sys

import numpy as np

from benchmarks import crossmatch_fields as fields
from benchmarks.pages import check_threshold, exit_on_failed_checks, format_table
from hmead.crossmatch import match, match_catalogues

MAX_CALIBRATION_ERROR = 0.05
MIN_BIN_COUNT = 500  # binomial noise is then at most 0.022
PULL_ROW_COUNT = 10_000
XRAY_ROW_COUNT = 20_000


def measure_calibration_error(probability, is_true):
    """Return the largest |true fraction − mean probability| of the well-filled bins."""
    counts, stated, actual = fields.bin_probabilities(probability, is_true)
    return np.abs(stated - actual)[counts >= MIN_BIN_COUNT].max()


def count_false_matches(matches, is_true):
    """Return the expected and the actual number of false rows among the best."""
    best = np.asarray(matches["best"])
    return f"{np.sum(1 - matches['probability'][best]):,.0f}", f"{np.sum(~is_true[best]):,}"


def measure_scenarios(row_count, errors):
    for name, scenario in fields.SCENARIOS.items():
        left, right = fields.simulate_scenario(row_count, seed=1, **scenario)
        pairs = match(left, right, "error", "error")
        is_true = fields.find_true_pairs(pairs, left, right)
        errors += [
            measure_calibration_error(pairs["probability"][in_region], is_true[in_region])
            for in_region in fields.split_by_density(pairs, left).values()
        ]
        yield name, *(f"{error:.3f}" for error in errors[-2:]), *count_false_matches(pairs, is_true)


def measure_pulls(seed_count):
    """Yield the mean and root mean square of (estimate − truth) / error, for each estimate."""
    pulls, spurious = {}, 0
    for index, scenario in enumerate(fields.SCENARIOS.values()):
        for seed in range(seed_count):
            tables = fields.simulate_scenario(PULL_ROW_COUNT, 100 * (index + 1) + seed, **scenario)
            meta = match(*tables, "error", "error").meta
            for key, expected in fields.list_injected_values(scenario).items():
                if expected or key.startswith("offset"):
                    pull = (meta[key] - expected) / meta.get(f"{key}_err", np.nan)
                    pulls.setdefault(key, []).append(pull)
                else:
                    spurious += meta[key] != 0
    for key, values in pulls.items():
        rms = np.sqrt(np.nanmean(np.square(values)))
        yield key, len(values), np.isnan(values).sum(), f"{np.nanmean(values):+.2f}", f"{rms:.2f}"
    yield "Terms detected but not injected", spurious, "", "", ""


def measure_magnitudes(errors):
    catalogues = fields.simulate_xray_field(XRAY_ROW_COUNT, seed=1)
    for column in (None, "mag"):
        pairs = match(*catalogues[:2], "error", "error", magnitude2=column)
        associations = match_catalogues(catalogues, ["error"] * 3, [None, column, column])
        for count, matches, is_true in (
            (2, pairs, fields.find_true_pairs(pairs, *catalogues[:2])),
            (3, associations, fields.find_true_associations(associations, catalogues)),
        ):
            errors.append(measure_calibration_error(matches["probability"], is_true))
            label = f"{count} catalogues, {'with magnitudes' if column else 'positions only'}"
            yield label, f"{errors[-1]:.3f}", *count_false_matches(matches, is_true)


def main(row_count=500_000, seed_count=8):
    errors = []
    false_matches = ["False matches expected", "made"]
    header = ["Simulated sky", "Worst bin, dense", "sparse", *false_matches]
    print(format_table(header, measure_scenarios(row_count, errors)), end="\n\n")
    header = ["Estimate", "Runs", "Not detected", "Mean pull", "RMS pull"]
    print(format_table(header, measure_pulls(seed_count)), end="\n\n")
    print(
        format_table(
            ["Simulated X-ray field", "Worst bin", *false_matches], measure_magnitudes(errors)
        )
    )
    check_threshold(max(errors) < MAX_CALIBRATION_ERROR, f"worst bin is off by {max(errors):.3f}")
    exit_on_failed_checks()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
