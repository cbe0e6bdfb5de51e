// Kernels that take a matrix row by row: RMSNorm, quantising to FP8, and SwiGLU's gate apart from its product.
//
// Some adjacent threads share a row and hold it in registers, so it is read once. Config has:
//   Function     one of the four below
//   Lanes        the threads that share a row: a power of two
//   Part, Span   a thread's vectors among the Span columns that they hold
//   Long         whether rows are longer than that. All spans but the last are then read twice.
#pragma once

#include "activation.cuh"
#include "dependent_launch.cuh"
#include "pairs.cuh"
#include "partition.cuh"

namespace cute_gemm {

template <class Element, class Output>
struct RowArguments {
  Matrix<Element const> input, other;  // `other` is the weights, as one row for all, or the up projection
  Matrix<Output> out;
  float* scales;
  Divisor down, inner;  // rows an item, and inner items
  unsigned rows;        // of all items
  float eps;
};

// A function folds a row's terms into a total, from that gets a factor, and with it maps each element.
struct Normalize {
  using Fold = cutlass::plus<float>;
  static constexpr bool Folds = true, HasOther = true;
  CUTE_DEVICE static float term(float x) { return x * x; }

  template <class Arguments>
  CUTE_DEVICE static float factor(float squares, Arguments const& args, float*) {
    return inverse_rms(squares, args.input.cols, args.eps);
  }
  CUTE_DEVICE static float map(float x, float weight, float factor) { return x * factor * weight; }
};

// For a backward pass.
struct KeepFactors : Normalize {
  template <class Arguments>
  CUTE_DEVICE static float factor(float squares, Arguments const& args, float* own_scale) {
    float factor = Normalize::factor(squares, args, nullptr);
    if (own_scale) store_vector(factor, own_scale);
    return factor;
  }
};

struct Quantize {
  using Fold = cutlass::maximum_with_nan_propagation<float>;
  static constexpr bool Folds = true, HasOther = false;
  CUTE_DEVICE static float term(float x) { return fabsf(x); }

  // The largest magnitude becomes e4m3's. A row of zeros gets the least scale that has an inverse.
  template <class Arguments>
  CUTE_DEVICE static float factor(float largest, Arguments const&, float* own_scale) {
    float scale = Fold{}(largest * (1.0f / 448), 0x1p-126f);
    if (own_scale) store_vector(scale, own_scale);
    return 1 / scale;
  }
  CUTE_DEVICE static float map(float x, float, float factor) { return x * factor; }
};

struct Gate {
  static constexpr bool Folds = false, HasOther = true;
  CUTE_DEVICE static float map(float gate, float up, float) { return silu(gate) * up; }
};

// A thread's vectors of one row, with zeros past its end.
template <class Part, class Element>
struct RowVectors {
  Vector<Element, Part::Width> vectors[Part::Count] = {};

  CUTE_DEVICE void load(Element const* row, int cols) {
    CUTE_UNROLL
    for (int v = 0; v < Part::Count; ++v) {
      int col = Part::value(v);
      vectors[v] = col < cols ? load_vector<Part::Width>(row + col) : Vector<Element, Part::Width>{};
    }
  }

  CUTE_DEVICE float operator()(int v, int i) const {
    uint32_t pairs[(Part::Width + 1) / 2] = {};
    memcpy(pairs, &vectors[v], sizeof(vectors[v]));
    float2 both = floats_of<Element>(pairs[i / 2]);
    return i % 2 ? both.y : both.x;
  }
};

// Over the threads of a row.
template <class Fold, int Lanes>
CUTE_DEVICE float folded(float total) {
  total = across_lanes<cute::min(Lanes, 32)>(total, Fold{});
  if constexpr (Lanes <= 32) {
    return total;
  } else {
    constexpr int Warps = Lanes / 32;
    extern __shared__ __align__(1024) char shared_memory[];
    float* by_warp = reinterpret_cast<float*>(shared_memory);
    if (threadIdx.x % 32 == 0) store_vector(total, by_warp + threadIdx.x / 32);
    __syncthreads();  // every warp's total is in place
    return folded<Fold, Warps>(load_one(by_warp + threadIdx.x / Lanes * Warps + threadIdx.x % Warps));
  }
}

template <class Config, class Element, class Output>
CUTE_DEVICE void rowwise(RowArguments<Element, Output> const& args) {
  using Function = typename Config::Function;
  using Part = typename Config::Part;
  constexpr int Lanes = Config::Lanes, Span = Config::Span, Width = Part::Width;

  unsigned row = blockIdx.x * (Config::Threads / Lanes) + threadIdx.x / Lanes, own = Part::thread();
  Item item = Item::at(row / args.down, args.inner);
  Element const* input = args.input.row(item, row % args.down) + own;
  Element const* other = args.other.row(item, row % args.down) + own;
  Output* out = args.out.row(item, row % args.down) + own;
  int cols = row < args.rows ? args.input.cols - own : 0;  // from this thread's first
  int spans = Config::Long ? ceil_div(args.input.cols, Span) : 1;

  wait_for_previous_kernel();
  admit_next_kernel();
  RowVectors<Part, Element> tXrX, tXrY;
  auto load = [&](int first, bool input_too) {
    if (input_too) tXrX.load(input + first, cols - first);
    if constexpr (Function::HasOther) tXrY.load(other + first, cols - first);
  };
  if constexpr (!Config::Long) load(0, true);

  float factor = 1;
  if constexpr (Function::Folds) {
    using Fold = typename Function::Fold;
    float total = 0;
    for (int span = 0; span < spans; ++span) {
      if constexpr (Config::Long) tXrX.load(input + span * Span, cols - span * Span);
      CUTE_UNROLL
      for (int i = 0; i < Part::Count * Width; ++i) {
        total = Fold{}(total, Function::term(tXrX(i / Width, i % Width)));
      }
    }
    factor = Function::factor(folded<Fold, Lanes>(total), args, own == 0 && cols > 0 ? args.scales + row : nullptr);
  }

  // Backwards: the last span is still in registers, and those before it are the likeliest to be in the L2.
  for (int span = spans - 1; span >= 0; --span) {
    if constexpr (Config::Long) load(span * Span, !Function::Folds || span < spans - 1);
    CUTE_UNROLL
    for (int v = 0; v < Part::Count; ++v) {
      cutlass::Array<float, Width> values;
      CUTE_UNROLL
      for (int i = 0; i < Width; ++i) values[i] = Function::map(tXrX(v, i), tXrY(v, i), factor);
      int col = span * Span + Part::value(v);
      if (col < cols) store_vector(rounded<Output>(values), out + col);
    }
  }
}

}  // namespace cute_gemm
