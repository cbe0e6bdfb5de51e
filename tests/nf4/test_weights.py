import struct
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cute_gemm import nf4, reference
from cute_gemm.errors import UsageError
from cute_gemm.nf4.weight import BLOCKSIZES
from tests.nf4.samples import FILES, recorded

LARGER = FILES[0]


def error(weight, matrix):
    return float((reference.dequantize(weight, torch.float64) - matrix).norm() / matrix.double().norm())


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_file_gives_bitsandbytes_output_and_is_saved_byte_for_byte(path, tmp_path):
    weight = nf4.load(path)
    assert path.stem == "{}x{}_block{}".format(*weight.shape, weight.blocksize)
    assert torch.equal(reference.dequantize(weight, torch.float16).flatten(), recorded(path))
    nf4.save(weight, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == path.read_bytes()


@given(
    st.integers(1, 200), st.integers(1, 200), st.sampled_from(BLOCKSIZES), st.sampled_from([torch.half, torch.float])
)
def test_what_quantize_makes_is_close_and_survives_a_file(tmp_path_factory, rows, cols, blocksize, dtype):
    matrix, path = normal(cols, rows).to(dtype).T, tmp_path_factory.getbasetemp() / "weight.nf4"
    nf4.save(weight := nf4.quantize(matrix, blocksize), path)
    dense = reference.dequantize(weight, torch.float32)
    assert torch.equal(reference.dequantize(nf4.load(path), torch.float32), dense)
    # Half the widest gap between two codes is 0.152 of a block's largest value.
    assert (dense - matrix).abs().max() <= 0.16 * matrix.abs().max()


@pytest.mark.parametrize("size", [1e-8, 1e-6, 0.02, 1e4])
def test_the_error_on_normal_weights_is_that_of_nf4_at_any_size(size):
    matrix = size * normal(300, 257)
    assert 0.085 < error(nf4.quantize(matrix), matrix) < 0.095


def test_zeros_stay_zeros_and_an_outlier_spoils_only_its_block():
    matrix = normal(64, 256)
    matrix[3], matrix[9, 0] = 0, 1000
    dense = reference.dequantize(nf4.quantize(matrix), torch.float32)
    assert not dense[3].any()
    assert dense[9, 0] == pytest.approx(1000, rel=0.01)
    assert (dense[10:] - matrix[10:]).norm() < 0.1 * matrix[10:].norm()
    assert not reference.dequantize(nf4.quantize(torch.zeros(3, 5)), torch.float32).any()


@pytest.mark.parametrize(
    ("matrix", "blocksize", "cause"),
    [
        (torch.ones(8), 64, "a matrix"),
        (torch.ones(0, 8), 64, "at least one element"),
        (torch.ones(8, 8), 48, "power of two"),
        (torch.ones(8, 8), 64.0, "power of two"),
        (torch.ones(8, 8, dtype=torch.int8), 64, "only floats"),
        (torch.full((8, 8), torch.nan), 64, "NaN"),
        (torch.full((8, 8), torch.inf), 64, "infinity"),
        (1e6 * normal(8, 64), 64, "65,504"),
    ],
)
def test_what_cannot_be_quantised_is_refused(matrix, blocksize, cause):
    with pytest.raises(UsageError, match=cause):
        nf4.quantize(matrix, blocksize)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[:7], "fewer than a header"),
        (lambda data: data[:-2], "takes 10,440 bytes, and it has 10,438"),
        (lambda data: data + b"\0\0", "it has 10,442"),
        (lambda data: struct.pack("<qq", 2**62, 2**62) + data[16:], "it has 10,440"),
        (lambda data: struct.pack("<qq", -300, -64) + data[16:], "at least one element"),
        (lambda data: data[:16] + struct.pack("<i", 0) + data[20:], "power of two"),
        (lambda data: data[:-4] + struct.pack("<f", float("nan")), "NaN"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(change, cause, tmp_path):
    (path := tmp_path / "bad.nf4").write_bytes(change(LARGER.read_bytes()))
    with pytest.raises(UsageError, match=f"bad.nf4 is no whole NF4 file: .*{cause}"):
        nf4.load(path)


def test_save_refuses_what_the_file_would_change_and_leaves_the_old_one(tmp_path):
    weight, path = nf4.load(LARGER), tmp_path / "kept"
    path.write_text("old")
    for scales, cause in (
        (weight.block_scales(), "single"),
        (replace(weight.scales, group_scales=weight.scales.group_scales.float() * 1.0001), "fp32"),
        (other := replace(weight.scales, group=200), "group=200"),
    ):
        with pytest.raises(UsageError, match=cause):
            nf4.save(replace(weight, scales=scales), path)
    assert path.read_text() == "old"
    nf4.save(replace(weight, scales=other), path, group=200)
    assert torch.equal(nf4.load(path, group=200).block_scales(), other.decoded())


def test_save_writes_through_a_link_and_keeps_a_private_file_private(tmp_path):
    (target := tmp_path / "weights.nf4").touch(0o600)
    (link := tmp_path / "latest.nf4").symlink_to(target)
    nf4.save(nf4.load(FILES[0]), link)
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (FILES[0].read_bytes(), 0o600)


def test_a_checkpoint_loads_under_torchs_safe_default(tmp_path):
    path = FILES[1]
    weight = torch.load(path.with_suffix(".pt"), weights_only=True)["weight"]
    torch.save(replace(weight, scales=weight.block_scales()), tmp_path / "single.pt")
    for loaded in (weight, torch.load(tmp_path / "single.pt", weights_only=True)):
        assert torch.equal(reference.dequantize(loaded, torch.float16).flatten(), recorded(path))


def test_bitsandbytes_padding_of_a_wide_storage_is_dropped():
    state = SimpleNamespace(quant_type="nf4", shape=(5, 7), blocksize=64, nested=False, absmax=torch.ones(1))
    packed = torch.full((20,), 0xFF, dtype=torch.uint8).view(torch.float32)
    assert torch.equal(reference.dequantize(nf4.from_bitsandbytes(packed, state), torch.float32), torch.ones(5, 7))


def test_a_model_built_on_the_meta_device_can_quantise_real_weights_only():
    matrix = normal(4, 64)
    with torch.device("meta"):
        weight = nf4.quantize(matrix)
    assert torch.equal(weight.codes, nf4.quantize(matrix).codes)
    with pytest.raises(UsageError, match="no values"):
        nf4.quantize(matrix.to("meta"))


def test_bitsandbytes_attributes_are_read_and_checked():
    weight = nf4.load(LARGER)
    inner = SimpleNamespace(absmax=weight.scales.group_scales.float(), code=weight.scales.table.float(), blocksize=256)
    common = {"quant_type": "nf4", "shape": torch.Size([300, 64]), "blocksize": 64}
    double = {
        "nested": True,
        "absmax": weight.scales.codes,
        "state2": inner,
        "offset": torch.tensor(weight.scales.offset),
    }
    for state in (common | double, common | {"nested": False, "absmax": weight.block_scales()}):
        converted = nf4.from_bitsandbytes(weight.codes.view(torch.bfloat16)[:, None], SimpleNamespace(**state))
        assert torch.equal(reference.dequantize(converted, torch.float16).flatten(), recorded(LARGER))
    for wrong, cause in (({"quant_type": "fp4"}, "not 'fp4'"), ({"shape": (300, 32)}, "needs 4,800 bytes")):
        with pytest.raises(UsageError, match=cause):
            nf4.from_bitsandbytes(weight.codes, SimpleNamespace(**common | double | wrong))


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("blocksize", BLOCKSIZES)
def test_a_converted_weight_decodes_as_in_bitsandbytes_and_ours_is_no_worse(blocksize, dtype, double):
    functional, matrix = pytest.importorskip("bitsandbytes.functional"), normal(301, 257).to(dtype)
    theirs = functional.quantize_4bit(matrix, blocksize=blocksize, compress_statistics=double, quant_type="nf4")
    weight = nf4.from_bitsandbytes(*theirs)
    assert torch.equal(reference.dequantize(weight, dtype), functional.dequantize_4bit(*theirs))
    assert error(nf4.quantize(matrix, blocksize), matrix) <= 1.01 * error(weight, matrix)


def test_numpy_sizes_are_taken_and_an_empty_group_is_refused():
    weight = nf4.quantize(normal(4, 64), np.int64(32))
    assert weight.packed.scales().shift == 0
    with pytest.raises(UsageError, match="at least one block"):
        replace(weight.scales, group=0)


def test_a_weight_converted_under_inference_mode_can_still_be_trained_through():
    ours = nf4.load(LARGER)
    state = SimpleNamespace(quant_type="nf4", shape=ours.shape, blocksize=64, nested=False, absmax=ours.block_scales())
    with torch.inference_mode():
        weight = nf4.from_bitsandbytes(ours.codes[:, None], state)
        assert weight.to("cpu") is weight
    assert not any(tensor.is_inference() for tensor in weight.packed[:4])
