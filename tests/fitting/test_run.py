import os
import subprocess
import sys
from concurrent.futures import wait
from functools import partial
from time import monotonic, sleep

import numpy as np
import pytest

import hmead
from hmead import HmeadError
from hmead.fitting import run
from hmead.parallel import run_queue
from hmead.parallel.thread_pool import get_pool, get_thread_count

UNREACHABLE_ESS = {"min_ess": 100_000, "max_draws": 1_000_000, "seed": 1}


def wait_until(condition):
    deadline = monotonic() + 300
    while not condition():
        assert monotonic() < deadline
        sleep(0.01)


@pytest.fixture
def submitted_futures(monkeypatch):
    """Every task that goes to the pool, as its future."""
    futures, submit = [], get_pool().submit
    monkeypatch.setattr(
        get_pool(), "submit", lambda task: futures.append(submit(task)) or futures[-1]
    )
    return futures


@pytest.fixture
def start(small_field):
    started = []
    yield (
        lambda: started.append(hmead.start(small_field.catalogue, **UNREACHABLE_ESS)) or started[-1]
    )
    for started_run in started:
        started_run.cancel()
        wait_until(lambda started_run=started_run: started_run.done)


def test_run_pauses_resumes_and_stops(start, submitted_futures, tmp_path):
    handle = start()
    wait_until(lambda: handle.snapshot().draws)
    with pytest.raises(TimeoutError):
        handle.wait(0.01)

    handle.pause()
    wait_until(lambda: handle not in run_queue.RUN_QUEUE)
    wait(submitted_futures)
    tasks, draws = len(submitted_futures), handle.snapshot().draws
    sleep(0.5)
    assert (len(submitted_futures), handle.snapshot().draws) == (tasks, draws)
    assert handle.paused
    assert "paused" in repr(handle)

    handle.resume()
    wait_until(lambda: handle.snapshot().draws > draws)
    handle.pause()
    draws = handle.snapshot().draws
    handle.stop()
    fit = handle.wait()
    assert fit.draws[..., 0].size >= draws
    assert not fit.converged
    assert handle.snapshot().stage == "Stopped"
    fit.save(tmp_path / "fit.fits")
    assert "Stopped before converging" in hmead.load(tmp_path / "fit.fits").summary()


def test_stop_during_warm_up(small_field, monkeypatch, tmp_path):
    publish = run.Run._publish_snapshot

    def stop_at_warm_up(self, snapshot):
        publish(self, snapshot)
        if snapshot.stage is hmead.Stage.WARMING_UP:
            self.stop()

    monkeypatch.setattr(run.Run, "_publish_snapshot", stop_at_warm_up)
    stopped = hmead.fit(small_field.catalogue, seed=1)
    stopped.save(tmp_path / "fit.fits")
    for fit in (stopped, hmead.load(tmp_path / "fit.fits")):
        assert (fit.reliable_range, len(fit.clouds)) == (None, 0)
        assert not fit.extinction(fit.distance).reliable.any()
    assert "too few draws for diagnostics" in fit.warnings[-1]
    assert "not converged" in fit.plot().get_suptitle()


def test_wait_returns_draws_on_keyboard_interrupt(start):
    def interrupt(snapshot, min_draws):
        if snapshot.draws >= min_draws:
            raise KeyboardInterrupt

    assert start().wait(watch=partial(interrupt, min_draws=1)).draws.size
    handle = start()
    handle.pause()
    with pytest.raises(KeyboardInterrupt):
        handle.wait(watch=partial(interrupt, min_draws=0))
    assert handle.done


def test_cancel_discards_draws(start):
    handle = start()
    handle.cancel()
    with pytest.raises(HmeadError, match="before it had any draws"):
        handle.wait()


def test_fit_is_reproducible_across_thread_counts(small_fit, tmp_path):
    small_fit.catalogue.save(tmp_path / "stars.fits")
    command = [sys.executable, "-m", "hmead", "fit", "stars.fits", "--seed", "1", "-o", "fit.fits"]
    other_pool = {"HMEAD_THREADS": "1" if get_thread_count() > 1 else "3"}
    subprocess.run(command, cwd=tmp_path, env=os.environ | other_pool, check=True)
    other = hmead.load(tmp_path / "fit.fits")
    np.testing.assert_array_equal(other.draws, small_fit.draws)
    np.testing.assert_array_equal(other.stars["distance"], small_fit.stars["distance"])


def test_start_applies_options_to_settings_and_priors(small_field):
    handle = hmead.start(small_field.catalogue, hmead.Settings(chains=2), bulge=True, min_ess=99)
    handle.cancel()
    settings = handle.settings
    assert (settings.chains, settings.min_ess, settings.priors.bulge) == (2, 99, True)
    assert settings.seed is not None


def test_fit_rejects_invalid_arguments(small_field):
    stars = small_field.catalogue
    for arguments, options, cause in [
        (["field.csv"], {}, "read_catalogue"),
        ([stars, {"seed": 1}], {}, "settings must be a hmead.Settings"),
        ([stars], {"sead": 1}, "no setting 'sead'"),
        ([stars], {"priors": {"bulge": True}}, "hmead.Priors"),
        ([stars], {"imf_slope": 9}, "from 1 to 4.5"),
        ([stars[-1:]], {}, "a galaxy"),
    ]:
        with pytest.raises(HmeadError, match=cause):
            hmead.fit(*arguments, **options)
