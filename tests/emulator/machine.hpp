// A GPU as unforgiving as the rules allow, one block at a time. Threads are fibers.
//
//  - A warp runs as far ahead of the others as barriers let it. Lockstep would hide a missing one.
//  - A cp.async ruins its target when it starts, and delivers only at the wait that covers it.
//  - Every access is checked for alignment, and against shared memory or the operands' rows.
#pragma once

#include <ucontext.h>

#include <cstdint>
#include <cstring>
#include <deque>
#include <string>
#include <vector>

namespace cute_gemm {
alignas(1024) inline char shared_memory[256 << 10];
}

struct Index {
  unsigned x;
};
inline Index threadIdx, blockIdx, gridDim;

namespace machine {

constexpr int Poison = 0xff;  // NaN in fp16 and in bf16

enum Kind { CpAsync, Ldmatrix, Load, Store };
enum State { InWarpInstruction, AtBarrier, Finished };

struct Region {
  char const* data;
  int64_t rows, row_bytes, stride_bytes, writable;
};

struct SharedAccess {
  int thread, kind, bytes, address;  // for ldmatrix, `bytes` is what a lane receives
};

struct Copy {
  char* to;
  char bytes[16];
};

struct Thread {
  ucontext_t context;
  State state;
  unsigned warp_instructions;
  std::deque<std::vector<Copy>> groups;  // the last is still open
  char stack[64 << 10];
};

inline std::vector<Thread> threads;
inline ucontext_t scheduler;
inline std::vector<Region> regions;
inline int64_t shared_bytes;
inline std::vector<SharedAccess> trace;
inline std::string fault;

inline Thread& self() { return threads[threadIdx.x]; }
inline int lane() { return threadIdx.x % 32; }

inline bool require(bool condition, char const* complaint) {
  if (!condition && fault.empty()) fault = complaint;
  return condition;
}

inline void pause(State state) {
  self().state = state;
  swapcontext(&self().context, &scheduler);
}

// What a warp's lanes hand each other. There are two, since lane 0 starts on the next instruction
// before lane 31 has read the results of this one.
template <class Exchange>
Exchange& next_exchange() {
  static Exchange exchanges[2];
  return exchanges[self().warp_instructions++ % 2];
}

inline bool is_shared(void const* pointer) {
  return uintptr_t(pointer) - uintptr_t(cute_gemm::shared_memory) < sizeof(cute_gemm::shared_memory);
}

inline bool is_register(void const* pointer) { return uintptr_t(pointer) - uintptr_t(self().stack) < sizeof(self().stack); }

inline bool touch_shared(void const* pointer, int bytes, Kind kind, int traced_bytes) {
  int64_t address = static_cast<char const*>(pointer) - cute_gemm::shared_memory;
  trace.push_back({int(threadIdx.x), kind, traced_bytes, int(address)});
  return require(0 <= address && address + bytes <= shared_bytes, "an access outside shared memory") &&
         require(address % bytes == 0, "a misaligned access to shared memory");
}

inline bool touch_global(void const* pointer, int bytes, bool write) {
  bool inside = false;
  for (Region const& region : regions) {
    int64_t offset = static_cast<char const*>(pointer) - region.data;
    inside |= offset >= 0 && offset / region.stride_bytes < region.rows &&
              offset % region.stride_bytes + bytes <= region.row_bytes && write == bool(region.writable);
  }
  return require(inside, write ? "a write outside the output" : "a read outside the operands") &&
         require(uintptr_t(pointer) % bytes == 0, "a misaligned access to global memory");
}

inline bool touch(void const* pointer, int bytes, Kind kind) {
  if (is_shared(pointer)) return touch_shared(pointer, bytes, kind, bytes);
  return is_register(pointer) || touch_global(pointer, bytes, kind == Store);
}

// Runs a warp up to its next barrier or its end.
inline State run_warp(unsigned warp) {
  State state;
  do {
    for (threadIdx.x = 32 * warp; threadIdx.x < 32 * warp + 32; ++threadIdx.x) {
      swapcontext(&scheduler, &self().context);
      if (lane() == 0) state = self().state;
      if (!require(self().state == state, "the lanes of a warp parted ways")) return Finished;
    }
  } while (state == InWarpInstruction);
  return state;
}

inline void run_block(void (*body)()) {
  memset(cute_gemm::shared_memory, Poison, shared_bytes);
  for (Thread& thread : threads) {
    thread.warp_instructions = 0;
    thread.groups = {{}};
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack, 0, sizeof(thread.stack)};
    makecontext(&thread.context, body, 0);
  }
  for (State state = AtBarrier; state == AtBarrier && fault.empty();) {
    state = run_warp(0);
    for (unsigned warp = 1; warp < threads.size() / 32; ++warp) {
      require(run_warp(warp) == state, "a warp left while others wait at a barrier");
    }
  }
}

struct Launch {
  void const* arguments;
  Region const* regions;
  int64_t region_count, blocks, threads, shared_bytes;
};

struct Outcome {
  char const* fault;
  SharedAccess const* trace;
  int64_t trace_length;
};

template <class Arguments>
Outcome run(void (*entry)(Arguments), Launch const& launch) {
  static void (*kernel)(Arguments);
  static Arguments const* arguments;
  kernel = entry;
  arguments = static_cast<Arguments const*>(launch.arguments);
  regions.assign(launch.regions, launch.regions + launch.region_count);
  threads.resize(launch.threads);
  shared_bytes = launch.shared_bytes;
  trace.clear();
  fault.clear();
  gridDim.x = launch.blocks;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
    run_block([] {
      kernel(*arguments);
      for (auto& group : self().groups) require(group.empty(), "a cp.async outlived its block");
      pause(Finished);
    });
  }
  return {fault.c_str(), trace.data(), int64_t(trace.size())};
}

}  // namespace machine
