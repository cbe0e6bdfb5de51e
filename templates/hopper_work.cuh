// What a Hopper kernel is given, and which share of it falls to a block.
#pragma once

#include <cute/arch/copy_sm90.hpp>

#include "partial_sums.cuh"
#include "tile_order.cuh"

namespace cute_gemm {

// A cluster covers m x n adjacent tiles of C, or k parts of one tile. Its shape is an argument of the launch,
// so that one compiled kernel serves them all.
struct Cluster {
  unsigned m, n, k;

  CUTE_DEVICE unsigned size() const { return m * n * k; }
  CUTE_DEVICE unsigned peers() const { return m * n; }  // blocks that write into each other's rings
};

template <class Element>
struct Arguments {
  TmaDescriptor a[2], b[2], c_boxes;  // (column, row, inner item, outer item)
  Operands<Element> operands;
  Cluster cluster;
  int k_tiles;  // in one part of K; what lies past its end reads as zeros
  int slices;   // parts of K, over those inside a cluster
  int band;     // of TileOrder
  int prefetch; // K tiles to bring into L2 while the previous kernel runs
  int stream_b; // B leaves the L2 first
  int warm;     // all of A and B come into L2 while the previous kernel runs
};

// The grid is (blocks of all clusters, slices), and a cluster takes every `step`-th place in the order.
template <class Config>
class Work {
  Cluster const& cluster_;
  TileOrder order_;

 public:
  unsigned const first, step, rank;
  unsigned const down, across, deep;  // this block's place in its cluster

  CUTE_DEVICE Work(Arguments<typename Config::Element> const& args, unsigned block)
      : cluster_(args.cluster),
        order_(args.operands, cluster_.m * Config::TileM, cluster_.n * Config::TileN, args.band),
        first(block / cluster_.size()), step(gridDim.x / cluster_.size()), rank(block % cluster_.size()),
        down(rank % cluster_.m), across(cluster_.k > 1 ? 0 : rank / cluster_.m), deep(cluster_.k > 1 ? rank : 0) {}

  CUTE_DEVICE unsigned count() const { return order_.count(); }

  // At a ragged edge this may lie outside C. The block still loads for its peers, and stores nothing.
  CUTE_DEVICE Corner operator[](unsigned place) const {
    Corner corner = order_[place];
    return {corner.row + int(down) * Config::TileM, corner.col + int(across) * Config::TileN, corner.item};
  }
};

}  // namespace cute_gemm
