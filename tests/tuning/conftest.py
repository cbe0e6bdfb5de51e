import pytest


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr("cute_gemm.runtime.driver.why_no_gpu", lambda: "unplugged")
