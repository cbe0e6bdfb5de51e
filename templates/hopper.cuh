// C = A * transpose(B) on sm_90:
//
//   global --TMA--> a ring of Stages slots --wgmma--> registers --stmatrix--> shared memory --TMA--> C
//
// Warps are specialised. One thread, the producer, keeps the ring full. One or two warpgroups, the
// consumers, multiply: together on one tile, or in ping-pong on alternate tiles. Blocks are persistent.
// TMA reads zeros outside the operands and clips its stores, so ragged edges need no code.
//
// Config comes from Python (`python -m cute_gemm export CONFIG` shows one). For each operand it has:
//   Start        where its tile begins in a slot
//   Shared       (row, k) -> offset in its tile, before the swizzle, which TMA and wgmma both apply
#pragma once

#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/mma_sm90_desc.hpp>
#include <cute/arch/mma_sm90_gmma.hpp>
#include <cutlass/arch/reg_reconfig.h>

#include "dependent_launch.cuh"
#include "hopper_ring.cuh"
#include "hopper_split.cuh"
#include "hopper_store.cuh"
#include "hopper_work.cuh"

namespace cute_gemm {

// This block's boxes of one operand. The Sharers blocks of a cluster that need the same tile each load
// a share of its rows, and multicast it to all: rank `first`, and those that follow Spacing apart.
template <class Config, class Operand, int Rows, int Sharers, int Spacing>
struct Boxes {
  TmaDescriptor const& map;
  unsigned share, first;
  TMA::CacheHintSm90 hint;

  CUTE_DEVICE void prefetch(int row, int k) const {
    CUTE_UNROLL
    for (int col = 0; col < Config::TileK; col += Config::BoxK) {
      SM90_TMA_LOAD_2D::PREFETCH::copy(&map, k + col, row + share * (Rows / Sharers));
    }
  }

