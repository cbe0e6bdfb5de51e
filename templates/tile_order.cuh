// The order in which blocks take the tiles of C.
#pragma once

#include <cute/config.hpp>

namespace cute_gemm {

struct Corner {
  int row, col;
};

// Tiles run down a band of tile rows before they step right. The blocks at work at any moment
// then cover a patch of C and not a strip, and find more of each other's operands in L2.
template <int TileM, int TileN>
class TileOrder {
 public:
  CUTE_DEVICE TileOrder(int m, int n, unsigned band = 8)
      : down_((m + TileM - 1) / TileM), across_((n + TileN - 1) / TileN), band_(band) {}

  CUTE_DEVICE unsigned count() const { return down_ * across_; }

  CUTE_DEVICE Corner operator[](unsigned tile) const {
    unsigned top = tile / across_ / band_ * band_;  // band_ * across_ could overflow
    unsigned height = down_ - top < band_ ? down_ - top : band_;
    unsigned within = tile - top * across_;
    return {int(top + within % height) * TileM, int(within / height) * TileN};
  }

 private:
  unsigned down_, across_, band_;
};

}  // namespace cute_gemm
