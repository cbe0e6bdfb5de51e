// C = A * transpose(B) for a few rows of A and a B of NF4 codes, on sm_80 and later:
//
//   global --cp.async--> a ring for each warp --decoding--> registers --mma.sync--> each warp's sums --> C
//
// Decoding sets the pace, so no warp waits for another until the end. Warps take turns along K, 256 at a time.
// A warp keeps its piece of A in registers while it runs down the tile's rows of B, a strip of 16 at a time.
// A sum over K takes any order, so a lane takes a whole block of 64 weights, as it is stored.
//
// Config comes from Python. Its Run is the weights of a row that are sure to share a scale: 32 or 64.
// For each operand it has, in a warp's own buffer:
//   ToShared     each lane's vectors on their way in
//   FromShared   and on their way out, as (group of 8 rows, vector along K)
#pragma once

#include <cute/arch/mma_sm80.hpp>

#include "async_copy.cuh"
#include "nf4_lookup.cuh"
#include "nf4_walk.cuh"
#include "partial_sums.cuh"

namespace cute_gemm {

template <class Element>
struct GemvArguments {
  Operands<Element> operands;
  unsigned pitch, last;  // a row's chunks of 32 weights, and B's last one
  unsigned early;        // a row's chunks to bring into L2 while the previous kernel runs
};

// A quarter of the weights go through registers, which takes just enough of the load off shared memory.
template <class Config, int Groups>
CUTE_DEVICE void multiply_strip(Quad (&tCrC)[Groups], uint32_t const (&tCrA)[8][Groups][4],
                                uint32_t const (&codes)[2][2][4], float const* scales, PairTable table) {
  using Element = typename Config::Element;
  CUTE_UNROLL
  for (int step = 0; step < 16; ++step) {
    uint32_t tCrB[2][2];  // (pair, row)
    CUTE_UNROLL
    for (int row = 0; row < 2; ++row) {
      int word = step / 2, half = step % 2;
      uint32_t eight = codes[word / 4][row][word % 4];
      float scale = scales[row + 8 * word / Config::Run * 2];
      if (row == 0 && word % 2 == 0) {
        BytePlanes<Element>(scale).decode(eight, half, tCrB[row]);  // the compiler builds a scale's planes once
      } else {
        CUTE_UNROLL
        for (int i = 0; i < 2; ++i) tCrB[row][i] = table.pair<Element>(eight, 2 * half + i, scale);
      }
    }
    CUTE_UNROLL
    for (int group = 0; group < Groups; ++group) {
      uint32_t const* a = tCrA[step / 2][group] + step % 2 * 2;
      float* c = tCrC[group].sums;
      Config::Mma::fma(c[0], c[1], c[2], c[3], tCrB[0][0], tCrB[1][0], tCrB[0][1], tCrB[1][1], a[0], a[1], c[0], c[1],
                       c[2], c[3]);
    }
  }
}

template <class Config>
CUTE_DEVICE void nf4_gemv(GemvArguments<typename Config::Element> const& given) {
  using Element = typename Config::Element;
  using A = typename Config::A;
  constexpr int Slots = Config::Stages - 1;  // the strip that is being decoded has left the ring
  constexpr int Warps = Config::Threads / 32, Groups = (Config::TileM + 7) / 8;
  constexpr int WarpSize = Config::TileM * StripK + Slots * StripSize;

  // A tile may have fewer rows than an MMA, so C is cut off where it ends.
  Operands<Element> args = given.operands;
  Corner corner = args.order[blockIdx.x];
  args.c.rows = cute::min(args.c.rows, corner.row + Config::TileM);
  unsigned rows = cute::min(int(args.order.cols), args.b.rows - corner.col), strips = ceil_div(rows, StripRows);
  unsigned lane = threadIdx.x % 32, warp = pinned(threadIdx.x / 32), pitch = given.pitch, first = corner.col * pitch;

  if (threadIdx.x == 0) ScaleReader::prefetch(args.scales, first, first + rows * pitch - 1);
  if (unsigned row = lane * Warps + warp; given.early && row < rows) {
    prefetch_into_l2(args.b.row({}, corner.col + row), 16 * given.early);
  }

  extern __shared__ __align__(1024) char shared_memory[];
  Element* buffers = reinterpret_cast<Element*>(shared_memory + PairTable::Bytes);
  Element* sA = buffers + warp * WarpSize;
  Quad* parts = reinterpret_cast<Quad*>(buffers + Warps * WarpSize);  // (lane, group, strip, warp)
  unsigned quads = 32 * Groups * strips;
  Quad* tCsC = pinned_in_lane(parts + warp * quads + lane);
  CUTE_NO_UNROLL
  for (unsigned quad = 0; quad < quads; quad += 32) store_vector(Quad{}, tCsC + quad);

  Walk<Config> walk(pitch, given.last, strips, {0, warp * StripChunks, first + warp * StripChunks});
  CodeRing<Config> ring(args.b.data, walk, sA + Config::TileM * StripK);
  SharedView<typename A::FromShared, typename Config::Swizzle> tCsA;
  auto fetch_a = [&](unsigned col) {
    // Pinned, its addresses and bounds are worked out each time, and take no registers in between.
    Corner from = {int(pinned(corner.row)), int(32 * col)};
    GlobalView<typename A::ToShared, StripK, Element const> tAgA(args.a, from, lane);
    copy_async(tAgA, SharedView<typename A::ToShared, typename Config::Swizzle>{}, sA);
  };
  PairTable table = PairTable::fill<Config::Threads>(shared_memory);
  __syncthreads();
  prefetch_bias<typename Config::C>(args, corner, rows);
  wait_for_previous_kernel();

  ScaleQueue<Config> queue(args.scales, walk);
  __syncwarp();  // keeps its loads ahead of the copies
  fetch_a(walk[0].col);
  CUTE_UNROLL
  for (int slot = 0; slot < Slots; ++slot) ring.fetch(slot, slot);
  auto next = queue.step(0);

  uint32_t tCrA[8][Groups][4] = {};  // (word, group, vector)
  CUTE_NO_UNROLL
  for (int slot = 0; walk[0].col < pitch; slot = slot + 1 < Slots ? slot + 1 : 0, walk.advance()) {
    cp_async_wait<Slots - 1>();
    if (walk[0].strip == 0) {
      // Any earlier, and the next kernel's prefetches would compete with our loads.
      if (walk[0].col + cute::max(given.early, unsigned(walk.Turn)) >= pitch) admit_next_kernel();
      if (Slots > 1 && strips < Slots) cp_async_wait<0>();  // A's piece was asked for only `strips` groups ago
      __syncwarp();  // every lane's copies are visible
      CUTE_UNROLL
      for (int v = 0; v < 8 * Groups; ++v) load_into(tCrA[v / Groups][v % Groups], tCsA(sA, v));
      __syncwarp();
      if (unsigned col = walk[0].col + walk.Turn; col < pitch) fetch_a(col);
    }
    __syncwarp();
    uint32_t codes[2][2][4];
    ring.load(slot, codes);
    Quad tCrC[Groups], *part = tCsC + walk[0].strip * 32 * Groups;
    CUTE_UNROLL
    for (int group = 0; group < Groups; ++group) tCrC[group] = load_one(part + 32 * group);
    __syncwarp();  // every lane has read the slot
    ring.fetch(slot, Slots);

    auto now = next;
    next = queue.step(1);
    multiply_strip<Config>(tCrC, tCrA, codes, now.scales, table);
    CUTE_UNROLL
    for (int group = 0; group < Groups; ++group) store_vector(tCrC[group], part + 32 * group);
  }
  cp_async_wait<0>();  // a warp past K's end has copies too, and none may outlive the block
  __syncthreads();     // every warp's parts are in place

  CUTE_NO_UNROLL
  for (unsigned quad = threadIdx.x; quad < quads; quad += Config::Threads) {
    Quad total = add_parts<Warps>(Warps, [&](int i) { return load_one(parts + quad + i * quads); });
    Corner own = {corner.row, corner.col + int(quad / (32 * Groups)) * StripRows};
    store_total<typename Config::C>(total, args, own, quad % (32 * Groups));
  }
}

}  // namespace cute_gemm