  CUTE_DEVICE void load(int row, int k, typename Config::Element* slot, Barrier& full) const {
    constexpr unsigned Ranks = ((1 << Sharers * Spacing) - 1) / ((1 << Spacing) - 1);  // Sharers bits, Spacing apart
    auto* barrier = reinterpret_cast<uint64_t*>(&full);
    unsigned top = share * (Rows / Sharers);
    CUTE_UNROLL
    for (int col = 0; col < Config::TileK; col += Config::BoxK) {
      auto* box = slot + Operand::Start + typename Operand::Shared{}(top, col);
      if constexpr (Sharers == 1) {
        SM90_TMA_LOAD_2D::copy(&map, barrier, uint64_t(hint), box, k + col, row);
      } else {
        SM90_TMA_LOAD_MULTICAST_2D::copy(&map, barrier, Ranks << first, uint64_t(hint), box, k + col, row + top);
      }
    }
  }
};

template <class Config>
CUTE_DEVICE void produce(Arguments<typename Config::Element> const& args, SharedStorage<Config>& shared) {
  constexpr int ClusterM = Config::ClusterM, ClusterN = Config::ClusterN, TileK = Config::TileK;
  constexpr int Lead = 8;  // K tiles
  Work<Config> work(args, blockIdx.x);
  auto usual = TMA::CacheHintSm90::EVICT_NORMAL, of_b = args.stream_b ? TMA::CacheHintSm90::EVICT_FIRST : usual;
  Boxes<Config, typename Config::A, Config::TileM, ClusterN, ClusterM> a{args.a, work.across(), work.down(), usual};
  Boxes<Config, typename Config::B, Config::TileN, ClusterM, 1> b{args.b, work.down(), work.across() * ClusterM, of_b};

  // The blocks of a cluster take a run of K each. Slices take turns within it: there can be many,
  // and then the pieces that they ask of a row at one time are neighbours in DRAM.
  int k_step = Config::Split ? args.slices * TileK : TileK;
  int k_begin = work.deep() * args.k_tiles * k_step + blockIdx.y * TileK, k_end = k_begin + args.k_tiles * k_step;

  // Memory idles while the previous kernel drains. But a prefetch holds up TMA as long as a load, so few pay.
  int wanted = args.prefetch;
  for (unsigned place = work.first; place < work.count() && wanted > 0; place += work.step()) {
    Corner corner = work[place];
    CUTE_NO_UNROLL
    for (int k = k_begin; k < k_end && wanted > 0; k += k_step, --wanted) {
      a.prefetch(corner.row, k);
      b.prefetch(corner.col, k);
    }
  }
  wait_for_previous_kernel();  // the consumers' stores follow our loads, so they need no wait of their own

  Cursor<Config::Stages> write;
  for (unsigned place = work.first; place < work.count(); place += work.step()) {
    Corner corner = work[place];
    bool last_tile = place + work.step() >= work.count();
    CUTE_NO_UNROLL  // the producer may have only 40 registers
    for (int k = k_begin; k < k_end; k += k_step, ++write) {
      // Any earlier, and what the next kernel prefetches could leave the L2 before it is used.
      if (last_tile && k_end - k <= Lead * k_step) admit_next_kernel();
      shared.empty[write.slot].wait(write.parity ^ 1);  // the first lap passes at once
      Barrier& full = shared.full[write.slot];
      full.arrive_and_expect_tx(shared.SlotSize * sizeof(typename Config::Element));  // the peers' shares too
      a.load(corner.row, k, shared.slot(write.slot), full);
      b.load(corner.col, k, shared.slot(write.slot), full);
    }
  }

  if constexpr (ClusterM * ClusterN > 1) {  // a block must outlive its peers' arrivals on its barriers
    for (int i = 0; i < Config::Stages; ++i, ++write) shared.empty[write.slot].wait(write.parity ^ 1);
  }
}

template <class Mma, size_t... I>
CUTE_DEVICE void wgmma(uint64_t left, uint64_t right, float* sums, bool add, index_sequence<I...>) {
  Mma::fma(left, right, sums[I]..., SM90::GMMA::ScaleOut(add));
}

// A warpgroup's accumulators. wgmma takes 64 rows of its left operand, and any multiple of 8 of its right.
// A is on the left unless the config swaps them, so that few rows of A waste nothing.
template <class Config>
class Sums {
  using Element = typename Config::Element;
  using Left = conditional_t<Config::Swapped, typename Config::B, typename Config::A>;
  using Right = conditional_t<Config::Swapped, typename Config::A, typename Config::B>;
  static constexpr int PerMma = sizeof(typename Config::Mma::CRegisters) / sizeof(float);

 public:
  float tCrC[Config::Atoms * PerMma];  // (MMA, MMA along the left operand's rows)

  // Starts one K tile's MMAs as one group. A tile's first overwrites the sums.
  CUTE_DEVICE void multiply(Element const* slot, unsigned top, bool first) {
    uint64_t left = descriptor<Left>(slot, top), right = descriptor<Right>(slot, 0);
    warpgroup_arrive();
    CUTE_UNROLL
    for (int i = 0; i < Config::Atoms * Config::TileK / 16; ++i) {
      int atom = i % Config::Atoms, k = i / Config::Atoms * 16;
      wgmma<typename Config::Mma>(left + units<Left>(64 * atom, k), right + units<Right>(0, k), tCrC + atom * PerMma,
                                  k > 0 || !first, make_index_sequence<PerMma>{});
    }
    warpgroup_commit_batch();
  }

  CUTE_DEVICE void wait_for_all() {
    warpgroup_wait<0>();
    CUTE_UNROLL
    for (float& sum : tCrC) warpgroup_fence_operand(sum);  // the compiler must not read one any earlier
  }

 private:
  // A descriptor counts in 16 bytes, and has the address in its lowest bits.
  template <class Operand>
  CUTE_DEVICE static unsigned units(unsigned row, unsigned k) {
    return typename Operand::Shared{}(row, k) * sizeof(Element) / 16;
  }

