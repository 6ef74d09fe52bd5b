"""The table of samplers, by their names in `Settings.sampler`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numba.core.dispatcher import Dispatcher

from hmead.errors import HmeadError
from hmead.inference.field_data import MAX_STARS, FieldData
from hmead.inference.kernels.gibbs import run_gibbs_chain
from hmead.inference.kernels.hmc import run_hmc_chain
from hmead.inference.laplace import LaplaceApproximation, make_dispersed_starts
from hmead.inference.samplers.base import Sampler
from hmead.inference.samplers.gibbs import GibbsSampler
from hmead.inference.samplers.hmc import DelayedAcceptanceHmcSampler
from hmead.parallel.scheduler import Job
from hmead.utils.numba_cache import is_cached

_START_JITTER = 0.5  # standard deviation added to each parameter of a dispersed start
_START_TOLERANCE = 1.0  # of the search for the mode nearest to that start


class SamplerSpec(NamedTuple):
    """How to construct a sampler, and what it requires."""

    # Takes the Laplace approximation, and each chain's initial state and generator.
    create: Callable[[LaplaceApproximation, list[np.ndarray], list[np.random.Generator]], Sampler]
    kernel: Dispatcher  # the last kernel that a fit compiles
    max_star_count: int


SAMPLERS = {
    "fast": SamplerSpec(DelayedAcceptanceHmcSampler.from_laplace, run_hmc_chain, MAX_STARS),
    "gibbs": SamplerSpec(GibbsSampler, run_gibbs_chain, 50_000),
}


def is_compiled(sampler: str = "fast") -> bool:
    """Return whether the kernels of a fit with `sampler` are in memory or in the disk cache."""
    _, kernel, _ = SAMPLERS[sampler]
    return bool(kernel.signatures or is_cached(kernel))


def check_star_count(field: FieldData) -> None:
    """Raise `HmeadError` if `field` has more stars than its sampler accepts."""
    name = field.settings.sampler
    if len(field) > (limit := SAMPLERS[name].max_star_count):
        raise HmeadError(f"sampler={name!r} takes {limit:,} stars at most, got {len(field):,}.")


def start_sampler(laplace: LaplaceApproximation, rng: np.random.Generator) -> Job[Sampler]:
    """Construct the field's sampler, with overdispersed initial states.

    One chain starts at `laplace.mode`, and the others at the modes nearest to jittered starts.
    """
    posterior, settings = laplace.posterior, laplace.likelihood.field.settings
    rngs = rng.spawn(settings.chains)
    centres = make_dispersed_starts(posterior)[1:]
    starts = [
        centres[chain % len(centres)] + _START_JITTER * rng.normal(size=len(laplace.mode))
        for chain in range(settings.chains - 1)
    ]
    find_mode = posterior.subsample.find_mode
    modes = yield [partial(find_mode, start, _START_TOLERANCE) for start in starts]
    states = [laplace.mode] + [state for _, state in modes]
    (sampler,) = yield [partial(SAMPLERS[settings.sampler].create, laplace, states, rngs)]
    return sampler
