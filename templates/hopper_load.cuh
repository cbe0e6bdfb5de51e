// The producer: one thread that keeps the ring full by TMA.
#pragma once

#include "dependent_launch.cuh"
#include "hopper_ring.cuh"
#include "hopper_work.cuh"

namespace cute_gemm {

// This block's boxes of one operand. The blocks of a cluster that need the same tile each load a share
// of its stored rows, and multicast it to all.
//
// TMA fills a row outside the matrix several times slower than it loads one. Only past K's end are its zeros
// needed. Past M's or N's end nothing is loaded: what the slot holds there reaches only sums outside C.
template <class Config, class Operand, int Rows>
struct Boxes {
  using Element = typename Config::Element;
  static constexpr int Span = Operand::Span, Height = Operand::Transposed ? Config::TileK : Rows;

  TmaDescriptor const* maps;  // for whole boxes, and for the one that holds the matrix's last rows
  Matrix<Element const> const& matrix;
  unsigned sharers, share;
  unsigned ranks;  // a bit for each sharer
  TMA::CacheHintSm90 hint;
  int height = Height / sharers, top = share * height;

  // The rows of the tile at `row` that this block and its peers load between them.
  CUTE_DEVICE int loaded(int row) const {
    int inside = cute::max(0, cute::min(Rows, (Operand::Transposed ? matrix.cols : matrix.rows) - row));
#ifdef WIDE
    if (Operand::Transposed) return (inside + Span - 1) & -Span;
#endif
    return inside;
  }

  CUTE_DEVICE void prefetch(int row, int k, Item item) const {
    for_each(row, k, item, [&](auto* map, int, auto... place) { SM90_TMA_LOAD_4D::PREFETCH::copy(map, place...); });
  }

  CUTE_DEVICE void load(int row, int k, Item item, Element* slot, Barrier& full) const {
    auto* barrier = reinterpret_cast<uint64_t*>(&full);
    for_each(row, k, item, [&](auto* map, int offset, auto... place) {
      Element* box = slot + Operand::Start + offset;
      if (sharers == 1) {
        SM90_TMA_LOAD_4D::copy(map, barrier, uint64_t(hint), box, place...);
      } else {
        SM90_TMA_LOAD_MULTICAST_4D::copy(map, barrier, ranks, uint64_t(hint), box, place...);
      }
    });
  }

  // Calls `visit` with each box's map, its offset in the tile, and its coordinates.
  template <class Visit>
  CUTE_DEVICE void for_each(int row, int k, Item item, Visit visit) const {
    typename Operand::Shared shared;
    int inner = matrix.inner_step ? item.inner : 0, outer = matrix.outer_step ? item.outer : 0;
    if constexpr (Operand::Transposed) {
      CUTE_NO_UNROLL
      for (unsigned col = 0; col < loaded(row); col += Span) {
        visit(maps + (loaded(row) - col < Span), shared(col, top), int(row + col), k + top, inner, outer);
      }
    } else if (int left = matrix.rows - row - top; left > 0) {
      CUTE_UNROLL
      for (int col = 0; col < Config::TileK; col += Span) {
        visit(maps + (left < height), shared(top, col), k + col, row + top, inner, outer);
      }
    }
  }
};

// Brings this thread's share of a whole matrix into L2. Unlike the producers' prefetches, these ask for
// each line once, however many blocks will read it.
template <class Element>
CUTE_DEVICE void warm(Matrix<Element const> const& matrix, unsigned thread, unsigned threads) {
  constexpr int Piece = 1024;  // elements of a row
  unsigned across = ceil_div(matrix.cols, Piece);
  CUTE_NO_UNROLL
  for (uint64_t i = thread; i < uint64_t(matrix.rows) * across; i += threads) {
    int col = i % across * Piece;
    prefetch_into_l2(matrix.row({}, i / across) + col, cute::min(Piece, matrix.cols - col) * sizeof(Element));
  }
}

template <class Config>
CUTE_DEVICE void produce(Arguments<typename Config::Element> const& args, SharedStorage<Config>& shared) {
  constexpr int TileK = Config::TileK;
  constexpr int Lead = 8;  // K tiles
  Work<Config> work(args, blockIdx.x);
  auto usual = TMA::CacheHintSm90::EVICT_NORMAL, of_b = args.stream_b ? TMA::CacheHintSm90::EVICT_FIRST : usual;
  Cluster const& cluster = args.cluster;
  unsigned column = (1 << cluster.m) - 1, row = ((1 << cluster.peers()) - 1) / column;  // ranks count down first
  Boxes<Config, typename Config::A, Config::TileM> a{
      args.a, args.operands.a, cluster.n, work.across, row << work.down, usual};
  Boxes<Config, typename Config::B, Config::TileN> b{
      args.b, args.operands.b, cluster.m, work.down, column << work.across * cluster.m, of_b};

  // The blocks of a cluster take a run of K each. Slices take turns within it: there can be many,
  // and then the pieces that they ask of a row at one time are neighbours in DRAM.
  int k_step = Config::Split ? args.slices * TileK : TileK;
  int k_begin = work.deep * args.k_tiles * k_step + blockIdx.y * TileK, k_end = k_begin + args.k_tiles * k_step;

  // Memory idles while the previous kernel drains. But a prefetch holds up TMA as long as a load, so few pay.
  int wanted = args.prefetch;
  for (unsigned place = work.first; place < work.count() && wanted > 0; place += work.step) {
    Corner corner = work[place];
    CUTE_NO_UNROLL
    for (int k = k_begin; k < k_end && wanted > 0; k += k_step, --wanted) {
      a.prefetch(corner.row, k, corner.item);
      b.prefetch(corner.col, k, corner.item);
    }
  }
  wait_for_previous_kernel();  // the consumers' stores follow our loads, so they need no wait of their own

  Cursor<Config::Stages> write;
  for (unsigned place = work.first; place < work.count(); place += work.step) {
    Corner corner = work[place];
    int bytes = (a.loaded(corner.row) + b.loaded(corner.col)) * TileK * sizeof(typename Config::Element);
    bool last_tile = place + work.step >= work.count();
    CUTE_NO_UNROLL  // the producer may have only 40 registers
    for (int k = k_begin; k < k_end; k += k_step, ++write) {
      // Any earlier, and what the next kernel prefetches could leave the L2 before it is used.
      if (last_tile && k_end - k <= Lead * k_step) admit_next_kernel();
      shared.empty[write.slot].wait(write.parity ^ 1);  // the first lap passes at once
      Barrier& full = shared.full[write.slot];
      full.arrive_and_expect_tx(bytes);
      a.load(corner.row, k, corner.item, shared.slot(write.slot), full);
      b.load(corner.col, k, corner.item, shared.slot(write.slot), full);
    }
  }

  if (cluster.peers() > 1) {  // a block must outlive its peers' arrivals on its barriers
    for (int i = 0; i < Config::Stages; ++i, ++write) shared.empty[write.slot].wait(write.parity ^ 1);
  }
}

}  // namespace cute_gemm
