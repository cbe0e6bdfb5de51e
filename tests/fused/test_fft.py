import pytest
import torch

import cute_gemm
from cute_gemm import reference
from cute_gemm.fourier import LENGTHS, Fft, fft_step
from cute_gemm.layout.banks import Conflicts

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")
ROUNDING = 2**-11


def signal(*shape, device):
    return torch.view_as_complex(torch.randn(*shape, 2).to(device, torch.float16))


def wide(tensor):
    return torch.view_as_complex(torch.view_as_real(tensor.resolve_conj()).cpu().double().contiguous())


def error(found, input):
    """Of the worst item, against float64."""
    exact = torch.fft.fft(wide(input))
    assert (found.dtype, found.shape) == (torch.complex32, input.shape)
    return ((wide(found) - exact).abs().norm(dim=-1) / exact.abs().norm(dim=-1)).max()


@pytest.mark.parametrize("length", LENGTHS)
def test_every_length_is_within_a_few_roundings_of_float64(device, length):
    input = signal(1 + 2048 // length, length, device=device)  # the last block is not full
    assert error(cute_gemm.fft(input), input) < 1.5 * ROUNDING
    assert error(reference.fft(input), input) < ROUNDING


@pytest.mark.gpu
@pytest.mark.parametrize("length", LENGTHS)
def test_the_error_is_at_most_twice_cuffts(length):
    input = signal(301, length, device="cuda")
    tone = torch.polar(torch.ones(length), torch.arange(length) * (2 * torch.pi * 5.3 / length))
    for each in (input, tone.to("cuda", torch.complex32)):
        assert error(cute_gemm.fft(each), each) <= 2 * error(torch.fft.fft(each), each)


def test_views_and_lazy_conjugates_are_transformed_as_their_values(device):
    cube = signal(2, 3, 130, device=device)
    wider = signal(3, 256, device=device)
    for input in (cube[..., :128], cube[0, 0, 1:129], wider[:, 128:], wider[:, ::2], wider[:, :128].conj()):
        assert error(cute_gemm.fft(input), input) < 1.5 * ROUNDING
    assert cute_gemm.fft(cube[:0, :, :128]).shape == (0, 3, 128)


@pytest.mark.parametrize("length", [64, 128])
def test_a_nan_stays_in_its_item(device, length):
    input = signal(20, length, device=device)
    torch.view_as_real(input)[7, 3] = torch.nan
    assert wide(cute_gemm.fft(input)).isnan().any(dim=1).tolist() == [item == 7 for item in range(20)]


def test_the_gradient_is_torchs(device):
    input, grad = signal(3, 128, device=device).requires_grad_(), signal(3, 128, device=device)
    exact = wide(input.detach()).requires_grad_()
    (ours,), (theirs,) = (
        torch.autograd.grad(cute_gemm.fft(input), input, grad),
        torch.autograd.grad(torch.fft.fft(exact), exact, wide(grad)),
    )
    assert (wide(ours) - theirs).abs().norm() < 1.5 * ROUNDING * theirs.abs().norm()


def test_a_batch_of_upstream_gradients_gives_each_ones_own(device):
    input, grads = signal(1, 64, device=device).requires_grad_(), signal(2, 1, 64, device=device)
    (batched,) = torch.autograd.grad(cute_gemm.fft(input), input, grads, is_grads_batched=True)
    (single,) = torch.autograd.grad(cute_gemm.fft(input), input, grads[1])
    assert torch.equal(wide(batched[1]), wide(single))


def test_blocks_grow_with_the_batch_and_each_has_the_same_work():
    few, many = (fft_step(512, items, 512) for items in (64, 65536))
    assert (many.grid[0], many.source, many.entry) == (1024 * few.grid[0], few.source, few.entry)


def test_the_chosen_swizzles_leave_one_conflict_in_all_lengths():
    ways = {length: [Conflicts.of(buffer).ways for buffer in Fft(length).buffers] for length in LENGTHS}
    assert {length: each for length, each in ways.items() if max(each) > 1} == {2048: [1, 1, 2]}
