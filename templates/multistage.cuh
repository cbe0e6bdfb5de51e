// C = A * transpose(B) on sm_80 and later:
//
//   global --cp.async--> a ring of Stages slots --ldmatrix--> two sets of registers --mma.sync--> C
//
// Blocks are persistent, and the ring does not stop at the end of a tile of C: the next tile's
// operands are already on their way while this one is stored.
//
// Config comes from Python (`python -m cute_gemm export CONFIG` shows one). For each operand it has:
//   Transposed             whether its rows, and not K, are contiguous; ldmatrix then transposes
//   FromGlobal, ToShared   each thread's cp.async sources and targets
//   FromShared             the rows that each lane names to ldmatrix
//   Registers              (MMA along the rows, MMA along K) -> the first register of its fragment
//   Start, Atoms           where its tile begins in a slot; the MMAs that a warp makes along its rows
#pragma once

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/mma_sm80.hpp>

#include "async_copy.cuh"
#include "epilogue.cuh"

namespace cute_gemm {

// One operand's K tiles for a tile of C, from global to shared.
template <class Operand, int Rows, int TileK, class Element>
class Window {
 public:
  CUTE_DEVICE Window(Matrix<Element const> const& matrix, int row, Item item)
      : from_(matrix, Operand::Transposed ? Corner{0, row, item} : Corner{row, 0, item}) {}

  CUTE_DEVICE void copy(Element* slot) const { copy_async(from_, to_, slot + Operand::Start); }

  CUTE_DEVICE void advance() { Operand::Transposed ? from_.move_down(TileK) : from_.move_right(); }

 private:
  GlobalView<typename Operand::FromGlobal, Operand::Transposed ? Rows : TileK, Element const> from_;
  SharedView<typename Operand::ToShared, typename Operand::Swizzle> to_;
};

// Walks this block's K tiles, one tile of C after another, ahead of the MMAs.
template <class Config>
class Loader {
  using Element = typename Config::Element;

 public:
  CUTE_DEVICE Loader(Operands<Element> const& args) : args_(args), a_(args.a, 0, {}), b_(args.b, 0, {}) {
    start_tile();
  }

  // Starts copying the current K tile. Every call makes one group, so that waits can count K tiles.
  CUTE_DEVICE void fetch(Element* slot) const {
    a_.copy(slot);
    b_.copy(slot);
    cp_async_fence();
  }

  CUTE_DEVICE void advance() {
    a_.advance();
    b_.advance();
    if ((k_left_ -= Config::TileK) <= 0) {
      tile_ += gridDim.x;
      start_tile();
    }
  }

 private:
  CUTE_DEVICE void start_tile() {
    // After the last tile, a window outside both matrices and their padding keeps the groups coming.
    Corner corner = tile_ < args_.order.count ? args_.order[tile_] : Corner{args_.c.rows + 8, args_.c.cols + 8, {}};
    a_ = {args_.a, corner.row, corner.item};
    b_ = {args_.b, corner.col, corner.item};
    k_left_ = args_.k;
  }

  Operands<Element> const& args_;
  unsigned tile_ = blockIdx.x;
  int k_left_;
  Window<typename Config::A, Config::TileM, Config::TileK, Element> a_;
  Window<typename Config::B, Config::TileN, Config::TileK, Element> b_;
};

// Shared to registers. A K tile is read in Steps steps; one is loaded while the one before is multiplied.
template <class Operand, int Steps>
class Fragments {
  using Ldmatrix = typename Operand::Ldmatrix;
  static constexpr int Loads = Operand::FromShared::Count / Steps;
  static constexpr int Matrices = sizeof(typename Ldmatrix::DRegisters) / sizeof(uint32_t);

 public:
  template <class Element>
  CUTE_DEVICE void load(Element const* slot, int step) {
    CUTE_UNROLL
    for (int i = 0; i < Loads; ++i) {
      auto& row = *reinterpret_cast<uint128_t const*>(view_(slot + Operand::Start, step * Loads + i));
      uint32_t* r = &registers_[step % 2][i * Matrices];
      if constexpr (Matrices == 4) {
        Ldmatrix::copy(row, r[0], r[1], r[2], r[3]);
      } else {
        Ldmatrix::copy(row, r[0], r[1]);
      }
    }
  }

  // The registers of one MMA: the `row`-th along M or N, and the `k`-th of the step.
  CUTE_DEVICE uint32_t const* operator()(int step, int row, int k) const {
    return &registers_[step % 2][typename Operand::Registers{}(row + k * Operand::Atoms)];
  }

