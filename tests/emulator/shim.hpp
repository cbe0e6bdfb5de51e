// Lets a template compile for the CPU unchanged. CuTe's instruction wrappers are included under other
// names, and their own names are given to versions that run on machine.hpp.
#define UniversalCopy GpuUniversalCopy
#define SM75_U32x2_LDSM_N GpuLdmatrix2
#define SM75_U32x4_LDSM_N GpuLdmatrix4
#define SM75_U16x4_LDSM_T GpuLdmatrix2T
#define SM75_U16x8_LDSM_T GpuLdmatrix4T
#define SM80_CP_ASYNC_CACHEGLOBAL_ZFILL GpuCpAsync
#define cp_async_fence gpu_cp_async_fence
#define cp_async_wait gpu_cp_async_wait
#define SM80_16x8x16_F32F16F16F32_TN GpuMmaF16
#define SM80_16x8x16_F32BF16BF16F32_TN GpuMmaBf16
#define SM80_16x8x16_F16F16F16F16_TN GpuMmaF16Sums

#include <cute/layout.hpp>
#include <cute/swizzle.hpp>
#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/copy_sm80.hpp>
#include <cute/arch/mma_sm80.hpp>
#include <cutlass/numeric_conversion.h>

#undef UniversalCopy
#undef SM75_U32x2_LDSM_N
#undef SM75_U32x4_LDSM_N
#undef SM75_U16x4_LDSM_T
#undef SM75_U16x8_LDSM_T
#undef SM80_CP_ASYNC_CACHEGLOBAL_ZFILL
#undef cp_async_fence
#undef cp_async_wait
#undef SM80_16x8x16_F32F16F16F32_TN
#undef SM80_16x8x16_F32BF16BF16F32_TN
#undef SM80_16x8x16_F16F16F16F16_TN

#include "machine.hpp"
#include "sm90.hpp"

#undef __global__
#undef __shared__
#undef __launch_bounds__
#undef __grid_constant__
#define __grid_constant__
#define __global__
#define __shared__
#define __launch_bounds__(...)

inline void __syncthreads() { machine::meet(machine::block().everyone, machine::launch.threads); }
inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, int bits) { return (uint64_t(high) << 32 | low) >> bits; }
inline float __fmul_rn(float a, float b) { return a * b; }  // the flags forbid contraction
inline float __fadd_rn(float a, float b) { return a + b; }

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
#define __cosf cosf
#define __sinf sinf

inline uint32_t __dp4a(uint32_t a, uint32_t b, uint32_t sum) {
  for (int bit = 0; bit < 32; bit += 8) sum += (a >> bit & 255) * (b >> bit & 255);
  return sum;
}

inline uint32_t __umulhi(uint32_t a, uint32_t b) { return uint64_t(a) * b >> 32; }

inline uint32_t prmt(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t bytes = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    uint8_t byte = (uint64_t(high) << 32 | low) >> 8 * (selectors & 7);
    bytes |= uint32_t(selectors & 8 ? byte / 128 * 255 : byte) << 8 * i;
  }
  return bytes;
}

namespace cute {

template <class T>
struct UniversalCopy {
  static void copy(T const& from, T& to) {
    if (machine::touch(&from, sizeof(T), machine::Load) && machine::touch(&to, sizeof(T), machine::Store)) {
      memcpy(&to, &from, sizeof(T));
    }
  }
};

template <class T>
struct SM80_CP_ASYNC_CACHEGLOBAL_ZFILL {
  static void copy(T const& global, T& shared, bool inside) {
    if (!machine::touch_shared(&shared, 16, machine::CpAsync, 16)) return;
    T bytes{};
    if (inside && machine::touch_global(&global, 16, false)) memcpy(&bytes, &global, 16);
    memset(&shared, machine::Poison, 16);
    machine::self().copies.add([to = &shared, bytes] { memcpy(to, &bytes, 16); });
  }
};

inline void cp_async_fence() { machine::self().copies.commit(); }

template <int Pending>
void cp_async_wait() {
  if (Pending == 0) cp_async_fence();  // CuTe's wait<0> is wait_all, which commits first
  machine::self().copies.wait(Pending);
}

template <int Matrices, bool Transposed>
struct Ldmatrix {
  using DRegisters = uint32_t[Matrices];

  template <class... Registers>
  static void copy(uint128_t const& row, Registers&... registers) {
    auto& rows = machine::next_exchange<uint16_t[32][8]>();
    int lane = machine::lane(), matrix = 0;
    if (machine::touch_shared(&row, 16, machine::Ldmatrix, 4 * Matrices)) memcpy(rows[lane], &row, 16);
    machine::meet_warp();
    auto element = [&](int i) -> uint32_t {
      int r = lane / 4, c = 2 * (lane % 4) + i;
      return Transposed ? rows[8 * matrix + c][r] : rows[8 * matrix + r][c];
    };
    ((registers = element(0) | element(1) << 16, ++matrix), ...);
  }
};
using SM75_U32x2_LDSM_N = Ldmatrix<2, false>;
using SM75_U32x4_LDSM_N = Ldmatrix<4, false>;
using SM75_U16x4_LDSM_T = Ldmatrix<2, true>;
using SM75_U16x8_LDSM_T = Ldmatrix<4, true>;

// The fragments of mma.m16n8k16, written from the PTX manual and not from CuTe's layouts.
template <class Element>
struct Mma {
  struct Operands {
    float a[16][16], b[8][16];
  };

  static void unpack(uint32_t pair, float* values) {
    for (int i = 0; i < 2; ++i) values[i] = float(Element::bitcast(uint16_t(pair >> 16 * i)));
  }

  static void accumulate(float* c, std::array<uint32_t, 4> a, std::array<uint32_t, 2> b) {
    Operands& all = machine::next_exchange<Operands>();
    int group = machine::lane() / 4, col = 2 * (machine::lane() % 4);
    for (int i = 0; i < 4; ++i) unpack(a[i], &all.a[group + 8 * (i % 2)][col + 8 * (i / 2)]);
    for (int i = 0; i < 2; ++i) unpack(b[i], &all.b[group][col + 8 * i]);
    machine::meet_warp();
    for (int i = 0; i < 4; ++i) {
      for (int k = 0; k < 16; ++k) c[i] += all.a[group + 8 * (i / 2)][k] * all.b[col + i % 2][k];
    }
  }

  using R = uint32_t;
  static void fma(float& d0, float& d1, float& d2, float& d3, R a0, R a1, R a2, R a3, R b0, R b1, float c0, float c1,
                  float c2, float c3) {
    float c[] = {c0, c1, c2, c3};
    accumulate(c, {a0, a1, a2, a3}, {b0, b1});
    d0 = c[0], d1 = c[1], d2 = c[2], d3 = c[3];
  }

  static void fma(R& d0, R& d1, R a0, R a1, R a2, R a3, R b0, R b1, R c0, R c1) {
    float c[4];
    unpack(c0, c), unpack(c1, c + 2);
    accumulate(c, {a0, a1, a2, a3}, {b0, b1});
    d0 = Element(c[0]).raw() | R(Element(c[1]).raw()) << 16;
    d1 = Element(c[2]).raw() | R(Element(c[3]).raw()) << 16;
  }
};
using SM80_16x8x16_F32F16F16F32_TN = Mma<half_t>;
using SM80_16x8x16_F32BF16BF16F32_TN = Mma<bfloat16_t>;
using SM80_16x8x16_F16F16F16F16_TN = Mma<half_t>;

}  // namespace cute
