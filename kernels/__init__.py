"""One kernel class for each operator, usable with or without a model file."""

import importlib
import pkgutil

from microinterp.kernels.kernel import REGISTRY, Kernel, register

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
globals().update({kernel.__name__: kernel for kernel in REGISTRY.values()})

__all__ = ["REGISTRY", "Kernel", "register"]
