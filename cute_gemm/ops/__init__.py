"""The torch-facing functions. `cute_gemm` imports each module when one of its functions is first used."""
