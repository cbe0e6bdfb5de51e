// The epilogue of a split K. A cluster adds its blocks' parts through distributed shared memory.
// If K is also cut into slices, each slice's sums go to a workspace, and a second kernel adds those.
#pragma once

#include <cutlass/arch/barrier.h>

#include "dependent_launch.cuh"
#include "hopper_work.cuh"
#include "partial_sums.cuh"

namespace cute_gemm {

constexpr int SliceThreads = 64;  // a block of the second kernel: few, so that its loads spread over many SMs

// `ring` has room for the tile in fp32. A block has one tile only, so its ring is of no further use.
template <class Config>
CUTE_DEVICE void store_split(float const* tCrC, Quad* ring, Arguments<typename Config::Element> const& args,
                             Work<Config> const& work) {
  constexpr int Threads = 128 * Config::Consumers, Quads = Config::TileM * Config::TileN / 4;
  int parts = args.cluster.k.value;
  Quad* slice = static_cast<Quad*>(args.operands.workspace);  // (quad, tile, slice)
  slice += (int64_t(blockIdx.y) * (gridDim.x / args.cluster.k) + blockIdx.x / args.cluster.k) * Quads;

  if (parts == 1) {
    CUTE_UNROLL
    for (int i = 0; i < Quads / Threads; ++i) store_vector(quad_of(tCrC + 4 * i), slice + threadIdx.x + i * Threads);
  } else {
    cutlass::arch::NamedBarrier::sync(Threads, 0);  // every warp's MMAs have read the ring
    CUTE_UNROLL
    for (int i = 0; i < Quads / Threads; ++i) store_vector(quad_of(tCrC + 4 * i), ring + threadIdx.x + i * Threads);
    Corner corner = work[work.first];
    cluster_sync();  // every part is in place; the producers have exited, and are not waited for

    // Each block adds up its own share of the tile, in whole warps.
    int share = (Quads / 32 + parts - 1) / args.cluster.k * 32, end = cute::min(Quads, int(work.rank + 1) * share);
    auto total = [&](auto in_flight, int count, int quad) {
      return add_parts<decltype(in_flight)::value>(count, [&](int rank) {
        return load_one(static_cast<Quad const*>(__cluster_map_shared_rank(ring + quad, rank)));
      });
    };
    auto deliver = [&](Quad sums, int quad) {
      if (args.slices == 1) {
        store_total<typename Config::C>(sums, args.operands, corner, quad);
      } else {
        store_vector(sums, slice + quad);
      }
    };
    // Two parts are too few loads to hide the way to another SM, so a thread takes several quads at a time.
    constexpr int Batch = Quads / Threads % 8 == 0 ? 4 : Quads / Threads % 4 == 0 ? 2 : 1;
    int first = work.rank * share + threadIdx.x;
    if (parts == 2) {
      CUTE_NO_UNROLL
      for (; first < end; first += Batch * Threads) {
        Quad totals[Batch];
        CUTE_UNROLL
        for (int i = 0; i < Batch; ++i) totals[i] = total(_2{}, 2, first + i * Threads);
        CUTE_UNROLL
        for (int i = 0; i < Batch; ++i) deliver(totals[i], first + i * Threads);
      }
    } else {
      CUTE_NO_UNROLL
      for (; first < end; first += Threads) deliver(total(_4{}, parts, first), first);
    }
    cluster_arrive_relaxed();
    cluster_wait();  // no block may leave while another reads its shared memory
  }
}

// The second kernel, on a grid of (tiles, Quads / SliceThreads).
template <class Config>
CUTE_DEVICE void add_slices(Arguments<typename Config::Element> const& args) {
  if constexpr (Config::Split) {
    constexpr int Quads = Config::TileM * Config::TileN / 4;
    Work<Config> work(args, blockIdx.x * args.cluster.k.value);
    Corner corner = work[work.first];
    int quad = blockIdx.y * SliceThreads + threadIdx.x;
    Quad const* first = static_cast<Quad*>(args.operands.workspace) + int64_t(blockIdx.x) * Quads + quad;

    admit_next_kernel();  // it will wait for this one, which waits for the first
    wait_for_previous_kernel();
    Quad total = add_parts<16>(args.slices, [&](int64_t i) { return load_one(first + i * gridDim.x * Quads); });
    store_total<typename Config::C>(total, args.operands, corner, quad);
  }
}

}  // namespace cute_gemm
