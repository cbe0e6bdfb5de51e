"""What reports call our function for a problem, and its peer."""

from cute_gemm.problem import FP8, NORM, Problem

FUNCTIONS = {"matmul": "matmul", "nf4": "nf4.linear", NORM: "rms_norm_linear", FP8: "scaled_matmul"}


def function_name(problem: Problem) -> str:
    return FUNCTIONS.get(problem.op, "linear")


def peer_name(problem: Problem) -> str:
    return "eager torch" if problem.form.fusion else "cuBLAS"
