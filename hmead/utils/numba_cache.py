"""On-disk caching of Numba functions, invalidated by a change to anything compiled into them.

Numba checks only the file that defines a function, although it also compiles in the helpers,
constants and named-tuple layouts of other modules.
"""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from locket import LockError, lock_file
from numba import njit
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys

_LOCK_TIMEOUT_SECONDS = 120  # after which a process compiles without the lock


class _FunctionCache(FunctionCache):
    """A cache that loads machine code without importing Numba's implementations of NumPy."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)


def jit_cached(**options: Any) -> Callable[[Callable], Any]:
    """Return a decorator like ``numba.njit(cache=True, **options)``.

    Of several processes that need a function at once, one compiles it and the others load it.
    Where no cache directory is writable, it compiles in each process; Numba would raise.
    """

    def decorate(function: Callable) -> Dispatcher:
        dispatcher = njit(**options)(function)
        with suppress(RuntimeError):
            dispatcher._cache = _FunctionCache(function)
        if index_file := _get_index_file(dispatcher):
            # Reading the private attribute first makes its removal an error, not a stale cache.
            index_file._source_stamp = index_file._source_stamp, _compute_stamp(function, options)
        dispatcher.compile = partial(_compile_exclusively, dispatcher)
        return dispatcher

    return decorate


def has_disk_cache(dispatcher: Any) -> bool:
    """Return whether a `jit_cached` function has a writable cache directory."""
    return _get_index_file(dispatcher) is not None


def is_cached(dispatcher: Any) -> bool:
    """Return whether the disk cache holds up-to-date machine code for a `jit_cached` function."""
    return has_disk_cache(dispatcher) and bool(_get_index_file(dispatcher)._load_index())


def is_locked(dispatcher: Any) -> bool:
    """Return whether another process is compiling a `jit_cached` function."""
    with _acquire_file_lock(dispatcher, timeout=0) as is_acquired:
        return not is_acquired


def _get_index_file(dispatcher: Any) -> Any:
    return dispatcher._cache._cache_file if isinstance(dispatcher._cache, FunctionCache) else None


@contextmanager
def _acquire_file_lock(dispatcher: Any, timeout: float) -> Iterator[bool]:
    """Hold the lock of a function's cache if possible, and yield whether it was acquired."""
    with ExitStack() as stack:
        is_acquired = False
        if index_file := _get_index_file(dispatcher):
            with suppress(LockError, OSError):  # some network file systems have no locks
                stack.enter_context(lock_file(f"{index_file._index_path}.lock", timeout=timeout))
                is_acquired = True
        yield is_acquired


def _compile_exclusively(dispatcher: Dispatcher, signature: Any) -> Any:
    # Numba's lock comes first, as in a nested compilation; the other order could deadlock.
    with global_compiler_lock, _acquire_file_lock(dispatcher, _LOCK_TIMEOUT_SECONDS):
        was_collecting = gc.isenabled()
        gc.disable()  # the compiler's many long-lived objects trigger collections that free little
        try:
            return Dispatcher.compile(dispatcher, signature)
        finally:
            if was_collecting:
                gc.enable()


def find_dependencies(module: ModuleType) -> list[ModuleType]:
    """Return `module` and the modules of its top-level package that its compiled code can use.

    These define the compiled functions, intrinsics and named tuples that it imports, directly or
    through one another. So import a kernel's argument types at run time, not for typing only.
    """
    package = module.__name__.partition(".")[0]
    modules = [module]
    for current in modules:
        for value in list(vars(current).values()):
            name = _get_defining_module_name(value)
            if name.partition(".")[0] == package and sys.modules[name] not in modules:
                modules.append(sys.modules[name])
    return modules


def _get_defining_module_name(value: object) -> str:
    if isinstance(value, ModuleType):
        # A package's attributes depend on which of its modules have been imported so far.
        return "" if hasattr(value, "__path__") else value.__name__
    is_named_tuple = isinstance(value, type) and issubclass(value, tuple)
    is_numba_function = type(value).__module__.startswith("numba.") and callable(value)
    return value.__module__ if is_named_tuple or is_numba_function else ""


def _compute_stamp(function: Callable, options: dict[str, Any]) -> str:
    digest = sha256()
    modules = find_dependencies(sys.modules[function.__module__])
    if pipeline := options.get("pipeline_class"):  # its module also sets the compiler's options
        modules.append(sys.modules[pipeline.__module__])
    for module in modules:
        digest.update(Path(module.__file__ or "").read_bytes())
        for constant in _serialise_constants(tuple(vars(module).values())):
            digest.update(constant)
    return digest.hexdigest()


def _serialise_constants(values: tuple) -> Iterator[bytes]:
    for value in values:
        if isinstance(value, tuple):
            yield from _serialise_constants(value)
        elif isinstance(value, np.ndarray):
            yield np.asarray(value).tobytes()
        elif isinstance(value, int | float | np.number):
            yield repr(value).encode()
