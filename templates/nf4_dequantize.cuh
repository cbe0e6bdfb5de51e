// NF4 weights to a contiguous matrix. Blocks take no notice of rows, so neither does this.
#pragma once

#include "nf4_scales.cuh"

namespace cute_gemm {

constexpr int DequantizeThreads = 256, DequantizeWords = 4;  // a thread's, of 8 codes each

template <class Element>
struct Dequantizing {
  Matrix<uint8_t const> codes;
  Matrix<Element> out;
  Scales scales;
};

template <class Element>
CUTE_DEVICE void dequantize_nf4(Dequantizing<Element> const& args) {
  constexpr int Words = DequantizeWords;
  int64_t count = int64_t(args.out.rows) * args.out.cols, whole = count / 8;
  int64_t first = int64_t(blockIdx.x) * Words * DequantizeThreads + threadIdx.x;
  auto word = [&](int i) { return first + i * DequantizeThreads; };
  LaneValues value;
  Element* out = args.out.data;

  wait_for_previous_kernel();
  admit_next_kernel();
  uint32_t codes[Words] = {};
  ScaleReader reader(args.scales);
  ScaleReader::Started scales[Words] = {};
  CUTE_UNROLL
  for (int i = 0; i < Words; ++i) {
    if (word(i) < whole) {
      codes[i] = load_one(reinterpret_cast<uint32_t const*>(args.codes.data) + word(i));
      scales[i] = reader.start(word(i) / 4);
    }
  }
  float factors[Words];
  CUTE_UNROLL
  for (int i = 0; i < Words; ++i) factors[i] = reader.finish(scales[i]);
  CUTE_UNROLL
  for (int i = 0; i < Words; ++i) {
    uint32_t pairs[4];
    CUTE_UNROLL
    for (int j = 0; j < 4; ++j) {
      pairs[j] = weight_pair<Element>(value(codes[i] >> (8 * j + 4)), value(codes[i] >> 8 * j), factors[i]);
    }
    uint128_t vector;
    memcpy(&vector, pairs, sizeof(vector));
    if (word(i) < whole) store_vector(vector, out + 8 * word(i));
  }

  if (int64_t last = 8 * whole + first; last < count) {  // up to 7 are left over
    unsigned code = load_one(args.codes.data + last / 2) >> (last % 2 ? 0 : 4) & 15;
    float scale = reader.finish(reader.start(last / 32));
    store_vector(uint16_t(weight_pair<Element>(nf4_value(code), 0, scale)), out + last);
  }
}

}  // namespace cute_gemm