 private:
  SharedView<typename Operand::FromShared, typename Operand::Swizzle> view_;
  uint32_t registers_[2][Loads * Matrices];
};

template <class Mma>
CUTE_DEVICE void mma(float* c, uint32_t const* a, uint32_t const* b) {
  Mma::fma(c[0], c[1], c[2], c[3], a[0], a[1], a[2], a[3], b[0], b[1], c[0], c[1], c[2], c[3]);
}

template <class Mma>
CUTE_DEVICE void mma(half_t* sums, uint32_t const* a, uint32_t const* b) {
  uint32_t c[2];  // two sums a register
  memcpy(c, sums, sizeof(c));
  Mma::fma(c[0], c[1], a[0], a[1], a[2], a[3], b[0], b[1], c[0], c[1]);
  memcpy(sums, c, sizeof(c));
}

template <class Config>
CUTE_DEVICE void multistage_gemm(Operands<typename Config::Element> const& args) {
  using Element = typename Config::Element;
  using C = typename Config::C;
  constexpr int Stages = Config::Stages, Steps = Config::Steps;
  constexpr int MmaM = Config::A::Atoms, MmaN = Config::B::Atoms, MmaK = Config::TileK / Steps / 16;
  constexpr int SlotSize = (Config::TileM + Config::TileN) * Config::TileK;
  static_assert(Stages >= 2, "one slot is read while another is filled");
  static_assert(Steps % 2 == 0, "each K tile must start in the first of the two register sets");

  extern __shared__ __align__(128) char shared_memory[];
  Element* ring = reinterpret_cast<Element*>(shared_memory);  // (A then B, Stages)

  Loader<Config> loader(args);
  Fragments<typename Config::A, Steps> tCrA;
  Fragments<typename Config::B, Steps> tCrB;

  // Fill all slots but one, and load the first step's registers.
  CUTE_NO_UNROLL
  for (int slot = 0; slot < Stages - 1; ++slot) {
    loader.fetch(ring + slot * SlotSize);
    loader.advance();
  }
  int read = 0, write = (Stages - 1) * SlotSize;
  cp_async_wait<Stages - 2>();
  __syncthreads();
  tCrA.load(ring, 0);
  tCrB.load(ring, 0);

  for (unsigned tile = blockIdx.x; tile < args.order.count; tile += gridDim.x) {
    alignas(8) typename Config::Accumulator tCrC[4 * MmaM * MmaN] = {};  // (MMA, MMA_M, MMA_N)

    CUTE_NO_UNROLL
    for (int k_left = args.k; k_left > 0; k_left -= Config::TileK) {
      CUTE_UNROLL
      for (int step = 0; step < Steps; ++step) {
        if (step == Steps - 1) {
          // Stages - 1 K tiles are in flight, so the oldest has landed once Stages - 2 groups remain.
          cp_async_wait<Stages - 2>();
          __syncthreads();  // every warp's copies are visible, and the slot read last is free to refill
          write = read;
          read = read == (Stages - 1) * SlotSize ? 0 : read + SlotSize;
        }
        tCrA.load(ring + read, (step + 1) % Steps);
        tCrB.load(ring + read, (step + 1) % Steps);
        if (step == 0) loader.fetch(ring + write);  // after ldmatrix, which the next MMAs wait for

        CUTE_UNROLL
        for (int i = 0; i < MmaM * MmaN * MmaK; ++i) {
          // Back and forth along M, so that each MMA reuses an operand of the one before.
          int k = i / (MmaM * MmaN), n = i / MmaM % MmaN, m = n % 2 ? MmaM - 1 - i % MmaM : i % MmaM;
          mma<typename Config::Mma>(&tCrC[4 * (m + MmaM * n)], tCrA(step, m, k), tCrB(step, n, k));
        }
      }
      loader.advance();  // it branches; here that does not cut the K tile's instructions in two
    }

    Corner corner = args.order[tile];
    scale_and_add<C>(tCrC, args, corner);
    activate<C>(tCrC);
    if constexpr (C::Staged) {
      store_staged<C>(tCrC, ring + write, args.c, corner);  // that slot is idle until the next step 0
    } else {
      store_direct<C>(tCrC, args.c, corner);
    }
  }
  cp_async_wait<0>();  // no copy may outlive the block's shared memory
}

}  // namespace cute_gemm
