"""The benchmark's group `model`: one transformer on our `linear` and on torch's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

import cute_gemm
from cute_gemm.ops.tensors import TORCH_DTYPES
from cute_gemm.problem import Form, Problem
from cute_gemm.runtime.driver import read_gpu
from tuner.bench.figures import Errors, Figures
from tuner.bench.gpt import Gpt, Linear, Sizes
from tuner.builder import build_defaults
from tuner.measure.check import full_precision, relative_error
from tuner.measure.timing import capture_stream
from tuner.measure.wall_clock import race

Step = Callable[[], Tensor]
ROUNDS = 21
REPEATS = 4  # steps a sample, so that the host can run ahead of the GPU as it does in a loop


@dataclass(frozen=True)
class Workload:
    sizes: Sizes
    sequences: int
    prompt: int  # tokens a sequence; training fills the context


GPT2 = Workload(Sizes(), sequences=4, prompt=512)


def measure(dtype: str, device: int, workload: Workload = GPT2) -> Figures:
    build_defaults(products(workload, dtype), read_gpu(device))
    return compare(cute_gemm.linear, workload, dtype, torch.Generator("cuda").manual_seed(0), _captured)


def products(workload: Workload, dtype: str) -> Iterator[tuple[Problem, Form]]:
    """What the steps will multiply. One that is missed here is only compiled later, on its first call."""
    sizes, sequences = workload.sizes, workload.sequences
    trained, head = sequences * sizes.context, (sizes.vocabulary, sizes.width)
    for n, k in (*sizes.projections.values(), head):
        biased = (n, k) != head
        for m in (sequences, trained, *[sequences * workload.prompt] * biased):
            forward = Problem(m, n, k, dtype)
            yield forward, replace(forward.form, addend="row") if biased else forward.form
        for backward in (Problem(trained, k, n, dtype, "TT"), Problem(n, k, trained, dtype, "NT")):
            yield backward, backward.form


def compare(
    linear: Linear, workload: Workload, dtype: str, generator: torch.Generator, capture: Callable[[Step], Step]
) -> Figures:
    sizes = workload.sizes
    theirs = Gpt.random(sizes, TORCH_DTYPES[dtype], generator)
    models = (replace(theirs, linear=linear), theirs)
    shape = (workload.sequences, sizes.context + 1)
    tokens = torch.randint(sizes.vocabulary, shape, generator=generator, device=generator.device)

    exact = theirs.in_fp32()
    errors = _training_errors(models, exact, tokens)
    pairs: dict[str, list[Callable[[], object]]] = {}
    inference = [_inference(model, tokens, workload.prompt) for model in models]
    for name, exact_step in _inference(exact, tokens, workload.prompt).items():
        with full_precision():
            expected = exact_step()
        eager = [steps[name] for steps in inference]
        for label, pair in ((f"eager {name}", eager), (f"{name} in a graph", [capture(step) for step in eager])):
            errors.append(Errors(f"logits of {label}", *(relative_error(step(), expected) for step in pair)))
            pairs[label] = list(pair)
    pairs["eager training step"] = [partial(model.gradients, tokens) for model in models]

    figures = Figures(_method(workload), errors)
    if figures.failure:
        return figures
    races = [race(name, *pair, rounds=ROUNDS, repeats=REPEATS, until_done=True) for name, pair in pairs.items()]
    return replace(figures, races=races)


def _training_errors(models: tuple[Gpt, Gpt], exact: Gpt, tokens: Tensor) -> list[Errors]:
    with full_precision():
        logits, gradients = exact.logits(tokens[:, :-1]).detach(), exact.gradients(tokens)

    def joined(tensors: dict[str, Tensor]) -> Tensor:
        return torch.cat([tensor.flatten() for tensor in tensors.values()])

    def errors(model: Gpt) -> tuple[float, float, float]:
        found = model.gradients(tokens)
        # In the sum of all, a wrong bias would vanish beside the matrices. torch's max keeps a NaN.
        worst = torch.tensor([relative_error(found[name], gradients[name]) for name in found]).max()
        return (
            relative_error(model.logits(tokens[:, :-1]).detach(), logits),
            relative_error(joined(found), joined(gradients)),
            float(worst),
        )

    names = ("logits in training", "all gradients", "the worst parameter's gradient")
    return list(map(Errors, names, errors(models[0]), errors(models[1])))


def _inference(model: Gpt, tokens: Tensor, prompt: int) -> dict[str, Step]:
    """Decoding reads the cache that the prefill writes, so the first run of each must be in this order."""
    cache = model.new_cache(len(tokens))
    return {
        "prefill": partial(model.prefill, tokens[:, :prompt].contiguous(), cache),
        "decode": partial(model.decode, tokens[:, prompt].contiguous(), cache, prompt),
    }


def _captured(step: Step) -> Step:
    graph, stream = torch.cuda.CUDAGraph(), capture_stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()  # kernels load, and cuBLAS makes this stream's workspace
    with torch.cuda.graph(graph, stream=stream):
        result = step()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def _method(workload: Workload) -> str:
    sizes = workload.sizes
    return (
        f"A GPT-2 with random weights ({sizes.layers} layers, {sizes.width} wide, {sizes.heads} heads, a tied head of "
        f"{sizes.vocabulary:,} words), on `cute_gemm.linear` with no stored winner and on `F.linear`. All else, "
        f"attention included, is torch's on both sides. There are {workload.sequences} sequences. Prefill reads "
        f"{workload.prompt:,} tokens of each and gives the last one's logits; decode adds one token to that KV cache; "
        f"a training step is forward and backward over {sizes.context:,}, with no optimiser. A time is for a whole "
        f"step, on the host's clock until the GPU is done: {ROUNDS} interleaved samples of {REPEATS} steps."
    )
