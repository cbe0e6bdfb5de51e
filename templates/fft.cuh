// A batched FFT in half precision, as small matrix products. It is the kit's worked example: docs/fft.md.
//
// A complex number is one register, and one mma.sync makes eight transforms of up to 8 points. Its sums lie among the
// lanes just as its right operand does, but transposed. So the next digit of the index can be transformed at once,
// and a pass of two products makes 64 points with no exchange between lanes. Two passes make up to 4,096:
//
//   global --cp.async--> shared --pass--> shared --pass--> shared --> global
//
// Config comes from Python. `Rows` is each thread's vectors of the block's items. A pass has:
//   Reads, Writes    each thread's vectors in the two buffers, with ReadSwizzle and WriteSwizzle
//   ToRegisters, FromRegisters   (element, vector) -> the register behind it
//   First, Second    its two products. Each has a Radix, and its results are then multiplied by the twiddle factors
//                    exp(-2 pi i Time Frequency / Length), of which Time and Frequency are partitions too.
#pragma once

#include <cute/arch/mma_sm80.hpp>

#include "async_copy.cuh"
#include "dependent_launch.cuh"
#include "pairs.cuh"

namespace cute_gemm {

using Complex = uint32_t;  // two fp16
constexpr int Points = 16;  // a thread's

struct FftArguments {
  Matrix<Complex const> input;
  Matrix<Complex> out;
};

// exp(-2 pi i power / Length)
template <int Length>
CUTE_DEVICE float2 root_of_unity(unsigned power) {
  float angle = float(power % Length) * (-6.283185307f / Length);
  return {__cosf(angle), __sinf(angle)};
}

// One digit of the index, from time to frequency.
template <class Stage>
CUTE_DEVICE void transform(Complex (&points)[Points]) {
  if constexpr (Stage::Radix > 1) {
    // The DFT as a real 16x16 matrix. Row r gives output r's real part and row r + 8 its imaginary part. Columns 2j
    // and 2j + 1 take input j's. Under a radix below 8, that many transforms are interleaved and do not mix.
    constexpr int Apart = 8 / Stage::Radix;
    uint32_t dft[4];
    CUTE_UNROLL
    for (int half = 0; half < 2; ++half) {
      unsigned output = threadIdx.x % 32 / 4, input = threadIdx.x % 4 + 4 * half;
      float2 w = root_of_unity<Stage::Radix>((output / Apart) * (input / Apart));
      if (output % Apart != input % Apart) w = {0, 0};
      dft[2 * half] = pair_of<half_t>(w.x, -w.y), dft[2 * half + 1] = pair_of<half_t>(w.y, w.x);
    }

    CUTE_UNROLL
    for (int v = 0; v < Points; v += 2) {
      float real[2], imaginary[2];
      SM80_16x8x16_F32F16F16F32_TN::fma(real[0], real[1], imaginary[0], imaginary[1], dft[0], dft[1], dft[2], dft[3],
                                        points[v], points[v + 1], 0, 0, 0, 0);
      CUTE_UNROLL
      for (int i = 0; i < 2; ++i) {
        float2 z = {real[i], imaginary[i]};
        if constexpr (Stage::Length > 1) {  // the compiler works out each distinct factor once
          using Time = typename Stage::Time;
          using Frequency = typename Stage::Frequency;
          unsigned power = (Time::thread() + Time::value(v + i)) * (Frequency::thread() + Frequency::value(v + i));
          float2 w = root_of_unity<Stage::Length>(power);
          z = {z.x * w.x - z.y * w.y, z.x * w.y + z.y * w.x};
        }
        points[v + i] = pair_of<half_t>(z.x, z.y);
      }
    }
  }
}

template <class Pass>
CUTE_DEVICE void pass(Complex const* from, Complex* to) {
  using Reads = typename Pass::Reads;
  using Writes = typename Pass::Writes;
  SharedView<Reads, typename Pass::ReadSwizzle> tXsX;
  SharedView<Writes, typename Pass::WriteSwizzle> tYsY;

  Complex points[Points];  // (MMA, MMAs)
  CUTE_UNROLL
  for (int v = 0; v < Reads::Count; ++v) {
    Complex vector[Reads::Width];
    load_into(vector, tXsX(from, v));
    CUTE_UNROLL
    for (int i = 0; i < Reads::Width; ++i) points[typename Pass::ToRegisters{}(v * Reads::Width + i)] = vector[i];
  }
  transform<typename Pass::First>(points);
  transform<typename Pass::Second>(points);
  CUTE_UNROLL
  for (int v = 0; v < Writes::Count; ++v) {
    Complex vector[Writes::Width];
    CUTE_UNROLL
    for (int i = 0; i < Writes::Width; ++i) vector[i] = points[typename Pass::FromRegisters{}(v * Writes::Width + i)];
    store_from(vector, tYsY(to, v));
  }
  __syncthreads();  // other warps read these points next, and overwrite those that this pass read
}

template <class Config>
CUTE_DEVICE void batched_fft(FftArguments const& args) {
  using Rows = typename Config::Rows;
  constexpr int Length = Config::Length, Tile = Config::Threads * Points;
  extern __shared__ __align__(1024) char shared_memory[];
  Complex *even = reinterpret_cast<Complex*>(shared_memory), *odd = even + Tile;

  Corner corner = {int(blockIdx.x * (Tile / Length)), 0, {}};
  GlobalView<Rows, Length, Complex const> tRgX(args.input, corner);
  GlobalView<Rows, Length, Complex> tRgY(args.out, corner);
  wait_for_previous_kernel();
  admit_next_kernel();
  copy_async(tRgX, SharedView<Rows, typename Config::High::ReadSwizzle>{}, even);
  cp_async_wait<0>();
  __syncthreads();

  pass<typename Config::High>(even, odd);  // the six highest bits of the index
  if constexpr (Length > 64) pass<typename Config::Low>(odd, even);

  SharedView<Rows, typename Config::ResultSwizzle> tRsY;
  CUTE_UNROLL
  for (int v = 0; v < Rows::Count; ++v) {
    auto vector = load_vector<Rows::Width>(tRsY(Length > 64 ? even : odd, v));
    if (tRgY.contains(v)) store_vector(vector, tRgY(v));
  }
}

}  // namespace cute_gemm
