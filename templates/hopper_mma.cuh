// wgmma, and the descriptors by which it finds its operands in shared memory. It takes 64 rows of its left
// operand, and any multiple of 8 of its right. A is on the left unless the config swaps them, so that few
// rows of A waste nothing.
#pragma once

#include <cute/arch/mma_sm90_desc.hpp>
#include <cute/arch/mma_sm90_gmma.hpp>

#include "hopper_ring.cuh"
#include "hopper_work.cuh"

namespace cute_gemm {

// One operand's rows for a warpgroup, in the ring's first slot.
template <class Config, class Operand>
class Descriptor {
  using Element = typename Config::Element;

 public:
  // In a cluster, an address has the block's rank in its high bits.
  CUTE_DEVICE Descriptor(Element const* slot, unsigned row)
      : low_(pinned(uint32_t(fields()) + (cast_smem_ptr_to_uint(slot + Operand::Start) & 0x3ffff) / 16 +
                    units(row, 0))) {}

  // The address is in the lowest bits, and no step within the ring carries out of them.
  CUTE_DEVICE uint64_t operator()(unsigned slot, unsigned row, unsigned k) const {
    constexpr unsigned SlotUnits = SharedStorage<Config>::SlotSize * sizeof(Element) / 16;
    return fields() >> 32 << 32 | low_ + slot * SlotUnits + units(row, k);
  }

 private:
  // A descriptor counts in 16 bytes.
  CUTE_DEVICE static unsigned units(unsigned row, unsigned k) {
    return typename Operand::Shared{}(row, k) * sizeof(Element) / 16;
  }

  CUTE_DEVICE static uint64_t fields() {
    GmmaDescriptor all;
    all.bitfield.layout_type_ = uint8_t(Operand::Mode);
    // The two offsets change their meaning where an operand is both transposed and swizzled.
    constexpr bool Crossed = Operand::Transposed && Operand::Span > 8;
    all.bitfield.leading_byte_offset_ = Crossed ? units(Operand::Span, 0) : units(0, 8);
    all.bitfield.stride_byte_offset_ = Crossed ? units(0, 8) : units(8, 0);
    return all.desc_;
  }

  uint32_t low_;
};

template <class Mma>
constexpr int SumsPerMma = sizeof(typename Mma::CRegisters) / sizeof(float);

template <class Config, size_t... I, class... Operands>
CUTE_DEVICE void wgmma(index_sequence<I...>, float* tCrC, int atom, bool add, Operands... operands) {
  constexpr int Part = sizeof...(I) / Config::Joined;  // of one plane
  float* sums = tCrC + atom * Part;
  Config::Mma::fma(operands..., sums[I / Part * Config::Atoms * Part + I % Part]..., SM90::GMMA::ScaleOut(add));
}

// The left operand is a descriptor or four registers, and the right one a descriptor.
template <class Config, class... Operands>
CUTE_DEVICE void wgmma(float* tCrC, int atom, bool add, Operands... operands) {
  wgmma<Config>(make_index_sequence<SumsPerMma<typename Config::Mma>>{}, tCrC, atom, add, operands...);
}

template <class Config>
using Left = conditional_t<Config::Swapped, typename Config::B, typename Config::A>;
template <class Config>
using Right = conditional_t<Config::Swapped, typename Config::A, typename Config::B>;

// A feed takes a slot's operands to wgmma, in its `multiply`. It may also add to these steps.
struct FeedDefaults {
  template <class Arguments, class Shared>
  CUTE_DEVICE static void load_beside(Arguments const&, Shared&, unsigned slot, int k) {}  // A's producer fills a slot
  CUTE_DEVICE void start(float* tCrC, Corner) {}                                           // a tile of C begins
  CUTE_DEVICE void finish(float* tCrC) {}                                                  // its sums are complete
};

// This one leaves both operands in shared memory. nf4.cuh, norm.cuh and fp8.cuh have others.
template <class Config>
class SharedFeed : public FeedDefaults {
  static constexpr int Mmas = Config::B::Planes / Config::Joined * Config::Atoms;  // for 16 of K

 public:
  CUTE_DEVICE SharedFeed(Arguments<typename Config::Element> const&, SharedStorage<Config>& shared, unsigned warpgroup)
      : left_(shared.slot(0), warpgroup * Config::LeftStep), right_(shared.slot(0), warpgroup * Config::RightStep) {}

  // Starts one K tile's MMAs, of which a tile's first overwrite the sums. Calls `release` once the K tile before
  // has been read.
  template <class Release>
  CUTE_DEVICE void multiply(float* tCrC, unsigned slot, bool first, Release release) const {
    warpgroup_arrive();
    CUTE_UNROLL
    for (int i = 0; i < Mmas * Config::TileK / 16; ++i) {
      int k = i / Mmas * 16, plane = i % Mmas / Config::Atoms * Config::TileN;
      int left = i % Config::Atoms * 64 + Config::Swapped * plane, right = !Config::Swapped * plane;
      wgmma<Config>(tCrC, i % Mmas, k > 0 || !first, left_(slot, left, k), right_(slot, right, k));
    }
    warpgroup_commit_batch();
    warpgroup_wait<1>();  // this K tile keeps the tensor cores busy
    release();
  }

 private:
  Descriptor<Config, Left<Config>> left_;
  Descriptor<Config, Right<Config>> right_;
};

// A warpgroup's accumulators.
template <class Config>
struct Sums {
  // (MMA, MMA along the left operand's rows, plane)
  float tCrC[SumsPerMma<typename Config::Mma> / Config::Joined * Config::Atoms * Config::B::Planes];

  CUTE_DEVICE void wait_for_all() {
    warpgroup_wait<0>();
    CUTE_UNROLL
    for (float& sum : tCrC) warpgroup_fence_operand(sum);  // the compiler must not read one any earlier
  }
};

}  // namespace cute_gemm
