"""A program that is compiled in several modules, on another thread, acts as one."""

import threading

import numpy as np
import pytest

from microinterp import ExecutionError
from microinterp.compiler import NumbaEngine, llvm
from microinterp.compiler.jit import engine, executable, image, linker, modules
from microinterp.kernels.codegen import require
from microinterp.kernels.loops.elementwise import Map
from microinterp.memory import Tensor

COUNT = 12


@pytest.fixture(autouse=True)
def small_modules(monkeypatch, tmp_path):
    monkeypatch.setenv("MICROINTERP_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(executable, "WORTH_APART", 0)
    monkeypatch.setattr(engine, "WORTH_THREADS", 0)
    monkeypatch.setattr(modules, "MODULE_INSTRUCTIONS", 1)
    monkeypatch.setattr(image, "_libraries", {})


@pytest.fixture
def compilers(monkeypatch):
    """The thread that compiled each module of a program."""
    threads, compile_module = [], modules.Module.compile

    def noted(module):
        threads.append(threading.current_thread())
        return compile_module(module)

    monkeypatch.setattr(modules.Module, "compile", noted)
    return threads


def adding(amount):
    def formula(x):
        require(x >= 0, f"negative before adding {amount}")
        return x + np.float32(amount)

    return formula


def assert_runs(threads=1):
    tensors = [Tensor.holding(np.zeros(40_000, "f4")) for _ in range(COUNT + 1)]
    loops = [Map(adding(n + 1), [tensors[n]], tensors[n + 1]) for n in range(COUNT)]
    run = NumbaEngine(threads).prepare(loops)
    run()
    assert set(tensors[-1].data) == {sum(range(COUNT + 1))}
    tensors[0].data[-1] = -1
    with pytest.raises(ExecutionError, match="negative before adding 1"):
        run()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("has_own_linker", {linker.IS_X86_LINUX, False})
def test_the_modules_are_linked_and_cached(has_own_linker, threads, compilers, monkeypatch):
    monkeypatch.setattr(linker, "IS_X86_LINUX", has_own_linker)
    for _ in range(2):
        assert_runs(threads)
        assert len(compilers) == COUNT + 1
    assert threading.current_thread() not in compilers


def test_a_process_with_no_thread_to_spare_compiles_them_itself(compilers, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert_runs()
    assert compilers == [threading.current_thread()] * (COUNT + 1)


def test_an_error_reaches_the_caller_and_leaves_no_thread(monkeypatch):
    def fail(*_):
        raise MemoryError

    before = set(threading.enumerate())
    monkeypatch.setattr(llvm, "translate", fail)
    with pytest.raises(MemoryError):
        assert_runs()
    assert set(threading.enumerate()) <= before
