"""The NF4 templates, unchanged, against plain torch on the CPU."""

import pytest
import torch

from cute_gemm import Problem, nf4
from cute_gemm.problem import Form
from tests.emulator.emulator import KernelFaultError, against_the_model
from tests.nf4.samples import COPYING, FILES, GEMV, KERNELS, WGMMA, picking_cases, recorded
from tests.operands import check

FORMS = dict(KERNELS)
WRONG = "outside the bound"
PLANTED = {
    "codes read before they land": (GEMV, "cp_async_wait<Slots - 1>();", "cp_async_wait<Slots>();", WRONG),
    "a strip past the weight's end": (
        GEMV,
        "cute::min(places_[ahead].chunk + offset, last_)",
        "places_[ahead].chunk + offset",
        "a read outside",
    ),
    "a table read before it is filled": (GEMV, "(shared_memory);\n  __syncthreads();", "(shared_memory);", WRONG),
    "scales read before they are written": (WGMMA, "init(2 + 32 * Config::Helpers)", "init(2)", ""),
}


@pytest.fixture(scope="module")
def kernel(emulator):
    edits = [(name, FORMS[name], (old, new)) for name, old, new, _ in PLANTED.values()]
    yield from emulator.build_ahead([*((*case, None) for case in [*KERNELS, COPYING]), *edits])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def fault(kernel):
    def product(a, b, c):
        kernel(a, b.weight, c)

    try:
        return check(product, Problem(5, 72, 2112, kernel.form.dtype, op="nf4"), torch.Generator().manual_seed(0)).fault
    except KernelFaultError as error:
        return str(error)


@pytest.mark.parametrize(("name", "form"), [*KERNELS, COPYING])
def test_every_weight_is_the_references_bit_for_bit(kernel, name, form):
    for a, weight, bias, expected in picking_cases(form):
        c = torch.full_like(expected, torch.nan, memory_format=torch.contiguous_format)
        kernel(name, form)(a, weight, c, bias)
        assert torch.equal(c, expected), weight


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_file_is_dequantised_as_bitsandbytes_did(kernel, path):
    weight = nf4.load(path)
    rows, cols = weight.shape
    c = torch.empty(cols, rows, dtype=torch.float16)
    kernel(*COPYING)(torch.eye(cols, dtype=c.dtype), weight, c)
    assert torch.equal(c.T.flatten(), recorded(path))


@pytest.mark.parametrize("name", [GEMV, WGMMA])
def test_sums_over_a_deep_k_pass_the_tuners_check(kernel, name):
    assert fault(kernel(name, FORMS[name])) is None


@pytest.mark.parametrize(("name", "form"), [case for case in KERNELS if case[1] == Form(case[1].dtype, run=64)])
def test_the_addresses_it_touches_cost_what_the_bank_model_says(kernel, name, form):
    rows = against_the_model(kernel(name, form), Problem(5, 72, 1024, form.dtype, op="nf4")).set_index("instruction")
    assert rows["equal"].all(), rows
    assert rows.loc["ld.shared.b64", "counted"] == 2  # the table, under random codes


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_caught(kernel, bug):
    name, old, new, symptom = PLANTED[bug]
    assert symptom in fault(kernel(name, FORMS[name], (old, new)))
