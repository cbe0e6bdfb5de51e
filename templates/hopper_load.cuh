// The producer: one thread that keeps the ring full by TMA.
#pragma once

#include "dependent_launch.cuh"
#include "hopper_ring.cuh"
#include "hopper_work.cuh"

namespace cute_gemm {

// This block's boxes of one operand. The Sharers blocks of a cluster that need the same tile each load
// a share of its stored rows, and multicast it to all: rank `first`, and those that follow Spacing apart.
template <class Config, class Operand, int Rows, int Sharers, int Spacing>
struct Boxes {
  using Element = typename Config::Element;
  TmaDescriptor const& map;
  Matrix<Element const> const& matrix;
  unsigned share, first;
  TMA::CacheHintSm90 hint;

  CUTE_DEVICE void prefetch(int row, int k, Item item) const {
    for_each(row, k, item, [&](int, auto... place) { SM90_TMA_LOAD_4D::PREFETCH::copy(&map, place...); });
  }

  CUTE_DEVICE void load(int row, int k, Item item, Element* slot, Barrier& full) const {
    constexpr unsigned Ranks = ((1 << Sharers * Spacing) - 1) / ((1 << Spacing) - 1);  // Sharers bits, Spacing apart
    auto* barrier = reinterpret_cast<uint64_t*>(&full);
    for_each(row, k, item, [&](int box, auto... place) {
      if constexpr (Sharers == 1) {
        SM90_TMA_LOAD_4D::copy(&map, barrier, uint64_t(hint), slot + box, place...);
      } else {
        SM90_TMA_LOAD_MULTICAST_4D::copy(&map, barrier, Ranks << first, uint64_t(hint), slot + box, place...);
      }
    });
  }

  // Calls `visit` with each box's offset in a slot, and its coordinates in the tensor map.
  template <class Visit>
  CUTE_DEVICE void for_each(int row, int k, Item item, Visit visit) const {
    constexpr int Height = Operand::Transposed ? Config::TileK : Rows, Width = Rows * Config::TileK / Height;
    unsigned top = Sharers == 1 ? 0 : share * (Height / Sharers);
    int inner = matrix.inner_step ? item.inner : 0, outer = matrix.outer_step ? item.outer : 0;
    CUTE_UNROLL
    for (int col = 0; col < Width; col += Operand::Span) {
      if constexpr (Operand::Transposed) {
        visit(Operand::Start + typename Operand::Shared{}(col, top), row + col, int(k + top), inner, outer);
      } else {
        visit(Operand::Start + typename Operand::Shared{}(top, col), k + col, int(row + top), inner, outer);
      }
    }
  }
};

// Brings this thread's share of a whole matrix into L2. Unlike the producers' prefetches, these ask for
// each line once, however many blocks will read it.
template <class Element>
CUTE_DEVICE void warm(Matrix<Element const> const& matrix, unsigned thread, unsigned threads, int mode) {
  int Piece = mode < 0 ? -mode : mode;
  unsigned across = (matrix.cols + Piece - 1) / Piece;
  CUTE_NO_UNROLL
  for (unsigned i = thread; i < matrix.rows * across; i += threads) {
    int col = i % across * Piece;
    auto* at = matrix.row({}, i / across) + col;
    if (mode < 0) prefetch_into_l2(at);
#ifdef __CUDA_ARCH__
    else asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(at), "r"(2 * cute::min(Piece, matrix.cols - col)));
#endif
  }
}

template <class Config>
CUTE_DEVICE void produce(Arguments<typename Config::Element> const& args, SharedStorage<Config>& shared) {
  constexpr int ClusterM = Config::ClusterM, ClusterN = Config::ClusterN, TileK = Config::TileK;
  constexpr int Lead = 8;  // K tiles
  Work<Config> work(args, blockIdx.x);
  auto usual = TMA::CacheHintSm90::EVICT_NORMAL, of_b = args.stream_b ? TMA::CacheHintSm90::EVICT_FIRST : usual;
  Boxes<Config, typename Config::A, Config::TileM, ClusterN, ClusterM> a{
      args.a, args.operands.a, work.across(), work.down(), usual};
  Boxes<Config, typename Config::B, Config::TileN, ClusterM, 1> b{
      args.b, args.operands.b, work.down(), work.across() * ClusterM, of_b};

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
      a.prefetch(corner.row, k, corner.item);
      b.prefetch(corner.col, k, corner.item);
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
      a.load(corner.row, k, corner.item, shared.slot(write.slot), full);
      b.load(corner.col, k, corner.item, shared.slot(write.slot), full);
    }
  }

  if constexpr (ClusterM * ClusterN > 1) {  // a block must outlive its peers' arrivals on its barriers
    for (int i = 0; i < Config::Stages; ++i, ++write) shared.empty[write.slot].wait(write.parity ^ 1);
  }
}

}  // namespace cute_gemm
