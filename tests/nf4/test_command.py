import re
import shutil

import pytest
import torch

from cute_gemm import nf4, reference
from cute_gemm.__main__ import main
from tests.nf4.samples import FILES


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr("cute_gemm.nf4.command.why_no_gpu", lambda: "none here")


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_without_a_gpu_it_converts_and_says_that_nothing_was_timed(no_gpu, path, tmp_path, capsys):
    assert main(["nf4", str(path), str(tmp_path / "out"), "FP16", "0", "1"]) == 0
    assert (tmp_path / "out").read_bytes() == path.with_suffix(".fp16").read_bytes()
    printed = capsys.readouterr().out
    assert "Nothing was timed (none here)" in printed
    assert "µs" not in printed


def test_bf16_is_the_default(tmp_path, capsys):
    assert main(["nf4", str(FILES[1]), str(tmp_path / "out")]) == 0
    written = torch.frombuffer(bytearray((tmp_path / "out").read_bytes()), dtype=torch.bfloat16)
    assert torch.equal(written, reference.dequantize(nf4.load(FILES[1]), torch.bfloat16).flatten())
    assert "33 x 35 in blocks of 64; 2,310 bytes of bf16" in capsys.readouterr().out


@pytest.mark.gpu
def test_with_a_gpu_it_prints_times_and_the_bandwidth_that_follows(tmp_path, capsys):
    assert main(["nf4", str(FILES[0]), str(tmp_path / "out"), "fp16", "3", "20"]) == 0
    assert (tmp_path / "out").read_bytes() == FILES[0].with_suffix(".fp16").read_bytes()
    printed = capsys.readouterr().out
    mean, median, least, greatest = map(float, re.findall(r"([\d.]+) µs", printed))
    assert 0 < least <= min(mean, median) <= max(mean, median) <= greatest
    assert "20 timed launches after 3" in printed
    assert float(re.search(r"([\d.]+) GB/s", printed)[1]) == pytest.approx((10_440 + 38_400) / median / 1e3, abs=0.1)


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (["out", "fp32"], "invalid choice"),
        (["out", "bf16", "-1"], "from 0 to 100,000"),
        (["out", "bf16", "1", "0"], "from 1 to 100,000"),
        (["out", "bf16", "1", "9" * 5000], "from 1 to 100,000"),
        (["out", "--group", "100"], "groups of 100 blocks takes 10,442 bytes"),
        (["./weight"], "would overwrite"),
        ([], "OUTPUT_FILE"),
    ],
)
def test_bad_usage_is_one_line_and_writes_nothing(rest, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FILES[0], "weight")
    assert main(["nf4", "weight", *rest]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [FILES[0].read_bytes()]
