"""Checking and timing. These modules import torch, and run in the process that owns the GPU."""
