// Hopper's instructions on machine.hpp, under CuTe's and CUTLASS's names, written from the PTX manual.
// The emulator puts empty files in place of the headers that have the real ones.
#pragma once

#include <cute/arch/mma_sm90_desc.hpp>
#include <cute/layout.hpp>

#include <array>
#include <map>

#include "machine.hpp"

template <class T>
T __shfl_sync(unsigned, T value, unsigned lane) {
  auto& values = machine::next_exchange<T[32]>();
  values[machine::lane()] = value;
  machine::meet_warp();
  return values[lane % 32];
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, unsigned far) {
  return __shfl_sync(mask, value, machine::lane() ^ far);
}
inline unsigned __reduce_max_sync(unsigned mask, unsigned value) {
  for (int far = 1; far < 32; far *= 2) value = std::max(value, __shfl_xor_sync(mask, value, far));
  return value;
}
inline void* __cvta_shared_to_generic(unsigned address) { return machine::block().memory + address % (1 << 24); }
inline void __syncwarp() { machine::meet_warp(); }
inline void* __cluster_map_shared_rank(void* pointer, unsigned rank) {
  machine::self().remote = true;
  return machine::in_block(pointer, rank);
}

namespace cute_gemm {
inline void wait_for_previous_kernel() { machine::block().waited = true; }
inline void admit_next_kernel() {}
inline void prefetch_into_l2(void const*, unsigned = 0) {}
inline uint32_t host_smem_address(void const* pointer) { return machine::rank << 24 | machine::address_of(pointer); }
}  // namespace cute_gemm
#define cast_smem_ptr_to_uint host_smem_address

namespace cutlass::arch {

// Its eight bytes hold only the phase. The counts lie beside the machine.
struct alignas(8) ClusterTransactionBarrier {
  struct Counts {
    int arrivals, pending, bytes;
  };
  static inline std::map<void*, Counts> counts;
  unsigned phase, poisoned;

  void init(int arrivals) { phase = poisoned = 0, counts[this] = {arrivals, arrivals, 0}; }

  void update(int arrivals, int bytes) {
    if (!machine::reach_shared(this, 8, 8) || !machine::require(!poisoned, "a barrier used before it exists")) return;
    Counts& now = counts[this];
    now.pending -= arrivals, now.bytes += bytes;
    machine::require(now.pending >= 0, "too many arrivals on a barrier");
    if (now.pending == 0 && now.bytes == 0) now.pending = now.arrivals, ++phase;
  }

  void arrive() { update(1, 0); }
  void expect_transaction(int bytes) { update(0, bytes); }
  void arrive_and_expect_tx(int bytes) { update(1, bytes); }
  void arrive(unsigned rank, bool wanted) {
    if (wanted) machine::in_block(this, rank)->arrive();
  }

  void wait(unsigned parity) {
    machine::require(!poisoned, "a barrier used before it exists");
    while (phase % 2 == parity) machine::sleep_while(phase, phase);
  }
};

struct NamedBarrier {
  static void sync(unsigned threads, unsigned) { machine::meet(machine::block().named, threads); }
};

inline void fence_barrier_init() {}
template <int>
void warpgroup_reg_alloc() {}
template <int>
void warpgroup_reg_dealloc() {}

}  // namespace cutlass::arch

namespace cute {

inline bool elect_one_sync() { return machine::lane() == 0; }
inline void cluster_wait() { machine::sleep_while(machine::cluster_gate.opened, machine::self().cluster_phase); }
inline void cluster_arrive_relaxed() {
  machine::self().cluster_phase = machine::cluster_gate.opened;
  ++machine::cluster_gate.arrived;
  machine::cluster_gate.open_if(machine::running);
}
inline void cluster_sync() { cluster_arrive_relaxed(), cluster_wait(); }

// TMA and wgmma XOR the 16-byte chunk of an address with its 128-byte line, over a span of bytes.
inline int64_t swizzled(int64_t address, int span) { return address ^ (address >> 3 & (span - 16)); }

struct Place {
  int col, row, inner, outer;
};

// Filled in by emulator.py, in place of the driver's encoding.
struct alignas(64) TmaDescriptor {
  uint16_t* data;
  int64_t cols, rows, stride, inner, inner_step, outer, outer_step, box_rows, box_cols, span, unused[5];

  int bytes() const { return 2 * box_rows * box_cols; }
  bool fits(void const* box) const {
    return machine::require((stride | inner_step | outer_step) % 8 == 0, "a tensor map with a misaligned stride") &&
           machine::reach_shared(box, 2 * box_rows * span, std::max<int>(128, 16 * span));
  }

