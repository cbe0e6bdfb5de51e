// How a warp of nf4_gemv.cuh gets its codes and scales, both well ahead of their use.
#pragma once

#include <cute/arch/copy_sm80.hpp>

#include "nf4_scales.cuh"
#include "partition.cuh"
#include "pinned.cuh"

namespace cute_gemm {

// What a warp decodes at a time. A lane has 64 adjacent weights in each of two rows.
constexpr int StripRows = 16, StripK = 256, StripChunks = StripK / 32;
constexpr int StripSize = StripRows * StripK / 4;  // in 16-bit elements

// A warp's way through B: strip by strip down the tile, then on along K. It counts in chunks of 32 weights.
template <class Config>
class Walk {
 public:
  static constexpr int Turn = Config::Threads / 32 * StripChunks, Lead = cute::max(Config::Stages - 1, 2);

  struct Place {
    unsigned strip, col, chunk;  // in the tile, along K, and in all of B
  };

  unsigned const pitch;  // a row's chunks

  CUTE_DEVICE Walk(unsigned pitch, unsigned last, unsigned strips, Place first)
      : pitch(pitch), last_(last), strips_(strips), back_(pinned(Turn - (strips - 1) * StripRows * pitch)) {
    places_[0] = first;
    CUTE_UNROLL
    for (int i = 0; i < Lead; ++i) places_[i + 1] = after(places_[i]);
  }

  CUTE_DEVICE Place operator[](int ahead) const { return places_[ahead]; }

  CUTE_DEVICE void advance() {
    CUTE_UNROLL
    for (int i = 0; i < Lead; ++i) places_[i] = places_[i + 1];
    places_[Lead] = after(places_[Lead]);
  }

  // Other chunks stand in for those outside B. Past N's end they reach only sums outside C,
  // and past K's end their scale is 0.
  CUTE_DEVICE unsigned chunk(int ahead, unsigned offset) const {
    return cute::min(places_[ahead].chunk + offset, last_);
  }

 private:
  CUTE_DEVICE Place after(Place at) const {
    bool turns = at.strip + 1 == strips_;
    return {turns ? 0 : at.strip + 1, turns ? at.col + Turn : at.col, at.chunk + (turns ? back_ : StripRows * pitch)};
  }

  unsigned const last_, strips_, back_;
  Place places_[Lead + 1];
};

template <class Config>
class CodeRing {
  using Element = typename Config::Element;
  using In = typename Config::B::ToShared;
  using Out = typename Config::B::FromShared;

 public:
  CUTE_DEVICE CodeRing(Element const* b, Walk<Config> const& walk, Element* ring)
      : chunks_(reinterpret_cast<uint128_t const*>(b)), walk_(walk),
        own_(pinned_in_lane(In::thread() / 8 / StripChunks * walk.pitch + In::thread() / 8 % StripChunks)) {
    CUTE_UNROLL
    for (int v = 0; v < 2; ++v) {  // for the upper 8 rows: the swizzle repeats in the lower
      to_[v] = pinned_in_lane(SharedView<In, typename Config::Swizzle>{}(ring, v));
      from_[v] = pinned_in_lane(SharedView<Out, typename Config::Swizzle>{}(ring, 2 * v));
    }
  }

  // Every call makes one group, so that waits can count strips.
  CUTE_DEVICE void fetch(int slot, int ahead) const {
    if (walk_[ahead].col < walk_.pitch) {
      CUTE_UNROLL
      for (int v = 0; v < 4; ++v) {
        auto& target = *reinterpret_cast<uint128_t*>(to_[v % 2] + slot * StripSize + v / 2 * StripSize / 2);
        auto& source = chunks_[walk_.chunk(ahead, own_ + 4 * v * walk_.pitch)];
        SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<uint128_t>::copy(source, target, true);
      }
    }
    cp_async_fence();
  }

  // As (word, row, chunk).
  CUTE_DEVICE void load(int slot, uint32_t (&codes)[2][2][4]) const {
    CUTE_UNROLL
    for (int v = 0; v < 4; ++v) load_into(codes[v / 2][v % 2], from_[v / 2] + slot * StripSize + v % 2 * StripSize / 2);
  }

 private:
  uint128_t const* chunks_;
  Walk<Config> const& walk_;
  unsigned own_;  // this lane's first chunk in a strip
  Element *to_[2], *from_[2];
};

// Each scale is started two strips ahead of its use, and finished one ahead.
template <class Config>
class ScaleQueue {
  static constexpr int Count = 2 * 64 / Config::Run;

 public:
  struct Ready {
    float scales[Count];  // (row, run)
  };

  CUTE_DEVICE ScaleQueue(Scales const& all, Walk<Config> const& walk)
      : reader_(all, threadIdx.x % 256), walk_(walk), own_(threadIdx.x % 32 / 4 * walk.pitch + threadIdx.x % 4 * 2) {
    start(0);  // first, since the kernel waits for these loads
    own_ = pinned_in_lane(own_), cols_ = pinned_in_lane(walk.pitch - threadIdx.x % 4 * 2);
  }

  // Finishes one strip, and starts on the one after it.
  CUTE_DEVICE Ready step(int ahead) {
    Ready ready;
    CUTE_UNROLL
    for (int i = 0; i < Count; ++i) {
      ready.scales[i] = reader_.finish(loading_[i], int(walk_[ahead].col + i / 2) < cols_);
    }
    start(ahead + 1);
    return ready;
  }

 private:
  CUTE_DEVICE void start(int ahead) {
    CUTE_UNROLL
    for (int i = 0; i < Count; ++i) {
      loading_[i] = reader_.start(walk_.chunk(ahead, own_ + i % 2 * 8 * walk_.pitch + i / 2));
    }
  }

  ScaleReader reader_;
  Walk<Config> const& walk_;
  unsigned own_;  // this lane's first chunk in a strip
  int cols_;      // the strips that start before this column hold it inside B
  ScaleReader::Started loading_[Count];
};

}  // namespace cute_gemm
