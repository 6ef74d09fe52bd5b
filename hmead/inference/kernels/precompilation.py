"""Compiling the largest kernels in other processes, while the first fit compiles the rest.

The processes share the disk cache and its locks. They cannot wait for the fit to build the kernels'
arguments, so `signatures.json` lists the types. An outdated entry only wastes their work. After a
change to those types, run ``python .ci/update_signatures.py``.
"""

import atexit
import json
import os
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from threading import Thread
from typing import Any

from numba import types

from hmead.parallel.thread_pool import get_thread_count
from hmead.utils.numba_cache import has_disk_cache, is_cached, is_locked

# In the order of compilation: the largest of those that a fit needs late come first.
KERNEL_NAMES = (
    "star_gradients:accumulate_posteriors",
    "hmc:run_hmc_chain",
    "star_likelihood:tabulate_likelihoods",
    "profile_likelihood:compute_log_likelihood",
    "profile_likelihood:compute_star_moments",
    "profile_likelihood:evaluate_selection",
    "profile_likelihood:compute_moment_jacobian",
)
SIGNATURE_PATH = Path(__file__).with_name("signatures.json")
_MAX_PROCESS_COUNT = 4


@cache
def start_compiler_processes() -> list[subprocess.Popen]:
    """Start one process for each thread beyond the first, once. They end with this process."""
    processes: list[subprocess.Popen] = []
    if not has_disk_cache(get_kernel(KERNEL_NAMES[0])):
        return processes
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    for _ in range(min(get_thread_count() - 1, _MAX_PROCESS_COUNT)):
        with suppress(OSError):  # the fit compiles whatever is not in the cache
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                env=environment | {"OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            atexit.register(process.kill)
            Thread(target=process.wait, name="hmead-compiler", daemon=True).start()
            processes.append(process)
    return processes


def get_kernel(name: str) -> Any:
    """Return the dispatcher of an element of `KERNEL_NAMES`."""
    return resolve_name(f"{__package__}.{name}")


def read_signatures() -> dict[str, tuple]:
    """Return the Numba types of each kernel's arguments."""
    stored = json.loads(SIGNATURE_PATH.read_text("utf-8"))

    def decode_type(value: Any) -> types.Type:
        if isinstance(value, list):
            return types.BaseTuple.from_types(list(map(decode_type, value)))
        if ":" in value:
            fields = list(map(decode_type, stored[value].values()))
            return types.BaseTuple.from_types(fields, resolve_name(value))
        scalar, *shape = value.split()
        if not shape:
            return getattr(types, scalar)
        dimensions, layout, *flags = shape
        return types.Array(getattr(types, scalar), int(dimensions), layout, readonly=bool(flags))

    return {name: tuple(map(decode_type, stored[name])) for name in KERNEL_NAMES}


def _compile_kernels() -> None:
    for name, signature in read_signatures().items():
        if not (is_locked(kernel := get_kernel(name)) or is_cached(kernel)):
            kernel.compile(signature)


if __name__ == "__main__":
    _compile_kernels()
