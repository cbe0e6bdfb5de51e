// The order in which blocks take the tiles of C.
#pragma once

#include "operands.cuh"

namespace cute_gemm {

// Item after item. Within one, tiles run down a band of tile rows before they step right. The blocks at
// work at any moment then cover a patch of C and not a strip, and find more of each other's operands in L2.
class TileOrder {
 public:
  template <class Element>
  CUTE_DEVICE TileOrder(Operands<Element> const& args, unsigned rows, unsigned cols, unsigned band = 8)
      : rows_(rows), cols_(cols), down_((args.c.rows + rows - 1) / rows), across_((args.c.cols + cols - 1) / cols),
        band_(band), batch_(args.batch) {}

  CUTE_DEVICE unsigned count() const { return down_ * across_ * batch_.items; }

  CUTE_DEVICE Corner operator[](unsigned tile) const {
    Item item = {};
    if (batch_.items > 1) item = batch_[tile / (down_ * across_)], tile %= down_ * across_;
    unsigned top = tile / across_ / band_ * band_;  // band_ * across_ could overflow
    unsigned height = down_ - top < band_ ? down_ - top : band_;
    unsigned within = tile - top * across_;
    return {int((top + within % height) * rows_), int(within / height * cols_), item};
  }

 private:
  unsigned rows_, cols_;  // of a tile
  unsigned down_, across_, band_;
  Batch batch_;
};

}  // namespace cute_gemm
