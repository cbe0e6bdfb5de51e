"""Every family's template, unchanged, against torch.matmul on the CPU."""

import random

import pytest
import torch

from cute_gemm import Problem
from cute_gemm.families import parse_config
from cute_gemm.problem import Form
from tests.emulator.emulator import KernelFaultError, against_the_model
from tests.operands import cases_in_form, check, expected, scattered
from tests.samples import CLASSIC, FORMED, HALF_SUMS, LARGE, NAMES, PING_PONG, SHAPES, SPLIT, TINY, for_slow_tools

CASES = [(name, ("fp16", "bf16")[index % 2]) for index, name in enumerate(NAMES)] + [(n, "fp16") for n in HALF_SUMS]
WRONG = "outside the bound"
IN_MULTISTAGE = {
    "a wait count too high": ("  cp_async_wait<Stages - 2>();\n   ", "cp_async_wait<Stages - 1>();", WRONG),
    "a first wait count too high": ("cp_async_wait<Stages - 2>();\n  __s", "cp_async_wait<Stages - 1>(); __s", WRONG),
    "no last wait": ("cp_async_wait<0>();  // no copy", "//", "outlived its block"),
    "no barrier after the first wait": ("__syncthreads();\n  tCrA", "tCrA", WRONG),
    "no barrier in the main loop": ("__syncthreads();  // every warp's copies", "//", WRONG),
    "no barrier before the epilogue's loads": ("__syncthreads();  // a row", "//", WRONG),
    "no barrier after the epilogue's loads": ("__syncthreads();  // the next round", "//", WRONG),
    "a reader with another swizzle": ("typename Operand::Swizzle> view_", "Swizzle<2, 3, 3>> view_", WRONG),
    "a load past the edge": ("from.contains(v)", "true", "a read outside the operands"),
    "a store past the edge": ("if (tCgC.contains(value))", "", "a write outside the output"),
}
PLANTED = {bug: (CLASSIC, *edit) for bug, edit in IN_MULTISTAGE.items()} | {
    "a slot released while wgmma reads it": (LARGE, "warpgroup_wait<1>();", "warpgroup_wait<2>();", WRONG),
    "a barrier that does not count the peer": (LARGE, "ReadingWarps * peers", "ReadingWarps", "too many arrivals"),
    "a block that leaves before its peer": (LARGE, "i < Config::Stages; ++i, ++write", "false;", "has left"),
    "a buffer refilled while TMA reads it": (LARGE, "tma_store_wait<C::Buffers - 1>();", "", WRONG),
    "no proxy fence": (LARGE, "tma_store_fence();", "", "no proxy fence"),
    "another swizzle in the descriptor": (LARGE, "LayoutType::B128", "LayoutType::B64", WRONG),
    "ping-pong out of turn": (PING_PONG, "shared.turn[warpgroup].wait(turn);", ";", ""),
    "a load under the previous kernel": (PING_PONG, "wait_for_previous_kernel();  // the c", "//", "previous kernel"),
    "a slot released to another part of K": (SPLIT, "Config::Split ? work.deep : 0", "0", "deadlock"),
    "parts read before they are written": (SPLIT, "cluster_sync();", "", WRONG),
    "a block that leaves with its part unread": (SPLIT, "cluster_wait();  // no block", "//", "has left"),
    "no barrier before the warps' parts are added": (TINY, "__syncthreads();  // every warp's part", "//", WRONG),
}
# Wrong on both sides, a swizzle still gives the right product. Only the addresses show it.
OTHER_SWIZZLE = ("cute::Swizzle<3, 3, 3>", "cute::Swizzle<1, 3, 3>")


@pytest.fixture(scope="module")
def kernel(emulator):
    edits = [(name, Form(), (old, new)) for name, old, new, _ in PLANTED.values()]
    wanted = [(name, Form(dtype), None) for name, dtype in CASES]
    wanted += [*((*case, None) for case in FORMED), *edits, (CLASSIC, Form(), OTHER_SWIZZLE)]
    yield from emulator.build_ahead(wanted)


def fault(kernel, shape, dtype="fp16"):
    problem = Problem(*for_slow_tools(kernel.config, shape), dtype)
    try:
        return check(kernel, problem, torch.Generator().manual_seed(0), kernel.config.accumulator).fault
    except KernelFaultError as error:
        return str(error)


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_the_kernel_agrees_with_torch_matmul(kernel, name, dtype):
    deep = [(5, 8, 2056)] * (parse_config(name).knobs.get("split", 1) > 1)  # each part goes round its ring
    for shape in SHAPES + deep:
        assert fault(kernel(name, Form(dtype)), shape, dtype) is None, shape


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_the_addresses_it_touches_cost_what_the_bank_model_says(kernel, name, dtype):
    rows, config = against_the_model(kernel(name, Form(dtype))), parse_config(name)
    # Slices go from registers to the workspace.
    assert len(rows) or not config.shared_bytes or config.workspace_bytes(Problem(1, 8, 8))
    assert rows["equal"].all(), rows


@pytest.mark.parametrize(("name", "form"), FORMED)
def test_every_form_is_exact_on_odd_sizes_and_batches(kernel, name, form):
    alpha = 1 if form.addend == "none" else 2
    for a, b, c, addend in cases_in_form(parse_config(name), form, "cpu"):
        kernel(name, form)(a, b, c, addend, alpha, -0.5)
        assert torch.equal(c, expected(a, b.mT, addend, alpha, -0.5)), c.shape


def test_any_strides_are_padded_without_a_look_outside_the_operands(kernel):
    rng, (name, form) = random.Random(0), FORMED[-1]
    for _ in range(60):
        batch, m, n, k = rng.randint(1, 3), rng.randint(2, 9), rng.randint(1, 20), rng.choice([1, 8, 24, 41, 67, 72])
        a, b = (scattered(rng, (batch, rows, k), torch.bfloat16, "cpu") for rows in (m, n))
        addend, c = scattered(rng, (m, n), a.dtype, "cpu", expand=False), a.new_empty(batch, m, n)
        kernel(name, form)(a, b, c, addend)
        assert torch.equal(c, expected(a, b.mT, addend))


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_caught(kernel, bug):
    name, old, new, symptom = PLANTED[bug]
    assert symptom in fault(kernel(name, planted=(old, new)), (333, 264, 1032 if name == SPLIT else 200))


def test_a_kernel_whose_swizzle_is_not_the_models_is_caught(kernel):
    rows = against_the_model(kernel(CLASSIC, planted=OTHER_SWIZZLE)).set_index("instruction")
    assert rows.loc["ldmatrix.x4", ["predicted", "counted", "equal"]].tolist() == [4, 8, False]
