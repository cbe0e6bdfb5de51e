// A GPU as unforgiving as the rules allow, one cluster at a time. Threads are fibers.
//
//  - A warp runs as far ahead of the others as barriers let it. Lockstep would hide a missing one.
//  - An asynchronous copy ruins its target when it starts, and delivers as late as it may.
//  - Every access is checked for alignment, and against shared memory or the operands' rows.
#pragma once

#include <ucontext.h>

#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <string>
#include <vector>

// Makes the templates' declaration of shared memory that of a pointer, which follows the running block.
#define shared_memory (*running_block_memory)
namespace cute_gemm {
alignas(1024) inline char (*running_block_memory)[];
}

struct Index {
  unsigned x, y;
};
inline Index threadIdx, blockIdx, gridDim;

namespace machine {

constexpr int Poison = 0xff;  // NaN in fp16, bf16 and fp32

enum Kind { CpAsync, Ldmatrix, Load, Store, Stmatrix };

struct Region {
  char const* data;
  int64_t bytes;
  bool const* owned;  // for each byte, since other tensors may lie between its elements
  int64_t readable, writable;
};

struct SharedAccess {
  int thread, kind, bytes, address;  // for ldmatrix and stmatrix, `bytes` is what a lane holds
};

// Asynchronous work in groups. It is done only when a wait covers it.
struct Groups {
  std::deque<std::vector<std::function<void()>>> groups{1};  // the last is still open

  void add(std::function<void()> work) { groups.back().push_back(std::move(work)); }
  void commit() { groups.emplace_back(); }
  void wait(size_t pending) {
    for (; groups.size() > pending + 1; groups.pop_front()) {
      for (auto& work : groups.front()) work();
    }
  }
  bool idle() const {
    for (auto& group : groups) {
      if (!group.empty()) return false;
    }
    return true;
  }
};

// Opens once `expected` threads have arrived.
struct Gate {
  unsigned arrived = 0, opened = 0;

