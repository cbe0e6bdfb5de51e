"""A product as it lies in memory: strides, and no addresses. Needs neither torch nor CUDA."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from cute_gemm.problem import BLOCKSIZE, FP8, NORM, VECTOR, Form, Problem, layout_name, scale_run


@dataclass(frozen=True)
class View:
    """One operand of every item of a batch. Strides are in elements."""

    rows: int
    cols: int
    stride: int
    col_stride: int
    steps: tuple[int, int] = (0, 0)  # to the next inner and outer item; 0 broadcasts
    starts_aligned: bool = True

    @classmethod
    def contiguous(cls, rows: int, cols: int) -> "View":
        return cls(rows, cols, cols, 1)

    @classmethod
    def for_all_rows(cls, cols: int, starts_aligned: bool = True) -> "View":
        return cls(1, cols, 0, 1, starts_aligned=starts_aligned)

    def packed(self, count: int) -> "View":
        """As the 16-bit elements that hold `count` of its values each."""
        return replace(self, cols=self.cols // count, stride=self.stride // count)

    def halves(self) -> "View":
        """Its first half of rows, with the second as the next inner item."""
        return replace(self, rows=self.rows // 2, steps=(self.rows // 2 * self.stride, 0))

    @property
    def T(self) -> "View":
        return replace(self, rows=self.cols, cols=self.rows, stride=self.col_stride, col_stride=self.stride)

    @property
    def aligned(self) -> bool:
        """Whether 16-byte accesses can walk its rows where they lie. TMA also wants them not to overlap."""
        apart = self.rows == 1 or (self.stride >= self.cols and self.stride % VECTOR == 0)
        whole = all(count % VECTOR == 0 for count in (self.cols, *self.steps))
        return self.starts_aligned and self.col_stride == 1 and apart and whole

    @property
    def runs_down(self) -> bool:
        """Whether it is better read as the transpose of what is stored."""
        if self.aligned or self.T.aligned:
            return not self.aligned
        return self.rows > 1 and self.stride > 0 and (self.cols == 1 or not 0 < self.col_stride <= self.stride)


@dataclass(frozen=True)
class Call:
    """c = alpha * a * transpose(b) + beta * addend."""

    dtype: str
    a: View  # (M, K)
    b: View  # (N, K)
    c: View  # (M, N), with adjacent columns
    batch: tuple[int, int] = (1, 1)  # inner and outer items
    addend: View | None = None  # (M, N)
    scaled: bool = False  # alpha is not 1
    blocksize: int = 0  # where b is NF4; its view is then that of the matrix that it stands for
    fusion: str = ""  # under "swiglu", c has half of b's rows as its columns
    norm_weights: View | None = None
    scale_steps: tuple[int, int] = (1, 1)  # from one FP8 row's scale to the next, in a and in b

    @classmethod
    def dense(cls, problem: Problem) -> "Call":
        def view(rows: int, cols: int, transposed: bool = False) -> View:
            strides = (1, rows) if transposed else (cols, 1)
            return View(rows, cols, *strides, (rows * cols * (problem.batch > 1), 0))

        m, n, k, form = problem.m, problem.n, problem.k, problem.form
        a, b = view(m, k, form.transposed("A")), view(n, k, form.transposed("B"))
        blocksize, norm_weights = (
            BLOCKSIZE * (problem.op == "nf4"),
            View.for_all_rows(k) if problem.op == NORM else None,
        )
        c = view(m, problem.cols)
        return cls(problem.dtype, a, b, c, (problem.batch, 1), None, False, blocksize, form.fusion, norm_weights)

    @cached_property
    def problem(self) -> Problem:
        op = "nf4" if self.blocksize else self.fusion or "matmul"
        a_along_k, b_along_k = op in ("nf4", FP8, NORM), op in ("nf4", FP8)
        layout = layout_name(self.a.runs_down and not a_along_k, self.b.runs_down and not b_along_k)
        return Problem(self.c.rows, self.b.rows, self.a.cols, self.dtype, layout, prod(self.batch), op)

    @property
    def form(self) -> Form:
        if self.addend is None:
            kind = "row" if self.scaled else "none"
        else:
            kind = "matrix" if self.addend.stride and self.addend.rows > 1 else "row"
        run = scale_run(self.a.cols, self.blocksize) if self.blocksize else 0
        return replace(self.problem.form, aligned=self.c.aligned, addend=kind, run=run)
