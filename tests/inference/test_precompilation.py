"""Compiling the kernels in other processes."""

import sys

from hmead.inference.kernels import precompilation


def test_stored_signatures_are_those_of_a_fit(small_fit):
    for name, signature in precompilation.read_signatures().items():
        assert signature in precompilation.get_kernel(name).signatures, (
            f"{name}: run python .ci/update_signatures.py"
        )


def test_compiler_processes_leave_one_thread_to_the_fit_and_exit(small_fit, monkeypatch):
    monkeypatch.setattr(precompilation, "get_thread_count", lambda: 2)
    (process,) = precompilation.start_compiler_processes.__wrapped__()
    assert process.wait(timeout=120) == 0


def test_missing_interpreter_starts_no_process(monkeypatch, tmp_path):
    monkeypatch.setattr(precompilation, "get_thread_count", lambda: 2)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    assert precompilation.start_compiler_processes.__wrapped__() == []
