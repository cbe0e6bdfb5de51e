"""`Swizzle<B,M,S>`, on element offsets unless a name says bytes."""

import re
from dataclasses import dataclass

import pycute

from cute_gemm.errors import UsageError
from cute_gemm.layout.algebra import Offsets, log2
from cute_gemm.layout.notation import layout_cpp

MAX_BIT = 24


@dataclass(frozen=True, order=True)
class Swizzle:
    """XORs the B bits from bit M+S up onto the B bits from bit M up. A negative S swaps their roles."""

    bits: int
    base: int
    shift: int

    def __post_init__(self) -> None:
        spelled = f"Swizzle<B={self.bits},M={self.base},S={self.shift}>"
        if self.bits < 0 or self.base < 0:
            raise UsageError(f"{spelled}: B and M cannot be negative")
        if abs(self.shift) < self.bits:
            raise UsageError(f"{spelled}: the two masks overlap; |S| must be at least B (the order is B,M,S)")
        if self.bits == 0:  # "no swizzle" has one spelling
            object.__setattr__(self, "base", 0)
            object.__setattr__(self, "shift", 0)
        if self.bits + self.base + abs(self.shift) > MAX_BIT:
            raise UsageError(f"{spelled} reaches past any shared memory; B+M+|S| may be at most {MAX_BIT}")

    @classmethod
    def parse(cls, text: str) -> "Swizzle":
        """Reads `3,3,3`, `Swizzle<3,3,3>`, `Sw<3,3,3>`, `B3M3S3` or `none`."""
        compact = re.sub(r"\s", "", text).lower()
        if compact in ("none", "0"):
            return NO_SWIZZLE
        number = "(-?[0-9]{1,9})"
        triple = f"(?:b=?)?{number}(?:,|,?m=?){number}(?:,|,?s=?){number}"
        match = re.fullmatch(f"(?:(?:cute::)?sw(?:izzle)?)?[<(]?{triple}[>)]?", compact)
        if not match:
            raise UsageError(f"expected a swizzle as B,M,S (such as 3,3,3) or none, not {text!r}")
        return cls(*map(int, match.groups()))

    @classmethod
    def for_rows(cls, cols: int, element_bytes: int) -> "Swizzle":
        """The smallest swizzle that puts one 16-byte column of 8 adjacent rows on all 32 banks."""
        base = log2(16 // element_bytes)
        chunk_bits = max(0, log2(cols) - base)
        return cls(min(3, chunk_bits), base, max(3, chunk_bits))

    def __call__(self, offsets: Offsets) -> Offsets:
        if self.bits == 0:  # pycute recurses without end on S = 0
            return offsets
        swizzled: Offsets = pycute.Swizzle(self.bits, self.base, self.shift)(offsets)
        return swizzled

    def to_bytes(self, element_bytes: int) -> "Swizzle":
        """The swizzle that moves byte addresses as this one moves element offsets."""
        return Swizzle(self.bits, self.base + log2(element_bytes), self.shift)

    def from_bytes(self, element_bytes: int) -> "Swizzle":
        if self.bits and 2**self.base < element_bytes:
            raise UsageError(f"on bytes, {self} would split an element of {element_bytes}")
        return Swizzle(self.bits, max(0, self.base - log2(element_bytes)), self.shift)

    def vector_rejection(self, vector: int) -> str | None:
        if self.bits and 2**self.base < vector:
            return f"{self} would split a vector of {vector} elements; M must be at least {log2(vector)}"
        return None

    def rejection(self, vector: int, tile_elements: int) -> str | None:
        """Why this cannot serve a tile that is accessed `vector` elements at a time, or None."""
        shuffled = 2 ** (self.bits + self.base + max(0, -self.shift))
        if tile_elements % shuffled:
            return f"{self} shuffles runs of {shuffled:,} elements, which do not fill a tile of {tile_elements:,}"
        return self.vector_rejection(vector)

    @property
    def tag(self) -> str:
        """The spelling in config names."""
        return f"B{self.bits}M{self.base}S{self.shift}" if self.bits else "none"

    @property
    def triple(self) -> str:
        return f"{self.bits},{self.base},{self.shift}"

    @property
    def cpp(self) -> str:
        return f"Swizzle<{self.bits}, {self.base}, {self.shift}>"

    def composed_cpp(self, layout: pycute.Layout) -> str:
        plain = f"{layout_cpp(layout)}{{}}"
        return f"composition({self.cpp}{{}}, {plain})" if self.bits else plain

    def __str__(self) -> str:
        return f"Swizzle<B={self.bits},M={self.base},S={self.shift}>" if self.bits else "no swizzle"


NO_SWIZZLE = Swizzle(0, 0, 0)
