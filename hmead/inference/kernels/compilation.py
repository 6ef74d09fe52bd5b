"""Numba decorators for the kernels and their helpers.

By default Numba optimises each function and generates its machine code, and repeats both in every
caller. Here a helper stays as LLVM IR, and each kernel is optimised once, with all its helpers.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from llvmlite.binding import (
    Linkage,
    ModuleRef,
    create_new_module_pass_manager,
    create_pass_builder,
    create_pipeline_tuning_options,
)
from numba import njit
from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from hmead.utils.numba_cache import jit_cached

FAST_MATH = ("contract", "arcp", "nsz")
# The passes for closures, with statements, array expressions and inlining in Numba's own IR.
_SKIPPED_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.InlineInlinables,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
)


class _Library(JITCodeLibrary):
    """A code library without Numba's passes on single functions."""

    def _optimize_functions(self, module: ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout


class _KernelLibrary(_Library):
    """A code library that links private copies of the helpers.

    By default, a kernel calls whichever copy the process loaded first. The copies round
    differently, so one seed would give different draws from compiled and from cached kernels.
    """

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        options = create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization, options.slp_vectorization = True, False
        options.loop_unrolling = False  # one SIMD vector already fills several registers
        pass_builder = create_pass_builder(self._codegen._tm, options)
        pass_builder.getModulePassManager().run(self._final_module, pass_builder)


class _HelperLibrary(_Library):
    """A code library that is only linked into others, and has no machine code."""

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda name, environment: None)

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def _optimize_final_module(self) -> None:
        pass_manager = create_new_module_pass_manager()
        pass_manager.add_sroa_pass()
        pass_manager.add_simplify_cfg_pass()
        pass_manager.run(self._final_module, self._codegen._pass_builder())

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelCompiler(Compiler):
    library_class: type[JITCodeLibrary] = _KernelLibrary

    def define_pipelines(self) -> list:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [item for item in pipeline.passes if item[0] not in _SKIPPED_PASSES]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, func: Callable) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


class _HelperCompiler(_KernelCompiler):
    library_class = _HelperLibrary


# Kernels allocate nothing, so they need no reference counts, on which threads would contend.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {*FAST_MATH, "reassoc"},
    "no_cfunc_wrapper": True,
    "_nrt": False,
}
# A helper is called only by kernels. A call copies the shapes of all its array arguments, so the
# helpers of the innermost loops are inlined.
jit_helper: Callable = partial(
    njit, pipeline_class=_HelperCompiler, no_cpython_wrapper=True, **_OPTIONS
)
jit_inline: Callable = partial(jit_helper, forceinline=True)
# A kernel is called from Python, and cached on disk.
jit_kernel = jit_cached(pipeline_class=_KernelCompiler, **_OPTIONS)
