// C = A * transpose(B) for the smallest outputs, on sm_80 and later:
//
//   global --16-byte loads--> registers --mma.sync--> each warp's sums --shared memory--> C
//
// So small a product is all latency. A block takes a few rows of A and of B, and its warps share out K,
// so that most loads are in flight at once. B takes the MMA's 16-row side, and A its 8-row side.
//
// Config comes from Python. For each operand it has:
//   FromGlobal   each thread's vectors, as (group of 8 rows, load along K)
//   Groups       its rows in a tile, in eights and rounded up
#pragma once

#include <cute/arch/mma_sm80.hpp>

#include "dependent_launch.cuh"
#include "partial_sums.cuh"

namespace cute_gemm {

// One K tile of an operand, in registers.
template <class Operand, int TileK, class Element>
class Rows {
  static constexpr int Count = Operand::FromGlobal::Count;

 public:
  CUTE_DEVICE Rows(Matrix<Element const> const& matrix, int row, Item item) : view_(matrix, {row, 0, item}) {}

  CUTE_DEVICE void prefetch() const {
    CUTE_UNROLL
    for (int v = 0; v < Count; ++v) {
      if (view_.contains(v)) prefetch_into_l2(view_(v));
    }
  }

  CUTE_DEVICE void load_next() {
    CUTE_UNROLL
    for (int v = 0; v < Count; ++v) {
      auto vector = view_.contains(v) ? load_vector<8>(view_(v)) : Vector<Element, 8>{};
      memcpy(registers_[v], &vector, sizeof(vector));
    }
    view_.move_right();
  }

  // A lane holds 8 adjacent values of K where two MMAs expect 4 scattered pairs. No shuffle is needed:
  // both operands are in the same wrong order, and a sum over K takes any order.
  CUTE_DEVICE uint32_t const* operator()(int group, int step) const {
    return &registers_[group + step / 2 * Operand::Groups][step % 2 * 2];
  }

 private:
  GlobalView<typename Operand::FromGlobal, TileK, Element const> view_;
  uint32_t registers_[Count][4];
};

template <class Config>
CUTE_DEVICE void tiny_gemm(Operands<typename Config::Element> args) {
  using Element = typename Config::Element;
  constexpr int Warps = Config::Threads / 32, TileK = Config::TileK;
  constexpr int MmaM = Config::A::Groups, MmaN = Config::B::Groups / 2, MmaK = TileK / Warps / 16;
  constexpr int Quads = 32 * MmaM * MmaN;

  // A tile may be smaller than one MMA, so the matrices are cut off where it ends.
  Corner corner = args.order[blockIdx.x];
  args.a.rows = args.c.rows = cute::min(args.c.rows, corner.row + Config::TileM);
  args.b.rows = args.c.cols = cute::min(args.c.cols, corner.col + Config::TileN);
  Rows<typename Config::A, TileK, Element> tCrA(args.a, corner.row, corner.item);
  Rows<typename Config::B, TileK, Element> tCrB(args.b, corner.col, corner.item);

  tCrB.prefetch();
  tCrA.prefetch();
  prefetch_bias<typename Config::C>(args, corner);
  wait_for_previous_kernel();
  admit_next_kernel();

  float tCrC[MmaM * MmaN][4] = {};
  CUTE_NO_UNROLL
  for (int k_left = args.k; k_left > 0; k_left -= TileK) {
    tCrB.load_next();
    tCrA.load_next();
    CUTE_UNROLL
    for (int i = 0; i < MmaM * MmaN * MmaK; ++i) {
      int step = i / (MmaM * MmaN), m = i % MmaM, n = i / MmaM % MmaN;
      uint32_t const *a = tCrA(m, step), *top = tCrB(2 * n, step), *low = tCrB(2 * n + 1, step);
      float* c = tCrC[m + MmaM * n];
      Config::Mma::fma(c[0], c[1], c[2], c[3], top[0], low[0], top[1], low[1], a[0], a[1], c[0], c[1], c[2], c[3]);
    }
  }

  extern __shared__ __align__(1024) char shared_memory[];
  Quad* parts = reinterpret_cast<Quad*>(shared_memory);  // (lane, MMA, warp)
  CUTE_UNROLL
  for (int i = 0; i < MmaM * MmaN; ++i) {
    store_vector(quad_of(tCrC[i]), parts + threadIdx.x % 32 + 32 * i + threadIdx.x / 32 * Quads);
  }
  __syncthreads();  // every warp's part is in place
  for (int quad = threadIdx.x; quad < Quads; quad += Config::Threads) {
    Quad total = add_parts<cute::min(Warps, 8)>(Warps, [&](int i) { return load_one(parts + quad + i * Quads); });
    store_total<typename Config::C>(total, args, corner, quad);
  }
}

}  // namespace cute_gemm
