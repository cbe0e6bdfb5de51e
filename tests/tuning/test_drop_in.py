import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional

from cute_gemm.errors import SetupError
from tuner.bench.gpt import Gpt, Sizes
from tuner.measure import calls, model
from tuner.measure.wall_clock import race

SIZES = Sizes(layers=2, width=32, heads=2, vocabulary=101, context=16)
SMALL = model.Workload(SIZES, sequences=2, prompt=8)
STEPS = ["eager prefill", "prefill in a graph", "eager decode", "decode in a graph", "eager training step"]


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    for module in (model, calls):
        monkeypatch.setattr(module, "ROUNDS", 2)
        monkeypatch.setattr(module, "REPEATS", 1)


@pytest.fixture
def gpt():
    return Gpt.random(SIZES, torch.float64, torch.Generator().manual_seed(0))


@pytest.fixture
def tokens():
    return torch.randint(101, (3, 12), generator=torch.Generator().manual_seed(1))


def test_the_model_equals_torchs_own_transformer_layers(gpt, tokens):
    names = {"attention.": "norm1.", "qkv.": "self_attn.in_proj_", "mix.": "self_attn.out_proj."}
    names |= {"mlp.": "norm2.", "up.": "linear1.", "down.": "linear2."}
    w = gpt.weights
    x = w["tokens"][tokens] + w["positions"][:12]
    for index in range(2):
        layer = nn.TransformerEncoderLayer(32, 2, 128, 0, nn.GELU("tanh"), batch_first=True, norm_first=True).double()
        layer.load_state_dict(
            {new + p: w[f"{index}.{old}{p}"] for old, new in names.items() for p in ("weight", "bias")}
        )
        x = layer(x, torch.ones(12, 12, dtype=torch.bool).triu(1))
    expected = functional.layer_norm(x, (32,), w["final.weight"], w["final.bias"]) @ w["tokens"].T
    torch.testing.assert_close(gpt.logits(tokens), expected)


def test_the_default_sizes_have_gpt2_smalls_count_of_parameters():
    sizes = Sizes()
    layer = sum(n * k + n for n, k in sizes.projections.values()) + 4 * sizes.width
    assert sizes.layers * layer + (sizes.vocabulary + sizes.context + 2) * sizes.width == 124_439_808


def test_prefill_and_decode_give_the_logits_of_a_whole_pass(gpt, tokens):
    cache = gpt.new_cache(3)
    steps = [gpt.prefill(tokens[:, :10], cache), *(gpt.decode(tokens[:, at], cache, at) for at in (10, 11))]
    torch.testing.assert_close(torch.stack(steps, 1), gpt.logits(tokens)[:, 9:])


def compare(linear, capture=lambda step: step):
    return model.compare(linear, SMALL, "bf16", torch.Generator().manual_seed(0), capture)


def test_a_right_linear_is_timed_on_the_products_that_were_built_for_it():
    seen = set()

    def linear(x, weight, bias):
        seen.add((x.numel() // x.shape[-1], *weight.shape, "none" if bias is None else "row"))
        return functional.linear(x, weight, bias)

    figures = compare(linear)
    assert figures.failure is None
    assert [each.name for each in figures.races] == STEPS
    assert all(0 < each.torch < 0.05 for each in figures.errors)
    assert seen == {(p.m, p.n, p.k, form.addend) for p, form in model.products(SMALL, "bf16") if p.layout == "TN"}


@pytest.mark.parametrize(
    ("linear", "cause"),
    [
        (lambda x, w, b: functional.linear(x, w, b if b is None else 0 * b), "logits in training"),
        # The same values, and twice the gradient, for one small bias.
        (lambda x, w, b: functional.linear(x, w, 2 * b - b.detach() if len(w) == 128 else b), "gradient"),
        (lambda x, w, b: functional.linear(x, w, b) * (1.1 if x.shape[1] == 1 else 1), "logits of eager decode"),
    ],
    ids=["no bias", "a bias's gradient", "one row"],
)
def test_a_wrong_linear_fails_and_is_not_timed(linear, cause):
    figures = compare(linear)
    assert cause in figures.failure
    assert figures.races == []


def test_each_function_is_checked_and_then_raced_with_torchs():
    generator = torch.Generator().manual_seed(0)
    assert [each.name for each in calls.compare(calls.TORCH, "fp16", generator).races] == ["matmul", "linear", "addmm"]
    wrong = calls.compare(calls.TORCH | {"addmm": lambda c, a, b: a @ b}, "fp16", generator)
    assert (wrong.failure.partition(":")[0], wrong.races) == ("addmm", [])


@pytest.mark.parametrize(("until_done", "expected"), [(False, (2, 5)), (True, (12, 15))])
def test_a_race_gives_each_side_its_own_time_with_or_without_the_wait(until_done, expected, monkeypatch):
    ticks = []
    monkeypatch.setattr("tuner.measure.wall_clock.perf_counter", lambda: sum(ticks) / 1e6)
    monkeypatch.setattr("tuner.measure.wall_clock._drain", lambda: ticks.append(40))
    found = race("", lambda: ticks.append(2), lambda: ticks.append(5), rounds=3, repeats=4, until_done=until_done)
    assert (found.ours.median, found.torch.median) == pytest.approx(expected)


def test_first_calls_share_one_new_cache_and_a_failure_is_one_line(monkeypatch):
    caches = []

    def run(command, env, **_):
        caches.append(env["CUTE_GEMM_CACHE"])
        return subprocess.CompletedProcess(command, len(caches) > 2, f"{len(caches)} 0.5\n", "Traceback\nit broke\n")

    monkeypatch.setattr(subprocess, "run", run)
    assert [(start.ours, start.torch) for start in calls.first_calls("bf16", "cuda:0")] == [(1, 0.5), (2, 0.5)]
    with pytest.raises(SetupError, match=r"empty cache failed: it broke$"):
        calls.first_calls("bf16", "cuda:0")
    assert caches[0] == caches[1] != caches[2]


def test_the_first_calls_process_starts_without_cute_gemm_and_the_benchmarks_without_torch():
    script = (
        "import sys, types; sys.modules['torch'] = types.SimpleNamespace(Tensor=None); import tuner.measure.first_call;"
        "assert 'cute_gemm' not in sys.modules; sys.modules['torch'] = None; import tuner.bench.run, tuner.job"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.gpu
def test_a_small_model_on_our_kernels_passes_eagerly_and_in_graphs():
    figures = model.measure("bf16", 0, replace(SMALL, sizes=replace(SIZES, width=64)))
    assert figures.failure is None
    assert [each.name for each in figures.races] == STEPS


@pytest.mark.gpu
def test_real_calls_pass_and_both_fresh_processes_report():
    figures = calls.measure("fp16", 0)
    assert (figures.failure, len(figures.races), len(figures.starts)) == (None, 3, 2)
