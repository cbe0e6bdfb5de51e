"""The multi-stage template, unchanged, against torch.matmul on the CPU."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from cute_gemm import Problem
from cute_gemm.families import parse_config
from cute_gemm.layout.banks import phase_wavefronts
from tests.emulator.emulator import Emulator, KernelFaultError
from tests.samples import CLASSIC, HALF_SUMS, NAMES, SHAPES
from tuner.counters.comparison import Counters, compare
from tuner.counters.ncu import Counted, Profile
from tuner.measure.check import check, random_operands

CASES = [(name, ("fp16", "bf16")[index % 2]) for index, name in enumerate(NAMES)] + [(n, "fp16") for n in HALF_SUMS]
WRONG = "outside the bound"
PLANTED = {
    "a wait count too high": ("  cp_async_wait<Stages - 2>();\n   ", "cp_async_wait<Stages - 1>();", WRONG),
    "a first wait count too high": ("cp_async_wait<Stages - 2>();\n  __s", "cp_async_wait<Stages - 1>(); __s", WRONG),
    "no last wait": ("cp_async_wait<0>();", "", "outlived its block"),
    "no barrier after the first wait": ("__syncthreads();\n  tCrA", "tCrA", WRONG),
    "no barrier in the main loop": ("__syncthreads();  // every warp", "//", WRONG),
    "no barrier before the epilogue's loads": ("__syncthreads();  // a row", "//", WRONG),
    "no barrier after the epilogue's loads": ("__syncthreads();  // the next round", "//", WRONG),
    "a reader with another swizzle": ("typename Operand::Swizzle> view_", "Swizzle<2, 3, 3>> view_", WRONG),
    "a load past the edge": ("from.contains(v)", "true", "a read outside the operands"),
    "a store past the edge": ("if (tRgC.contains(value))", "", "a write outside the output"),
}
# Wrong on both sides, a swizzle still gives the right product. Only the addresses show it.
OTHER_SWIZZLE = ("cute::Swizzle<3, 3, 3>", "cute::Swizzle<1, 3, 3>")


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """Builds ahead on every core, in the order of the tests."""
    emulator = Emulator(tmp_path_factory.mktemp("emulator"))
    edits = [(old, new) for old, new, _ in PLANTED.values()] + [OTHER_SWIZZLE]
    wanted = [(*case, None) for case in CASES] + [(CLASSIC, "fp16", edit) for edit in edits]
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    builds = {key: pool.submit(emulator.build, parse_config(key[0]), *key[1:]) for key in wanted}
    yield lambda name, dtype="fp16", planted=None: builds[name, dtype, planted].result()
    pool.shutdown(cancel_futures=True)


def fault(kernel, problem):
    try:
        return check(kernel, problem, torch.Generator().manual_seed(0), kernel.config.accumulator).fault
    except KernelFaultError as error:
        return str(error)


def against_the_model(kernel, dtype="fp16"):
    """The wavefronts of the addresses that a run touches, beside the bank model's."""
    problem, threads = Problem(200, 264, 136, dtype), kernel.config.threads
    a, b = random_operands(problem, torch.Generator())
    trace = kernel(a, b, a.new_empty(problem.m, problem.n))
    counted = {}
    for kind, size in np.unique(trace[:, 1:3], axis=0):
        rows = trace[(trace[:, 1] == kind) & (trace[:, 2] == size)]
        by_thread = rows[np.argsort(rows[:, 0], kind="stable"), 3].reshape(threads, -1)
        instruction, lanes, width = [
            ("cp.async", 32, 16),
            (f"ldmatrix.x{size // 4}", 2 * size, 16),
            (f"ld.shared.b{8 * size}", 32, size),
            (f"st.shared.b{8 * size}", 32, size),
        ][kind]
        addresses = by_thread.T.reshape(-1, 32)[:, :lanes]
        phases = phase_wavefronts(addresses.astype(np.int64), width)
        counted[instruction] = Counted(len(addresses), phases.sum(), len(phases))
    name = kernel.config.name
    return compare(Counters([name], {name: Profile(counted, 0)}), problem)


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_the_kernel_agrees_with_torch_matmul(kernel, name, dtype):
    for shape in SHAPES:
        assert fault(kernel(name, dtype), Problem(*shape, dtype)) is None, shape


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_the_addresses_it_touches_cost_what_the_bank_model_says(kernel, name, dtype):
    rows = against_the_model(kernel(name, dtype), dtype)
    assert len(rows) >= 2
    assert rows["equal"].all(), rows


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_caught(kernel, bug):
    old, new, symptom = PLANTED[bug]
    assert symptom in (fault(kernel(CLASSIC, planted=(old, new)), Problem(333, 264, 200)) or "")


def test_a_kernel_whose_swizzle_is_not_the_models_is_caught(kernel):
    rows = against_the_model(kernel(CLASSIC, planted=OTHER_SWIZZLE)).set_index("instruction")
    assert rows.loc["ldmatrix.x4", ["predicted", "counted", "equal"]].tolist() == [4, 8, False]
