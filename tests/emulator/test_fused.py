"""The fused templates against the bank model, and with bugs planted. tests/fused has their results."""

import pytest
import torch

from cute_gemm import Problem
from cute_gemm.problem import Form
from tests.emulator.emulator import KernelFaultError, against_the_model
from tests.fused.samples import FEW_ROWS, FP8, NORM, SWIGLU
from tuner.measure.bounds import fused_with_bound
from tuner.measure.check import new_output, random_operands

FORMS = {NORM: Form(fusion="rms_norm_linear"), SWIGLU: Form(fusion="swiglu"), FP8: Form(fusion="fp8")}
FORMS[FEW_ROWS] = FORMS[NORM]
PLANTED = {
    "rows read before all are rewritten": (FEW_ROWS, "cutlass::arch::NamedBarrier::sync(128, 0);  // and", "//"),
    "factors read before all are written": (FEW_ROWS, "cutlass::arch::NamedBarrier::sync(128, 0);\n", ""),
    "a slot released while its MMAs run": (NORM, "warpgroup_wait<1>();       // the step", "warpgroup_wait<4>();  //"),
    "the up projection read as the gate": (SWIGLU, "item_.inner + plane", "item_.inner"),
    "a scale read past the last row": (FP8, "(OfA ? args_.c.rows : args_.c.cols) - 1", "1 << 20"),
}


@pytest.fixture(scope="module")
def kernel(emulator):
    edits = [(name, FORMS[name], (old, new)) for name, old, new in PLANTED.values()]
    yield from emulator.build_ahead([*((name, form, None) for name, form in FORMS.items()), *edits])


def problem_of(name):
    return Problem(140, 80, 528, op=FORMS[name].fusion)


def is_right(kernel):
    a, b = random_operands(problem_of(kernel.config.name), torch.Generator().manual_seed(0))
    (exact, bound), c = fused_with_bound(a, b, "fp32"), new_output(a, b)
    try:
        kernel(a, b, c)
    except KernelFaultError:
        return False
    return bool(((c - exact).abs() <= bound).all())


@pytest.mark.parametrize("name", FORMS)
def test_it_is_within_the_tuners_bound_and_touches_what_the_bank_model_says(kernel, name):
    assert is_right(kernel(name, FORMS[name]))
    rows = against_the_model(kernel(name, FORMS[name]), problem_of(name))
    assert rows["equal"].tolist() == [True] * {NORM: 2, FEW_ROWS: 5}.get(name, 1), rows


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_caught(kernel, bug):
    name, old, new = PLANTED[bug]
    assert not is_right(kernel(name, FORMS[name], (old, new)))
