"""What loops write their compiled form with. It imports no compiler."""

from microinterp.kernels.codegen.cost import Formula, cost_of
from microinterp.kernels.codegen.derived import Derived
from microinterp.kernels.codegen.function import Function
from microinterp.kernels.codegen.isa import isa_of
from microinterp.kernels.codegen.isa.portable import LARGEST_FLOAT
from microinterp.kernels.codegen.lowering.arithmetic import fma, fold
from microinterp.kernels.codegen.lowering.elementary import gelu, logistic
from microinterp.kernels.codegen.lowering.formula import require, select
from microinterp.kernels.codegen.lowering.lookup import lookup
from microinterp.kernels.codegen.pointer import Pointer, Variable
from microinterp.kernels.codegen.target import Target
from microinterp.kernels.codegen.value import Operand, Value, concatenate, overloaded

__all__ = [
    "LARGEST_FLOAT",
    "Derived",
    "Formula",
    "Function",
    "Operand",
    "Pointer",
    "Target",
    "Value",
    "Variable",
    "concatenate",
    "cost_of",
    "fma",
    "fold",
    "gelu",
    "isa_of",
    "logistic",
    "lookup",
    "overloaded",
    "require",
    "select",
]
