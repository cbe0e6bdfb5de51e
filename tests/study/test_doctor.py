import pytest
import torch

from cute_gemm import doctor
from cute_gemm.runtime.compiler import Binary


@pytest.fixture
def findings(command, monkeypatch):
    monkeypatch.setattr(doctor.compiler, "compile_source", lambda *_: Binary(b"", "", 0.0))  # only to save time
    return lambda: {check["check"]: check for check in command.json("doctor", status=1)["checks"]}


def test_without_a_driver_it_still_builds_a_kernel_and_exits_1(command, monkeypatch):
    monkeypatch.setattr(doctor.driver, "driver_version", lambda: None)
    text = command.text("doctor", status=1)
    assert "no NVIDIA driver is installed" in text
    assert "ok       build" in text
    assert "Kernels cannot run here" in text


def test_a_driver_too_old_for_cuda_13_is_named(findings, monkeypatch):
    monkeypatch.setattr(doctor.driver, "driver_version", lambda: 12_080)
    found = findings()
    assert "supports CUDA 12.8" in found["driver"]["detail"]
    assert "580" in found["driver"]["remedy"]
    assert found["run"]["status"] == "skipped"


@pytest.mark.parametrize(("hip", "cause"), [(None, "CPU-only"), ("7.0", "ROCm")])
def test_a_torch_without_cuda_is_named(findings, monkeypatch, hip, cause):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.version, "hip", hip)
    found = findings()["torch"]
    assert cause in found["detail"]
    assert "pip install" in found["remedy"]


def test_an_unusable_cache_and_missing_headers_are_faults_and_a_missing_profiler_is_not(
    findings, monkeypatch, tmp_path
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CUTE_GEMM_CACHE", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr(doctor.compiler, "include_folders", lambda: (doctor.compiler.TEMPLATES,))
    monkeypatch.setattr(doctor.profiler, "find_tool", lambda _: None)
    found = findings()
    assert [found[check]["status"] for check in ("cache", "headers", "profiler")] == ["fault", "fault", "note"]
    assert "CUTE_GEMM_CACHE" in found["cache"]["remedy"]


@pytest.mark.gpu
def test_on_a_working_machine_it_runs_a_kernel_and_exits_0(command):
    assert "equals the reference" in command.text("doctor")
