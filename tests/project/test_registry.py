"""The registry is the one source of the support table and of what must be tested."""

import runpy
import subprocess
import sys

import pytest

from microinterp import ConfigureError
from microinterp.kernels import REGISTRY, Kernel, register
from support import ROOT
from support.coverage import COVERED, declared_pairs


def test_support_table_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "operator_table.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "run python tools/operator_table.py"


def test_every_declared_operator_and_type_has_a_test():
    # Loading a test module records its pairs, and this run may have collected only some modules.
    for path in (ROOT / "tests").rglob("test_*.py"):
        if "every_type(" in path.read_text():
            runpy.run_path(str(path))
    untested = [
        f"{name} {dtype}"
        for operator in sorted(REGISTRY)
        for name, dtype in declared_pairs(operator)
        if (name, dtype) not in COVERED
    ]
    assert not untested, f"these need a test under @every_type: {', '.join(untested)}"


def test_a_builtin_is_not_overwritten_silently():
    builtin = REGISTRY["ADD"]
    with pytest.raises(ConfigureError, match=r"Interpreter\(kernels=\{'ADD': Mine\}\)"):
        register("ADD", dtypes=builtin.dtypes)(type("Mine", (Kernel,), {}))
    assert REGISTRY["ADD"] is builtin


def test_a_rarer_family_is_imported_only_once_it_is_asked_for():
    script = (
        "import sys; from microinterp.kernels import REGISTRY\n"
        "for name in ('CONV_2D', 'SVDF'):\n"
        "    print(REGISTRY[name].name, 'microinterp.kernels.ops.recurrent' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["CONV_2D", "False", "SVDF", "True"]


def test_a_users_kernel_may_be_declared_again(monkeypatch):
    monkeypatch.setitem(REGISTRY, "Mine", type("Old", (Kernel,), {}))
    new = register("Mine", dtypes=frozenset())(type("New", (Kernel,), {}))
    assert REGISTRY["Mine"] is new
