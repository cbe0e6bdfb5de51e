// The producers: one thread for each operand keeps the ring full by TMA. Under a small tile a thread's
// instructions set the pace, so there are two, and their inner loop works out nothing.
#pragma once

#include "dependent_launch.cuh"
#include "hopper_ring.cuh"
#include "hopper_work.cuh"

namespace cute_gemm {

// This block's boxes of one operand, for one tile of C. The blocks of a cluster that need the same tile each
// load a share of its stored rows, and multicast it to all.
//
// TMA fills a row outside the matrix several times slower than it loads one. Only past K's end are its zeros
// needed. Past M's or N's end nothing is loaded: what the slot holds there reaches only sums outside C.
template <class Config, bool IsA>
class Boxes {
  using Element = typename Config::Element;
  using Operand = conditional_t<IsA, typename Config::A, typename Config::B>;
  static constexpr int Rows = IsA ? Config::TileM : Config::TileN, Span = Operand::Span;
  static constexpr int Depth = Config::TileK / Operand::Packing;

 public:
  CUTE_DEVICE Boxes(Arguments<Element> const& args, Work<Config> const& work, Corner corner)
      : maps_(IsA ? args.a : args.b), row_(IsA ? corner.row : corner.col),
        hint_(!IsA && args.stream_b ? TMA::CacheHintSm90::EVICT_FIRST : TMA::CacheHintSm90::EVICT_NORMAL) {
    Matrix<Element const> const& matrix = IsA ? args.operands.a : args.operands.b;
    item_ = {matrix.inner_step ? corner.item.inner : 0, matrix.outer_step ? corner.item.outer : 0};
    inside_ = cute::max(0, cute::min(int(Rows), (Operand::Transposed ? matrix.cols : matrix.rows) - row_));

    Divisor sharers = IsA ? args.cluster.n : args.cluster.m;
    int height = (Operand::Transposed ? Config::TileK : Rows) / sharers;
    top_ = (IsA ? work.across : work.down) * height;
    if (!Operand::Transposed && inside_ - top_ < height) ++maps_;
    multicasts_ = sharers.value > 1;
    CUTE_NO_UNROLL  // ranks count down a cluster first
    for (unsigned i = 0, m = args.cluster.m.value; i < sharers.value; ++i) {
      ranks_ |= 1 << (IsA ? work.down + i * m : work.across * m + i);
    }
  }

  CUTE_DEVICE void prefetch(int k) const {
    if (Operand::Transposed && inside_ < Rows) return;  // prefetching a box narrower than its swizzle faults
    for_each(k, [&](auto* map, int, auto... place) { SM90_TMA_LOAD_4D::PREFETCH::copy(map, place...); });
  }

  CUTE_DEVICE void load(int k, Element* slot, Barrier& full) const {
    full.arrive_and_expect_tx(Operand::Planes * inside_ * Depth * sizeof(Element));  // the peers' shares too
    auto* barrier = reinterpret_cast<uint64_t*>(&full);
    Element* tile = slot + Operand::Start;
    if (multicasts_) {
      for_each(k, [&](auto* map, int offset, auto... place) {
        SM90_TMA_LOAD_MULTICAST_4D::copy(map, barrier, ranks_, uint64_t(hint_), tile + offset, place...);
      });
    } else {
      for_each(k, [&](auto* map, int offset, auto... place) {
        SM90_TMA_LOAD_4D::copy(map, barrier, uint64_t(hint_), tile + offset, place...);
      });
    }
  }

 private:
  // Calls `visit` with each box's map, its offset in the tile, and its coordinates.
  template <class Visit>
  CUTE_DEVICE void for_each(int k, Visit visit) const {
    CUTE_UNROLL
    for (int plane = 0; plane < Operand::Planes; ++plane) {
      for_each_in_plane(k, [&](auto* map, int offset, int col, int row) {
        visit(map, offset + typename Operand::Shared{}(plane * Rows, 0), col, row, item_.inner + plane, item_.outer);
      });
    }
  }

