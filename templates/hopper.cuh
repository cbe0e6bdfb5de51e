// C = A * transpose(B) on sm_90:
//
//   global --TMA--> a ring of Stages slots --wgmma--> registers --stmatrix--> shared memory --TMA--> C
//
// Warps are specialised. Two threads, the producers of A and of B, keep the ring full. One or two
// warpgroups, the consumers, multiply: together on one tile, or in ping-pong on alternate tiles.
// Blocks are persistent. TMA reads zeros past the end of K, and clips its stores to C.
//
// Config comes from Python (`python -m cute_gemm export CONFIG` shows one). LeftStep and RightStep lead from
// one warpgroup's rows of wgmma's operands to the next one's. One wgmma takes Joined planes of B. Each operand has:
//   Start        where its tile begins in a slot
//   Transposed   whether its rows, and not K, are contiguous; wgmma reads either
//   Planes       the matrices that it consists of, whose rows follow each other in its tile: SwiGLU's B has two
//   Packing      the values in one of its 16-bit elements
//   Span, Mode   the elements of a box's row, and the swizzle that spans them
//   Shared       (row, k) -> offset in its tile, before the swizzle, which TMA and wgmma both apply
#pragma once

#include <cute/arch/cluster_sm90.hpp>
#include <cutlass/arch/reg_reconfig.h>

#include "hopper_load.cuh"
#include "hopper_mma.cuh"
#include "hopper_rows.cuh"
#include "hopper_split.cuh"
#include "hopper_store.cuh"

namespace cute_gemm {

// Short of registers, ptxas would rather work a corner out again in every K tile, which costs 2%.
// It sees through a shuffle of a value that all lanes share, but not through this.
CUTE_DEVICE Corner pinned(Corner corner) {
  auto pin = [](int value) { return int(pinned(value + threadIdx.x % 32)); };
  return {pin(corner.row), pin(corner.col), {pin(corner.item.inner), pin(corner.item.outer)}};
}

// A warpgroup's end of the ring.
template <class Config>
class Reader {
 public:
  CUTE_DEVICE Reader(Arguments<typename Config::Element> const& args, Work<Config> const& work,
                     SharedStorage<Config>& shared, unsigned warpgroup)
      : shared_(shared), feed_(args, shared, warpgroup), warpgroup_(warpgroup), k_tiles_(args.k_tiles),
        first_peer_(Config::Split ? work.deep : 0), peers_(pinned(args.cluster.peers())) {}

  // One tile of C, from the next slots. `meanwhile` runs in the shadow of each K tile's MMAs.
  template <class Meanwhile>
  CUTE_DEVICE void multiply(Sums<Config>& sums, Corner corner, Meanwhile meanwhile) {
    feed_.start(sums.tCrC, corner);
    int left = k_tiles_;
    bool first = true;
    CUTE_NO_UNROLL
    do {
      shared_.full[read_.slot].wait(read_.parity);
      feed_.multiply(sums.tCrC, read_.slot, first, [&] {
        if (!first) shared_.release(previous_, first_peer_, peers_);
      });
      meanwhile();
      previous_ = read_.slot, first = false;
      ++read_;
    } while (--left > 0);
    if (Config::PingPong && threadIdx.x % 32 == 0) shared_.turn[warpgroup_ ^ 1].arrive();
    sums.wait_for_all();
    shared_.release(previous_, first_peer_, peers_);
    feed_.finish(sums.tCrC);
  }

  CUTE_DEVICE void skip_tile() { read_.skip(k_tiles_); }

