// What a Hopper kernel is given, and which share of it falls to a block.
#pragma once

#include <cute/arch/copy_sm90.hpp>

#include "partial_sums.cuh"

namespace cute_gemm {

// A cluster covers m x n adjacent tiles of C, or k parts of one tile. Its shape is an argument of the launch,
// so that one compiled kernel serves them all.
struct Cluster {
  Divisor m, n, k, size;

  CUTE_DEVICE unsigned peers() const { return m.value * n.value; }  // blocks that write into each other's rings
};

template <class Element>
struct Arguments {
  TmaDescriptor a[2], b[2], c_boxes, norm_weights;  // (column, row, inner item, outer item)
  Operands<Element> operands;
  Cluster cluster;
  int k_tiles;  // in one part of K; what lies past its end reads as zeros
  int slices;   // parts of K, over those inside a cluster
  int prefetch; // K tiles to bring into L2 while the previous kernel runs
  int stream_b; // B leaves the L2 first
  int warm;     // all of A and B come into L2 while the previous kernel runs
};

// The grid is (blocks of all clusters, slices), and a cluster takes every `step`-th place in the order.
template <class Config>
struct Work {
  TileOrder const& order;  // of clusters
  unsigned const first, step, rank;
  unsigned const down, across, deep;  // this block's place in its cluster

  CUTE_DEVICE Work(Arguments<typename Config::Element> const& args, unsigned block)
      : order(args.operands.order), first(block / args.cluster.size), step(gridDim.x / args.cluster.size),
        rank(block % args.cluster.size), down(rank % args.cluster.m), across(rank / args.cluster.m % args.cluster.n),
        deep(rank % args.cluster.k) {}

  // At a ragged edge this may lie outside C. The block still loads for its peers, and stores nothing.
  CUTE_DEVICE Corner operator[](unsigned place) const {
    Corner corner = order[place];
    return {corner.row + int(down) * Config::TileM, corner.col + int(across) * Config::TileN, corner.item};
  }
};

// Where a block's K tiles start. The blocks of a cluster take a run of K each. Slices take turns within it:
// there can be many, and then the pieces that they ask of a row at one time are neighbours in DRAM.
template <class Config>
struct Depths {
  int const step, begin, end;

  CUTE_DEVICE Depths(Arguments<typename Config::Element> const& args, Work<Config> const& work)
      : step(Config::Split ? args.slices * Config::TileK : Config::TileK),
        begin(Config::Split ? work.deep * args.k_tiles * step + blockIdx.y * Config::TileK : 0),
        end(begin + args.k_tiles * step) {}
};

}  // namespace cute_gemm
