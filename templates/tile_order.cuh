// The order in which blocks take the tiles of C.
#pragma once

#include "divisor.cuh"

namespace cute_gemm {

// A batch has two dimensions, so that attention's heads and most broadcasts need no copy.
struct Item {
  int inner, outer;

  CUTE_DEVICE static Item at(unsigned index, Divisor inner) { return {int(index % inner), int(index / inner)}; }
};

// Where a tile of C begins.
struct Corner {
  int row, col;
  Item item;
};

// Item after item. Within one, tiles run down a band of tile rows before they step right. The blocks at
// work at any moment then cover a patch of C and not a strip, and find more of each other's operands in L2.
struct TileOrder {
  unsigned count, rows, cols;  // the tiles of all items, and the size of one
  unsigned whole_bands;
  Divisor per_item, inner, per_band, height, last_height;

  CUTE_DEVICE Corner operator[](unsigned tile) const {
    unsigned in_item = tile % per_item, band = in_item / per_band, within = in_item % per_band;
    Divisor down = band < whole_bands ? height : last_height;
    return {int((band * height.value + within % down) * rows), int(within / down * cols),
            Item::at(tile / per_item, inner)};
  }
};

}  // namespace cute_gemm