 private:
  SharedStorage<Config>& shared_;
  typename Config::Feed feed_;
  Cursor<Config::Stages> read_;
  unsigned warpgroup_, previous_ = 0;
  int k_tiles_;
  unsigned first_peer_, peers_;
};

template <class Config>
CUTE_DEVICE void consume(Arguments<typename Config::Element> const& args, SharedStorage<Config>& shared,
                         unsigned warpgroup) {
  Work<Config> work(args, blockIdx.x);
  if (args.warm) {
    unsigned blocks = gridDim.x * gridDim.y, thread = threadIdx.x * blocks + blockIdx.y * gridDim.x + blockIdx.x;
    warm(args.operands.a, thread, blocks * 128 * Config::Consumers);
    CUTE_UNROLL
    for (int plane = 0; plane < Config::B::Planes; ++plane) {
      warm(args.operands.b, thread, blocks * 128 * Config::Consumers, plane);
    }
  }
  Reader<Config> reader(args, work, shared, warpgroup);
  if constexpr (Config::C::Kind != Addend::None) wait_for_previous_kernel();  // it may have written the addend

  if constexpr (Config::Split) {
    prefetch_bias<typename Config::C>(args.operands, work[work.first]);
    Sums<Config> sums;
    reader.multiply(sums, work[work.first], [] {});
    store_split(sums.tCrC, reinterpret_cast<Quad*>(shared.slot(0)), args, work);
  } else {
    typename Config::C::Store store(args, shared.staging());
    unsigned place = work.first, step = work.step, turn = warpgroup ^ 1;
    if constexpr (Config::PingPong) {
      place += warpgroup * step, step *= 2;
      if (warpgroup) reader.skip_tile();
    }
    for (; place < work.order.count; place += step, turn ^= 1) {
      Corner corner = pinned(work[place]);
      EarlyBias<typename Config::C> bias(args.operands, corner);
      // Taking turns also keeps a warpgroup from waiting two laps ahead, which parity could not tell apart.
      if constexpr (Config::PingPong) shared.turn[warpgroup].wait(turn);
      Sums<Config> sums;
      reader.multiply(sums, corner, [&] { store.step(); });
      if constexpr (Config::PingPong) reader.skip_tile();
      bias.scale_and_add(sums.tCrC, args.operands, corner);
      // There are always K tiles. But with no branch here, ptxas mixes a bias with GELU, and spills kilobytes.
      if (Config::C::Kind == Addend::None || args.k_tiles > 0) activate<typename Config::C>(sums.tCrC);
      store.take(sums.tCrC, corner);
    }
    store.finish();
  }
}

template <class Config>
CUTE_DEVICE void hopper_gemm(Arguments<typename Config::Element> const& args) {
  static_assert(sizeof(SharedStorage<Config>) == Config::SharedBytes, "Python counts shared memory otherwise");
  extern __shared__ __align__(1024) char shared_memory[];
  unsigned address = cast_smem_ptr_to_uint(shared_memory);
  // Beside helper warps, a pinned address has ptxas work out wgmma's descriptors in every lane.
  if constexpr (Config::Helpers == 0) address = pinned(address);
  auto& shared = *static_cast<SharedStorage<Config>*>(__cvta_shared_to_generic(address));

  unsigned warp = pinned(threadIdx.x / 32);
  constexpr int ProducerWarp = 4 * Config::Consumers;
  if (warp == ProducerWarp && elect_one_sync()) {
    for (int i = 0; i < 2; ++i) prefetch_tma_descriptor(args.a + i), prefetch_tma_descriptor(args.b + i);
    if constexpr (!Config::Split && Config::C::Aligned) prefetch_tma_descriptor(&args.c_boxes);
  }
  shared.initialize(args.cluster.peers());

  // Three warpgroups start with 168 registers a thread. The consumers can have only what the producers give up.
  if (warp >= ProducerWarp) {
    if constexpr (Config::Lends) cutlass::arch::warpgroup_reg_dealloc<40>();
    if (warp == ProducerWarp && elect_one_sync()) produce<Config, true>(args, shared);
    if (warp == ProducerWarp + 1 && elect_one_sync()) produce<Config, false>(args, shared);
    if constexpr (Config::Helpers > 0) {
      if (warp >= ProducerWarp + 2) Config::Feed::help(args, shared, threadIdx.x - 32 * (ProducerWarp + 2));
    }
  } else {
    if constexpr (Config::Lends) cutlass::arch::warpgroup_reg_alloc<232>();
    consume<Config>(args, shared, warp / 4);
  }
}

}  // namespace cute_gemm
