"""`python -m tuner bench`: products beside cuBLAS, and the torch functions beside torch's own."""