  template <class Visit>
  CUTE_DEVICE void for_each_in_plane(int k, Visit visit) const {
    typename Operand::Shared shared;
    if constexpr (Operand::Transposed) {
      auto box = [&](auto* map, unsigned col) { visit(map, shared(col, top_), row_ + col, k + top_); };
      if (inside_ == Rows) {
#pragma unroll 4
        for (int col = 0; col < Rows; col += Span) box(maps_, col);
      } else {
        CUTE_NO_UNROLL
        for (int col = 0; col < inside_; col += Span) box(maps_ + (inside_ - col < Span), col);
      }
    } else if (top_ < inside_) {
      CUTE_UNROLL
      for (int col = 0; col < Depth; col += Span) {
        visit(maps_, shared(top_, col), k / Operand::Packing + col, row_ + top_);
      }
    }
  }

  TmaDescriptor const* maps_;  // for whole boxes, and for the one that holds the matrix's last rows
  int row_, inside_;           // where the tile starts, and its rows that lie inside the matrix
  int top_;                    // of this block's share
  Item item_;
  bool multicasts_;
  uint16_t ranks_ = 0;
  TMA::CacheHintSm90 hint_;
};

// Brings this thread's share of a whole matrix into L2. Unlike the producers' prefetches, these ask for
// each line once, however many blocks will read it.
template <class Element>
CUTE_DEVICE void warm(Matrix<Element const> const& matrix, unsigned thread, unsigned threads, int plane = 0) {
  constexpr int Piece = 1024;  // elements of a row
  unsigned across = ceil_div(matrix.cols, Piece);
  unsigned pieces = cute::min(uint64_t(matrix.rows) * across, uint64_t(1) << 20);  // more would not fit in any case
  CUTE_NO_UNROLL
  for (unsigned i = thread; i < pieces; i += threads) {
    int col = i % across * Piece;
    unsigned bytes = cute::min(Piece, matrix.cols - col) * sizeof(Element);
    prefetch_into_l2(matrix.row({plane, 0}, i / across) + col, bytes);
  }
}

template <class Config, bool IsA>
CUTE_DEVICE void produce(Arguments<typename Config::Element> const& args, SharedStorage<Config>& shared) {
  constexpr int Lead = 8;  // K tiles
  Work<Config> work(args, blockIdx.x);
  Depths<Config> depths(args, work);
  int k_tiles = args.k_tiles;

  Cursor<Config::Stages> write;
  for (unsigned place = work.first; place < work.order.count; place += work.step) {
    Boxes<Config, IsA> boxes(args, work, work[place]);
    // Any earlier, and what the next kernel prefetches could leave the L2 before it is used.
    bool admits = IsA && place + work.step >= work.order.count;
    int admit_at = admits ? depths.end - cute::min(Lead, k_tiles) * depths.step : -1;
    if (place == work.first) {
      // Memory idles while the previous kernel drains. But a prefetch holds up TMA as long as a load does.
      CUTE_NO_UNROLL
      for (int i = 0; i < cute::min(args.prefetch, k_tiles); ++i) boxes.prefetch(depths.begin + i * depths.step);
      wait_for_previous_kernel();  // the consumers' stores follow our loads, so they need no wait of their own
    }
    CUTE_NO_UNROLL  // a producer may have only 40 registers
    for (int k = depths.begin; k < depths.end; k += depths.step, ++write) {
      shared.empty[write.slot].wait(write.parity ^ 1);  // the first lap passes at once
      if constexpr (IsA) Config::Feed::load_beside(args, shared, write.slot, k);
      boxes.load(k, shared.slot(write.slot), shared.full[write.slot]);
      if (IsA && k == admit_at) admit_next_kernel();
    }
  }

  if constexpr (IsA) {  // a block must outlive all arrivals on its barriers
    for (int i = 0; i < Config::Stages; ++i, ++write) shared.empty[write.slot].wait(write.parity ^ 1);
  }
}

}  // namespace cute_gemm
