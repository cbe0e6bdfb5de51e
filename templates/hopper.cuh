// C = A * transpose(B) on sm_90:
//
//   global --TMA--> a ring of Stages slots --wgmma--> registers --stmatrix--> shared memory --TMA--> C
//
// Warps are specialised. Two threads, the producers of A and of B, keep the ring full. One or two
// warpgroups, the consumers, multiply: together on one tile, or in ping-pong on alternate tiles.
// Blocks are persistent. TMA reads zeros past the end of K, and clips its stores to C.
//
// Config comes from Python (`python -m cute_gemm export CONFIG` shows one). LeftStep and RightStep lead from
// one warpgroup's rows of wgmma's operands to the next one's. For each operand it has:
//   Start        where its tile begins in a slot
//   Transposed   whether its rows, and not K, are contiguous; wgmma reads either
//   Span, Mode   the elements of a box's row, and the swizzle that spans them
//   Shared       (row, k) -> offset in its tile, before the swizzle, which TMA and wgmma both apply
#pragma once

#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/mma_sm90_desc.hpp>
#include <cute/arch/mma_sm90_gmma.hpp>
#include <cutlass/arch/reg_reconfig.h>

#include "hopper_load.cuh"
#include "hopper_rows.cuh"
#include "hopper_split.cuh"
#include "hopper_store.cuh"

namespace cute_gemm {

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
  CUTE_DEVICE void multiply(Element const* slot, unsigned warpgroup, bool first) {
    uint64_t left = descriptor<Left>(slot, warpgroup * Config::LeftStep);
    uint64_t right = descriptor<Right>(slot, warpgroup * Config::RightStep);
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
    fields.bitfield.layout_type_ = uint8_t(Operand::Mode);
    // The two offsets change their meaning where an operand is both transposed and swizzled.
    constexpr bool Crossed = Operand::Transposed && Operand::Span > 8;
    fields.bitfield.leading_byte_offset_ = Crossed ? units<Operand>(Operand::Span, 0) : units<Operand>(0, 8);
    fields.bitfield.stride_byte_offset_ = Crossed ? units<Operand>(0, 8) : units<Operand>(8, 0);
    // In a cluster, an address has the block's rank in its high bits.
    return fields.desc_ | ((cast_smem_ptr_to_uint(slot + Operand::Start) & 0x3ffff) / 16 + units<Operand>(row, 0));
  }
};

// One tile of C, from the ring's next slots. `meanwhile` runs in the shadow of each K tile's MMAs.
template <class Config, class Meanwhile>
CUTE_DEVICE void multiply_tile(Sums<Config>& sums, SharedStorage<Config>& shared, Cursor<Config::Stages>& read,
                               Arguments<typename Config::Element> const& args, unsigned warpgroup,
                               Meanwhile meanwhile) {
  unsigned previous = 0, peers = args.cluster.peers();
  int k = 0, k_tiles = args.k_tiles;
  CUTE_NO_UNROLL
  do {
    shared.full[read.slot].wait(read.parity);
    sums.multiply(shared.slot(read.slot), warpgroup, k == 0);
    warpgroup_wait<1>();  // this K tile keeps the tensor cores busy, and the one before has been read
    if (k > 0) shared.release(previous, peers);
    meanwhile();
    previous = read.slot;
    ++read;
  } while (++k < k_tiles);
  if (Config::PingPong && threadIdx.x % 32 == 0) shared.turn[warpgroup ^ 1].arrive();
  sums.wait_for_all();
  shared.release(previous, peers);
}

template <class Config>
CUTE_DEVICE void consume(Arguments<typename Config::Element> const& args, SharedStorage<Config>& shared,
                         unsigned warpgroup) {
  Work<Config> work(args, blockIdx.x);
  Cursor<Config::Stages> read;
  if (args.warm) {
    unsigned blocks = gridDim.x * gridDim.y, thread = threadIdx.x * blocks + blockIdx.y * gridDim.x + blockIdx.x;
    warm(args.operands.a, thread, blocks * 128 * Config::Consumers);
    warm(args.operands.b, thread, blocks * 128 * Config::Consumers);
  }
  if constexpr (Config::C::Kind != Addend::None) wait_for_previous_kernel();  // it may have written the addend

  if constexpr (Config::Split) {
    prefetch_bias<typename Config::C>(args.operands, work[work.first]);
    Sums<Config> sums;
    multiply_tile(sums, shared, read, args, warpgroup, [] {});
    store_split(sums.tCrC, reinterpret_cast<Quad*>(shared.slot(0)), args, work);
  } else {
    typename Config::C::Store store(args, shared.staging());
    unsigned place = work.first, step = work.step, turn = warpgroup ^ 1;
    if constexpr (Config::PingPong) {
      place += warpgroup * step, step *= 2;
      read.skip(warpgroup * args.k_tiles);
    }
    for (; place < work.order.count; place += step, turn ^= 1) {
      // Taking turns also keeps a warpgroup from waiting two laps ahead, which parity could not tell apart.
      if constexpr (Config::PingPong) shared.turn[warpgroup].wait(turn);
      Corner corner = work[place];
      prefetch_bias<typename Config::C>(args.operands, corner);
      Sums<Config> sums;
      multiply_tile(sums, shared, read, args, warpgroup, [&] { store.step(); });
      if constexpr (Config::PingPong) read.skip(args.k_tiles);
      scale_and_add<typename Config::C>(sums.tCrC, args.operands, corner);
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
  if (warp == ProducerWarp && elect_one_sync()) {
    for (int i = 0; i < 2; ++i) prefetch_tma_descriptor(args.a + i), prefetch_tma_descriptor(args.b + i);
    if constexpr (!Config::Split && Config::C::Aligned) prefetch_tma_descriptor(&args.c_boxes);
  }
  shared.initialize(args.cluster.peers());

  // Three warpgroups start with 168 registers a thread. The consumers can have only what the producers give up.
  constexpr bool Lends = Config::Threads == 3 * 128;
  if (warp >= ProducerWarp) {
    if constexpr (Lends) cutlass::arch::warpgroup_reg_dealloc<40>();
    if (warp == ProducerWarp && elect_one_sync()) produce<Config, true>(args, shared);
    if (warp == ProducerWarp + 1 && elect_one_sync()) produce<Config, false>(args, shared);
  } else {
    if constexpr (Lends) cutlass::arch::warpgroup_reg_alloc<232>();
    consume<Config>(args, shared, warp / 4);
  }
}

}  // namespace cute_gemm