  // Calls `move` with each element of a box in shared memory, and its twin in the matrix or null.
  template <class Move>
  void for_each(void const* box, Place at, Move move) const {
    uint16_t* item = at.inner < inner && at.outer < outer ? data + at.inner * inner_step + at.outer * outer_step : 0;
    for (int64_t i = 0; i < box_rows * box_cols; ++i) {
      int64_t r = at.row + i / box_cols, c = at.col + i % box_cols;
      int64_t offset = 2 * (i / box_cols * span + i % box_cols);
      char* shared = machine::owner(box).memory + swizzled(machine::address_of(box) + offset, 2 * span);
      move(*reinterpret_cast<uint16_t*>(shared), item && r < rows && c < cols ? item + r * stride + c : nullptr);
    }
  }
};

inline void prefetch_tma_descriptor(TmaDescriptor const*) {}

namespace TMA {
enum class CacheHintSm90 : uint64_t { EVICT_NORMAL, EVICT_FIRST };
}

struct SM90_TMA_LOAD_4D {
  struct PREFETCH {
    static void copy(TmaDescriptor const*, int, int, int, int) {}
  };

  template <class... At>
  static void copy(TmaDescriptor const* map, uint64_t* barrier, uint64_t, void* box, At... at) {
    if (!map->fits(box) || !machine::touch_global(map->data, 16, false)) return;
    memset(box, machine::Poison, 2 * map->box_rows * map->span);
    machine::in_flight.push_back([=, map = *map] {
      map.for_each(box, {at...}, [](uint16_t& shared, uint16_t* global) { shared = global ? *global : 0; });
      reinterpret_cast<cutlass::arch::ClusterTransactionBarrier*>(barrier)->update(0, -map.bytes());
    });
  }
};

struct SM90_TMA_LOAD_MULTICAST_4D {
  template <class... At>
  static void copy(TmaDescriptor const* map, uint64_t* barrier, uint16_t ranks, uint64_t, void* box, At... at) {
    for (unsigned rank = 0; rank < 16; ++rank) {
      if (ranks >> rank & 1) {
        SM90_TMA_LOAD_4D::copy(map, machine::in_block(barrier, rank), 0, machine::in_block(box, rank), at...);
      }
    }
  }
};

struct SM90_TMA_STORE_4D {
  template <class... At>
  static void copy(TmaDescriptor const* map, void const* box, At... at) {
    for (int i = 0; i < 32; ++i) machine::require(!(&machine::self() - machine::lane())[i].unfenced, "no proxy fence");
    if (!map->fits(box) || !machine::touch_global(map->data, 16, true)) return;
    machine::self().stores.add([=, map = *map] {
      map.for_each(box, {at...}, [](uint16_t& shared, uint16_t* global) { global && (*global = shared); });
    });
  }
};

inline void tma_store_fence() { machine::self().unfenced = false; }
inline void tma_store_arrive() { machine::self().stores.commit(); }
template <int Pending>
void tma_store_wait() {
  machine::self().stores.wait(Pending);
}

template <int Matrices, bool Transposed>
struct Stmatrix {
  using SRegisters = uint32_t[Matrices];

  static void copy(uint32_t r0, uint32_t r1, uint128_t& row) { copy(r0, r1, 0, 0, row); }
  static void copy(uint32_t r0, uint32_t r1, uint32_t r2, uint32_t r3, uint128_t& row) {
    auto& matrices = machine::next_exchange<uint16_t[4][8][8]>();
    int lane = machine::lane();
    uint32_t pairs[] = {r0, r1, r2, r3};
    for (int i = 0; i < 8; ++i) {
      int r = lane / 4, c = 2 * (lane % 4) + i % 2;
      (Transposed ? matrices[i / 2][c][r] : matrices[i / 2][r][c]) = pairs[i / 2] >> 16 * (i % 2);
    }
    machine::meet_warp();
    if (machine::touch_shared(&row, 16, machine::Stmatrix, 4 * Matrices) && lane < 8 * Matrices) {
      memcpy(&row, matrices[lane / 8][lane % 8], 16);
    }
    machine::self().unfenced = true;
  }
};
using SM90_U32x2_STSM_N = Stmatrix<2, false>;
using SM90_U32x4_STSM_N = Stmatrix<4, false>;
using SM90_U16x4_STSM_T = Stmatrix<2, true>;
using SM90_U16x8_STSM_T = Stmatrix<4, true>;

inline void warpgroup_arrive() {}
template <class T>
void warpgroup_fence_operand(T&) {}
inline void warpgroup_commit_batch() { machine::self().mmas.commit(); }
template <int Pending>
void warpgroup_wait() {
  machine::self().mmas.wait(Pending);
  machine::meet_warp();
}

namespace SM90::GMMA {

enum class Major { K, MN };
enum class ScaleOut { Zero, One };

// It reads shared memory, and writes its sums, only at the wait that covers it.
template <class Element, int N, Major Left, Major Right>
struct Wgmma {
  using CRegisters = float[N / 2];
  static constexpr int K = 32 / sizeof(Element);

