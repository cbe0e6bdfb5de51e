// What a Hopper kernel is given, and which share of it falls to a block.
#pragma once

#include <cute/arch/copy_sm90.hpp>

#include "partial_sums.cuh"
#include "tile_order.cuh"

namespace cute_gemm {

template <class Element>
struct Arguments {
  TmaDescriptor a, b, c_boxes;  // (column, row, inner item, outer item)
  Operands<Element> operands;
  int k_tiles;  // in one part of K; what lies past its end reads as zeros
  int slices;   // parts of K, over those inside a cluster
  int band;     // of TileOrder
  int prefetch; // K tiles to bring into L2 while the previous kernel runs
  int stream_b; // B leaves the L2 first
  int warm;     // all of A and B come into L2 while the previous kernel runs
};

// A cluster covers ClusterM x ClusterN adjacent tiles of C, or ClusterK parts of one tile.
// The grid is (blocks of all clusters, slices), and a cluster takes every `step`-th place in the order.
template <class Config>
class Work {
  static constexpr int ClusterM = Config::ClusterM, ClusterN = Config::ClusterN, ClusterK = Config::ClusterK;

 public:
  static constexpr int ClusterSize = ClusterM * ClusterN * ClusterK;

  CUTE_DEVICE Work(Arguments<typename Config::Element> const& args, unsigned block)
      : order_(args.operands, args.band), first(block / ClusterSize), rank(block % ClusterSize) {}

  CUTE_DEVICE unsigned count() const { return order_.count(); }
  CUTE_DEVICE unsigned step() const { return gridDim.x / ClusterSize; }
  CUTE_DEVICE unsigned down() const { return rank % ClusterM; }
  CUTE_DEVICE unsigned across() const { return rank / ClusterM % ClusterN; }
  CUTE_DEVICE unsigned deep() const { return rank % ClusterK; }

  // At a ragged edge this may lie outside C. The block still loads for its peers, and stores nothing.
  CUTE_DEVICE Corner operator[](unsigned place) const {
    Corner cluster = order_[place];
    return {cluster.row + int(down()) * Config::TileM, cluster.col + int(across()) * Config::TileN, cluster.item};
  }

 private:
  TileOrder<ClusterM * Config::TileM, ClusterN * Config::TileN> order_;

 public:
  unsigned const first, rank;
};

}  // namespace cute_gemm
