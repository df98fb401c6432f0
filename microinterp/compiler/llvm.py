"""LLVM: what this processor is, and from IR to object code for a target."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, Literal, TypeAlias

import llvmlite.binding as llvm
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from microinterp.compiler.forks import delays_forks
from microinterp.kernels.codegen import Target

Linking: TypeAlias = Literal["jit", "pic", "static"]
"""Where an object goes: into this process, a program on an operating system, or firmware."""

if hasattr(os, "register_at_fork"):
    # Any thread may be holding it to free an object, which is no compile that a fork waits for.
    os.register_at_fork(after_in_child=llvm.ffi.lib._lock._lock._at_fork_reinit)


@contextmanager
def interruptible() -> Iterator[None]:
    """llvmlite takes its lock in Python code, where Ctrl-C would leave it shut to other threads."""
    try:
        yield
    except BaseException:
        with suppress(RuntimeError):  # This thread no longer holds it.
            while True:
                llvm.ffi.lib._lock._lock.release()
        raise


@cache
@interruptible()
def describe_host() -> tuple[str, str, frozenset[str]]:
    """This processor's triple, name and features."""
    triple, reported = llvm.get_process_triple(), llvm.get_host_cpu_features()
    features = frozenset(filter(reported.get, reported))
    if not Target(triple).is_aarch64:
        return triple, llvm.get_host_cpu_name(), features
    # From a core's name LLVM would infer features that the kernel may withhold, such as SVE. And
    # it does not report dot products, for which NumPy has asked the operating system.
    dot_products = {"dotprod"} if __cpu_features__["ASIMDDP"] else set()
    return triple, "generic", features & {"lse"} | {"neon"} | dot_products


def signed_features(target: Target) -> list[str]:
    return [name if name.startswith("-") else f"+{name}" for name in sorted(target.features)]


@cache
def _machine(target: Target, linking: Linking, optimizes: bool) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = signed_features(target)
    if target.is_x86 and target.cpu == describe_host()[1]:
        # A hypervisor may withhold features that the processor's name implies.
        present = llvm.get_host_cpu_features()
        features += [f"-{name}" for name in present if not present[name]]
    # On Windows the JIT needs ELF, and puts sections any distance apart. "jitdefault" suits both.
    is_far = linking == "jit" and os.name == "nt"
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu,
        features=",".join(features),
        opt=2 if optimizes else 0,
        reloc="static" if linking == "static" or is_far else "pic",
        codemodel="jitdefault" if is_far else "default",
        abiname=target.abi,
    )


@interruptible()
def translate(
    text: str,
    target: Target,
    libraries: Collection[str] = (),
    linking: Linking = "jit",
    optimizes: bool = True,
) -> bytes:
    """The object code of a module, with its libraries linked in."""
    machine, context = _machine(target, linking, optimizes), llvm.create_context()

    def parse(source: str) -> Any:
        module = llvm.parse_assembly(source, context)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        return module

    def defined(module: Any) -> list[Any]:
        return [s for s in (*module.functions, *module.global_variables) if not s.is_declaration]

    module = parse(text)
    if libraries:
        own = {symbol.name for symbol in defined(module)}
        for library in sorted(libraries):
            module.link_in(parse(library))
        for symbol in defined(module):
            if symbol.name not in own:
                symbol.linkage = "internal"
    module.verify()
    if optimizes:
        _optimize(module, machine)
    return bytes(machine.emit_object(module))


object_code = delays_forks(translate)
"""`translate`, for any thread but one that `jit/modules.py` starts."""


def _optimize(module: Any, machine: Any) -> None:
    """Loops arrive tiled and unrolled, so LLVM is asked for neither."""
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    passes = llvm.create_pass_builder(machine, options)
    manager = passes.getModulePassManager()
    manager.run(module, passes)
    # The manager's own `close` frees nothing, and its passes hold on to their working memory.
    llvm.NewPassManager._dispose(manager)
    manager.detach()
