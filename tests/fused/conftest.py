"""Tests that take `device` run on the GPU, and on the CPU with the same kernels in the emulator."""

import pytest
import torch

from tests.emulator import driver
from tests.samples import runnable


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        driver.install(request.getfixturevalue("emulator"), monkeypatch)
    else:
        runnable("hopper_64x64x64_single_s3_B3M3S3_c1x1x1_k1_b8")  # the configs here need sm_90
    return request.param