  template <class Operand>
  CUTE_DEVICE static uint64_t descriptor(Element const* slot, unsigned row) {
    GmmaDescriptor fields;
    fields.bitfield.layout_type_ = uint8_t(Config::SwizzleMode);
    fields.bitfield.leading_byte_offset_ = units<Operand>(0, 8);
    fields.bitfield.stride_byte_offset_ = units<Operand>(8, 0);
    // In a cluster, an address has the block's rank in its high bits.
    return fields.desc_ | ((cast_smem_ptr_to_uint(slot + Operand::Start) & 0x3ffff) / 16 + units<Operand>(row, 0));
  }
};

// One tile of C, from the next `k_tiles` slots. `meanwhile` runs in the shadow of each K tile's MMAs.
template <class Config, class Meanwhile>
CUTE_DEVICE void multiply_tile(Sums<Config>& sums, SharedStorage<Config>& shared, Cursor<Config::Stages>& read,
                               int k_tiles, unsigned warpgroup, Meanwhile meanwhile) {
  unsigned top = Config::PingPong ? 0 : warpgroup * Config::Atoms * 64, previous = 0;
  int k = 0;
  CUTE_NO_UNROLL
  do {
    shared.full[read.slot].wait(read.parity);
    sums.multiply(shared.slot(read.slot), top, k == 0);
    warpgroup_wait<1>();  // this K tile keeps the tensor cores busy, and the one before has been read
    if (k > 0) shared.release(previous);
    meanwhile();
    previous = read.slot;
    ++read;
  } while (++k < k_tiles);
  if (Config::PingPong && threadIdx.x % 32 == 0) shared.turn[warpgroup ^ 1].arrive();
  sums.wait_for_all();
  shared.release(previous);
}

template <class Config>
CUTE_DEVICE void consume(Arguments<typename Config::Element> const& args, SharedStorage<Config>& shared,
                         unsigned warpgroup) {
  Work<Config> work(args, blockIdx.x);
  Cursor<Config::Stages> read;
  if constexpr (Config::Split) {
    Sums<Config> sums;
    multiply_tile(sums, shared, read, args.k_tiles, warpgroup, [] {});
    store_split(sums.tCrC, reinterpret_cast<Quad*>(shared.slot(0)), args, work);
  } else {
    BoxStore<typename Config::C, typename Config::Element> store(args.c_boxes, shared.staging());
    unsigned place = work.first, step = work.step(), turn = warpgroup ^ 1;
    if constexpr (Config::PingPong) {
      place += warpgroup * step, step *= 2;
      read.skip(warpgroup * args.k_tiles);
    }
    for (; place < work.count(); place += step, turn ^= 1) {
      // Taking turns also keeps a warpgroup from waiting two laps ahead, which parity could not tell apart.
      if constexpr (Config::PingPong) shared.turn[warpgroup].wait(turn);
      Corner corner = work[place];
      Sums<Config> sums;
      multiply_tile(sums, shared, read, args.k_tiles, warpgroup, [&] { store.step(); });
      if constexpr (Config::PingPong) read.skip(args.k_tiles);
      store.take(sums.tCrC, corner);
    }
    store.finish();
  }
}

template <class Config>
CUTE_DEVICE void hopper_gemm(Arguments<typename Config::Element> const& args) {
  static_assert(sizeof(SharedStorage<Config>) == Config::SharedBytes, "Python counts shared memory otherwise");
  extern __shared__ __align__(1024) char shared_memory[];
  auto& shared = *reinterpret_cast<SharedStorage<Config>*>(shared_memory);

  unsigned warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // so that the compiler knows it to be uniform
  constexpr int ProducerWarp = 4 * Config::Consumers;
  if (threadIdx.x == 32 * ProducerWarp) {
    prefetch_tma_descriptor(&args.a);
    prefetch_tma_descriptor(&args.b);
    if constexpr (!Config::Split) prefetch_tma_descriptor(&args.c_boxes);
  }
  shared.initialize();

  // Three warpgroups start with 168 registers a thread. The consumers can have only what the producer gives up.
  constexpr bool Lends = Config::Threads == 3 * 128;
  if (warp >= ProducerWarp) {
    if constexpr (Lends) cutlass::arch::warpgroup_reg_dealloc<40>();
    if (warp == ProducerWarp && elect_one_sync()) produce<Config>(args, shared);
  } else {
    if constexpr (Lends) cutlass::arch::warpgroup_reg_alloc<232>();
    consume<Config>(args, shared, warp / 4);
  }
}

}  // namespace cute_gemm