  template <Major Order>
  static void read_row(uint64_t descriptor, int row, float* values) {
    auto field = [&](int bit) { return 16 * int64_t(descriptor >> bit & 0x3fff); };
    int mode = descriptor >> 62, span = mode ? 256 >> mode : 16;
    for (int k = 0; k < 16 && Order == Major::MN; ++k) {
      int64_t address = field(0) + 2 * row % span + 2 * row / span * field(mode ? 16 : 32);
      address += k % 8 * span + k / 8 * field(mode ? 32 : 16);
      auto* element = reinterpret_cast<Element*>(machine::block().memory + swizzled(address, span));
      values[k] = address + 2 <= machine::launch.shared_bytes ? float(*element) : NAN;
    }
    for (int half = 0; half < 2 && Order == Major::K; ++half) {
      int64_t address = field(0) + row / 8 * field(32) + row % 8 * span + half * (mode ? 16 : field(16));
      auto* elements = reinterpret_cast<Element*>(machine::block().memory + swizzled(address, span));
      if (!machine::reach_shared(elements, 16, 16)) return;
      for (int k = 0; k < K / 2; ++k) values[K / 2 * half + k] = float(elements[k]);
    }
  }

  using TwoRows = std::array<std::array<float, K>, 2>;  // of the left operand: those of a thread's sums

  using Places = std::array<void*, N / 2 + 1>;  // of the sums, and of one more argument
  template <class... Sums>
  static Places places(Sums&... sums) {
    return {&sums...};
  }

  template <class... Rest>
  static void fma(uint64_t left, uint64_t right, float& first, Rest&&... rest) {
    start(right, places(first, rest...), (rest, ...), [=] {
      TwoRows a;
      int row = threadIdx.x % 128 / 32 * 16 + machine::lane() / 4;
      for (int i = 0; i < 2; ++i) read_row<Left>(left, row + 8 * i, a[i].data());
      return a;
    });
  }

  template <class... Rest>
  static void fma(uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint64_t right, float& first, Rest&&... rest) {
    auto& rows = machine::next_exchange<TwoRows[8]>()[machine::lane() / 4];
    uint32_t pairs[] = {a0, a1, a2, a3};
    for (int i = 0; i < 8; ++i) {
      int k = 2 * (machine::lane() % 4) + i % 2 + i / 4 * 8;
      rows[i / 2 % 2][k] = float(Element::bitcast(uint16_t(pairs[i / 2] >> 16 * (i % 2))));
    }
    machine::meet_warp();
    start(right, places(first, rest...), (rest, ...), [a = rows] { return a; });
  }

  template <class ReadLeft>
  static void start(uint64_t right, Places sums, ScaleOut scale, ReadLeft read_left) {
    machine::self().mmas.add([=] {
      TwoRows a = read_left();
      float b[K];
      for (int j = 0; j < N / 4; ++j) {
        read_row<Right>(right, j / 2 * 8 + 2 * (machine::lane() % 4) + j % 2, b);
        for (int i = 0; i < 2; ++i) {
          float& sum = *static_cast<float*>(sums[j / 2 * 4 + 2 * i + j % 2]);
          if (scale == ScaleOut::Zero) sum = 0;
          for (int k = 0; k < K; ++k) sum += a[i][k] * b[k];
        }
      }
    });
  }
};

#define ATOM(N, Types, Element, Source) \
  template <Major L, Major R>            \
  using MMA_64x##N##x16_##Types##_##Source = Wgmma<Element, N, L, R>;
#define ATOMS(N, Source) ATOM(N, F32F16F16, half_t, Source) ATOM(N, F32BF16BF16, bfloat16_t, Source)
#define FP8_ATOM(N) \
  template <int = 0> \
  using MMA_64x##N##x32_F32E4M3E4M3_SS_TN = Wgmma<float_e4m3_t, N, Major::K, Major::K>;
#define WIDTH(N) ATOMS(N, SS) ATOMS(N, RS) FP8_ATOM(N)
WIDTH(8) WIDTH(16) WIDTH(24) WIDTH(32) WIDTH(48) WIDTH(64) WIDTH(96) WIDTH(128) WIDTH(144) WIDTH(192) WIDTH(256)

}  // namespace SM90::GMMA
}  // namespace cute
