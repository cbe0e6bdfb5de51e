"""Nsight Compute's counts of shared-memory wavefronts, to hold the bank model against."""
