"""Importing this registers every `torch.ops.cute_gemm` operator, as `torch.export.load` needs."""

from cute_gemm import *  # noqa: F403
