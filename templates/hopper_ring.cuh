// The ring of K tiles between a block's producer and its consumers, and the barriers that guard it.
#pragma once

#include <cutlass/arch/barrier.h>

#include "pinned.cuh"

namespace cute_gemm {

using Barrier = cutlass::arch::ClusterTransactionBarrier;

// A place in the ring. A barrier's phase flips once a lap, so a wait names the lap by its parity.
template <int Stages>
struct Cursor {
  unsigned slot = 0, parity = 0;

  CUTE_DEVICE void operator++() {
    if (++slot == Stages) slot = 0, parity ^= 1;
  }

  CUTE_DEVICE void skip(unsigned slots) {
    parity ^= (slot + slots) / Stages % 2;
    slot = (slot + slots) % Stages;
  }
};

template <class Config>
struct SharedStorage {
  using Element = typename Config::Element;
  static constexpr int Stages = Config::Stages, SlotSize = Config::SlotSize;
  static constexpr int RingStart = Config::C::StagingSize + Config::TableSize;

  // The epilogue's buffers, any table, the slots: 1024-byte alignment, which 128-byte swizzles need, carries through.
  Element elements[RingStart + Stages * SlotSize];
  Barrier full[Stages];   // a slot's bytes have all landed
  Barrier empty[Stages];  // every warp that reads a slot, in every peer, is done with it
  Barrier turn[2];        // in ping-pong, the tensor cores are this warpgroup's

  CUTE_DEVICE Element* staging() { return elements; }
  CUTE_DEVICE Element* table() { return elements + Config::C::StagingSize; }
  CUTE_DEVICE Element* slot(unsigned index) { return elements + RingStart + index * SlotSize; }

  CUTE_DEVICE void initialize(unsigned peers) {
    constexpr int ReadingWarps = Config::PingPong ? 4 : 4 * Config::Consumers;
    if (threadIdx.x < Stages) {
      full[threadIdx.x].init(2 + 32 * Config::Helpers);  // the two producers, and the feed's own warps
      empty[threadIdx.x].init(Config::Helpers > 0 ? 32 * ReadingWarps : ReadingWarps * peers);
      if (Config::PingPong && threadIdx.x < 2) turn[threadIdx.x].init(4);
      cutlass::arch::fence_barrier_init();
    }
    __syncthreads();
    if (peers > 1) {  // a peer's copies and arrivals must not reach a barrier before it exists
      cute::cluster_arrive_relaxed();
      cute::cluster_wait();
    }
  }

  // For a whole warp, once its MMAs have read the slot. Lane i tells peer i, counted from the rank `first`.
  CUTE_DEVICE void release(unsigned index, unsigned first, unsigned peers) {
    if constexpr (Config::Helpers > 0) {
      // Such a block has no peers, and its lanes read what other threads will overwrite. One lane could speak
      // for all, and save a little, but racecheck could then no longer follow the order.
      empty[index].arrive();
    } else {
      unsigned lane = threadIdx.x % 32;
      __syncwarp();
      empty[index].arrive(first + lane, lane < peers);
    }
  }
};

}  // namespace cute_gemm
