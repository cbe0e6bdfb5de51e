// The order in which blocks take the tiles of C.
#pragma once

#include <cute/config.hpp>

namespace cute_gemm {

struct Corner {
  int row, col;
};

// Tiles run down a band of Band tile rows before they step right. The blocks at work at any moment
// then cover a patch of C and not a strip, and find more of each other's operands in L2.
template <int TileM, int TileN, int Band = 8>
class TileOrder {
 public:
  CUTE_DEVICE TileOrder(int m, int n) : down_((m + TileM - 1) / TileM), across_((n + TileN - 1) / TileN) {}

  CUTE_DEVICE unsigned count() const { return down_ * across_; }

  CUTE_DEVICE Corner operator[](unsigned tile) const {
    unsigned top = tile / (Band * across_) * Band;
    unsigned height = down_ - top < Band ? down_ - top : Band;
    unsigned within = tile - top * across_;
    return {int(top + within % height) * TileM, int(within / height) * TileN};
  }

 private:
  unsigned down_, across_;
};

}  // namespace cute_gemm