  void open_if(unsigned expected) {
    if (arrived && arrived >= expected) arrived = 0, ++opened;
  }
};

struct Thread {
  ucontext_t context;
  bool finished, unfenced, remote;  // the last: its next load is through the cluster's window
  unsigned const* watched;  // the thread sleeps while this holds `seen`
  unsigned seen, cluster_phase, warp_instructions;
  Groups copies, stores, mmas;
  char stack[32 << 10];
};

struct Block {
  alignas(1024) char memory[228 << 10];
  Gate warps[32], everyone, named;
  unsigned running;
  bool waited;  // for the previous kernel
};

struct Launch {
  void const* arguments;
  Region const* regions;
  int64_t region_count, blocks, slices, threads, shared_bytes, cluster, dependent;
};

inline Launch launch;
inline std::vector<Thread> threads;  // of a cluster
inline Block blocks[16];
inline unsigned rank, running;
inline Gate cluster_gate;
inline std::deque<std::function<void()>> in_flight;  // TMA loads, which land only when no thread can go on
inline ucontext_t scheduler;
inline std::vector<SharedAccess> trace;
inline std::string fault;

inline Block& block() { return blocks[rank]; }
inline Thread& self() { return threads[rank * launch.threads + threadIdx.x]; }
inline int lane() { return threadIdx.x % 32; }

inline bool require(bool condition, char const* complaint) {
  if (!condition && fault.empty()) fault = complaint;
  return condition;
}

inline void sleep_while(unsigned const& counter, unsigned seen) {
  if (counter != seen) return;
  self().watched = &counter, self().seen = seen;
  swapcontext(&self().context, &scheduler);
}

inline void meet(Gate& gate, unsigned expected) {
  unsigned seen = gate.opened;
  ++gate.arrived;
  gate.open_if(expected);
  sleep_while(gate.opened, seen);
}

inline void meet_warp() { meet(block().warps[threadIdx.x / 32], 32); }

// What a warp's lanes hand each other. There are two, since one lane starts on the next instruction
// before another has read the results of this one.
template <class Exchange>
Exchange& next_exchange() {
  static Exchange exchanges[2];
  return exchanges[self().warp_instructions++ % 2];
}

inline bool is_shared(void const* pointer) { return uintptr_t(pointer) - uintptr_t(blocks) < sizeof(blocks); }
inline bool is_register(void const* p) { return uintptr_t(p) - uintptr_t(self().stack) < sizeof(self().stack); }
inline Block& owner(void const* pointer) { return blocks[(uintptr_t(pointer) - uintptr_t(blocks)) / sizeof(Block)]; }
inline int64_t address_of(void const* pointer) { return static_cast<char const*>(pointer) - owner(pointer).memory; }

template <class T>
T* in_block(T* pointer, unsigned peer) {
  if (!require(peer < launch.cluster, "a rank outside the cluster")) return pointer;
  return reinterpret_cast<T*>(blocks[peer].memory + address_of(pointer));
}

inline bool reach_shared(void const* pointer, int64_t bytes, int alignment) {
  bool inside = is_shared(pointer) && address_of(pointer) + bytes <= launch.shared_bytes;
  return require(inside, "an access outside shared memory") &&
         require(address_of(pointer) % alignment == 0, "a misaligned access to shared memory") &&
         require(owner(pointer).running, "an access to a block that has left");
}

inline bool touch_shared(void const* pointer, int bytes, Kind kind, int traced_bytes) {
  if (!reach_shared(pointer, bytes, bytes)) return false;
  if (kind == Load && self().remote) return self().remote = false, true;  // served by another SM
  trace.push_back({int(rank * launch.threads + threadIdx.x), kind, traced_bytes, int(address_of(pointer))});
  return true;
}

inline bool touch_global(void const* pointer, int bytes, bool write) {
  bool inside = false;
  for (Region const* region = launch.regions; region < launch.regions + launch.region_count; ++region) {
    int64_t offset = static_cast<char const*>(pointer) - region->data;
    if (offset < 0 || offset + bytes > region->bytes || !(write ? region->writable : region->readable)) continue;
    inside |= !memchr(region->owned + offset, 0, bytes);
  }
  return require(inside, write ? "a write outside the output" : "a read outside the operands") &&
         require(uintptr_t(pointer) % bytes == 0, "a misaligned access to global memory") &&
         require(block().waited || !launch.dependent, "an access before the previous kernel has ended");
}

inline bool touch(void const* pointer, int bytes, Kind kind) {
  if (is_shared(pointer)) return touch_shared(pointer, bytes, kind, bytes);
  return is_register(pointer) || touch_global(pointer, bytes, kind == Store);
}

// Runs a warp until all its lanes sleep. False if none could run.
inline bool run_warp(unsigned warp) {
  bool any = false;
  for (bool progress = true; progress && fault.empty(); any |= progress) {
    progress = false;
    for (threadIdx.x = 32 * warp; threadIdx.x < 32 * warp + 32; ++threadIdx.x) {
      if (self().finished || (self().watched && *self().watched == self().seen)) continue;
      swapcontext(&scheduler, &self().context);
      progress = true;
    }
  }
  return any;
}

inline void run_cluster(unsigned first, void (*body)()) {
  for (rank = 0; rank < launch.cluster; ++rank) {
    memset(&block(), 0, sizeof(Block));
    memset(block().memory, Poison, launch.shared_bytes);
    block().running = launch.threads;
  }
  for (Thread& thread : threads) {
    thread.finished = thread.unfenced = thread.remote = false, thread.watched = nullptr, thread.warp_instructions = 0;
    thread.copies = thread.stores = thread.mmas = {};
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack, 0, sizeof(thread.stack)};
    makecontext(&thread.context, body, 0);
  }
  running = threads.size(), cluster_gate = {}, in_flight.clear();
  // Always the first warp that can run, so that it gets as far ahead as it may.
  while (running && fault.empty()) {
    bool progress = false;
    for (unsigned warp = 0; warp < threads.size() / 32 && !progress; ++warp) {
      rank = warp / (launch.threads / 32), blockIdx.x = first + rank;
      cute_gemm::running_block_memory = reinterpret_cast<char (*)[]>(block().memory);
      progress = run_warp(warp % (launch.threads / 32));
    }
    if (!progress && require(!in_flight.empty(), "a deadlock")) in_flight.front()(), in_flight.pop_front();
  }
  require(in_flight.empty(), "a TMA load outlived its block");
}

struct Outcome {
  char const* fault;
  SharedAccess const* trace;
  int64_t trace_length;
};

template <class Arguments>
Outcome run(void (*entry)(Arguments), Launch const& given) {
  static void (*kernel)(Arguments);
  kernel = entry, launch = given;
  threads.resize(launch.threads * launch.cluster);
  trace.clear();
  fault.clear();
  gridDim = {unsigned(launch.blocks), unsigned(launch.slices)};
  require(gridDim.x % launch.cluster == 0, "a grid of no whole number of clusters");
  for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
    for (unsigned first = 0; first < gridDim.x; first += launch.cluster) {
      run_cluster(first, [] {
        Arguments arguments;
        memcpy(&arguments, launch.arguments, sizeof(arguments));
        kernel(arguments);
        bool idle = self().copies.idle() && self().stores.idle() && self().mmas.idle();
        require(idle, "a copy or an MMA outlived its block");
        self().finished = true, --block().running;
        cluster_gate.open_if(--running);  // it does not wait for threads that have left
        setcontext(&scheduler);
      });
    }
  }
  return {fault.c_str(), trace.data(), int64_t(trace.size())};
}

}  // namespace machine
