// The Hopper kernel for a B of NF4 codes:
//
//   codes --TMA--> the ring --table lookups--> registers, as wgmma's left operand
//   scales --two helper warps--> the ring, in fp32
//
// To TMA the codes are a matrix of 16-bit elements, a quarter as wide. The config `B` has, beside hopper.cuh's:
//   Run          the weights of a row that are sure to share a scale: 32 or 64
//   Step         the weights of a row that are decoded while the last step's MMAs run
//   Codes        each thread's vectors of 32 codes, as (row, vector)
//   Factors      its scales, as (row, vector), in floats from FactorStart
#pragma once

#include "hopper.cuh"
#include "nf4_lookup.cuh"

namespace cute_gemm {

template <class Config>
class DecodedFeed : public FeedDefaults {
  using Element = typename Config::Element;
  using B = typename Config::B;
  static constexpr int Rows = 2 * Config::Atoms, Runs = Config::TileK / B::Run;
  static constexpr int Steps = Config::TileK / B::Step, Vectors = B::Step / 32;
  // Large tiles leave shared memory no slack, and gain a few percent if some weights avoid it.
  static constexpr bool Mixes = (Config::Consumers == 2 || Config::TileM >= 128) && B::Run == 64;
  static_assert(Steps > 1, "a step's registers would be rewritten while wgmma reads them");

 public:
  CUTE_DEVICE DecodedFeed(Arguments<Element> const&, SharedStorage<Config>& shared, unsigned)
      : shared_(shared), right_(shared.slot(0), 0), table_(PairTable::fill<128 * Config::Consumers>(shared.table())) {
    cutlass::arch::NamedBarrier::sync(128 * Config::Consumers, 0);  // the table is whole
  }

  // A thread needs one byte in every four, so four lanes read the same codes. In return nothing is repacked.
  template <class Release>
  CUTE_DEVICE void multiply(float* tCrC, unsigned slot, bool first, Release release) const {
    Element const* sB = shared_.slot(slot) + B::Start;
    uint32_t codes[2][Vectors][Rows][4];  // (word, row, vector, this step or the next)
    auto load_codes = [&](int step) {
      CUTE_UNROLL
      for (int v = 0; v < Vectors * Rows; ++v) {
        load_into(codes[step % 2][v / Rows][v % Rows], tCsB(sB, step * Vectors * Rows + v));
      }
    };
    load_codes(0);
    constexpr int Width = B::Factors::Width;
    float scales[Runs / Width][Rows][Width];
    CUTE_UNROLL
    for (int v = 0; v < B::Factors::Count; ++v) {
      load_into(scales[v / Rows][v % Rows], factors(shared_, slot) + B::Factors::thread() + B::Factors::value(v));
    }

    CUTE_UNROLL
    for (int step = 0; step < Steps; ++step) {
      if (step + 1 < Steps) load_codes(step + 1);
      uint32_t tCrB[Vectors][Rows][4];  // (word, row, vector)
      CUTE_UNROLL
      for (int i = 0; i < Vectors * Rows; ++i) {
        int vector = i / Rows, row = i % Rows, run = (step * B::Step + 32 * vector) / B::Run;
        bool in_registers = Mixes && row % 2 == 0 && run % 2 == 0;
        decode(tCrB[vector][row], codes[step % 2][vector][row], scales[run / Width][row][run % Width], in_registers);
      }
      warpgroup_wait<0>();  // with any group left in flight, ptxas serialises them all
      if (step == 0) release();  // that was the last K tile's last step
      warpgroup_arrive();
      CUTE_UNROLL
      for (int i = 0; i < 2 * Vectors * Config::Atoms; ++i) {
        int atom = i % Config::Atoms, word = i / Config::Atoms * 2, k = step * B::Step + 8 * word;
        uint32_t const *top = tCrB[word / 4][2 * atom] + word % 4, *low = tCrB[word / 4][2 * atom + 1] + word % 4;
        wgmma<Config>(tCrC, atom, k > 0 || !first, top[0], low[0], top[1], low[1], right_(slot, 0, k));
      }
      warpgroup_commit_batch();
    }
  }

  // The helper warps. Double quantisation takes two dependent loads, which would stall a consumer.
  CUTE_DEVICE static void help(Arguments<Element> const& args, SharedStorage<Config>& shared, unsigned thread) {
    constexpr int Threads = 32 * Config::Helpers, Count = Config::TileN * Runs / Threads;
    constexpr int Batch = cute::min(Count, Config::Lends ? 4 : 8), RowStep = Threads / Runs;
    Scales const& all = args.operands.scales;
    Work<Config> work(args, blockIdx.x);
    Depths<Config> depths(args, work);
    int last_row = args.operands.b.rows - 1, length = args.operands.k, own_k = thread % Runs * B::Run;
    auto chunk = [&](int row, int k) { return cute::min(row, last_row) * unsigned(length / 32) + unsigned(k) / 32; };

    Cursor<Config::Stages> write;
    for (unsigned place = work.first; place < work.order.count; place += work.step) {
      int col = work[place].col;
      if (thread == 0) ScaleReader::prefetch(all, chunk(col, 0), chunk(col + Config::TileN - 1, length - 1));
      if (place == work.first) wait_for_previous_kernel();
      ScaleReader reader(all, 4 * thread);
      CUTE_NO_UNROLL
      for (int k = depths.begin + own_k; k < depths.end; k += depths.step, ++write) {
        shared.empty[write.slot].wait(write.parity ^ 1);
        float* to = factors(shared, write.slot) + thread;
        CUTE_NO_UNROLL
        for (int first = 0; first < Count; first += Batch) {
          ScaleReader::Started scales[Batch];
          float values[Batch];
          CUTE_UNROLL
          for (int i = 0; i < Batch; ++i) {
            scales[i] = reader.start(chunk(col + thread / Runs + (first + i) * RowStep, cute::min(k, length - 1)));
          }
          CUTE_UNROLL
          for (int i = 0; i < Batch; ++i) values[i] = reader.finish(scales[i], k < length);
          CUTE_UNROLL
          for (int i = 0; i < Batch; ++i) store_vector(values[i], to + (first + i) * Threads);
        }
        shared.full[write.slot].arrive();
      }
    }
  }

 private:
  // This lane's byte of each word.
  CUTE_DEVICE void decode(uint32_t* pairs, uint32_t const* words, float scale, bool in_registers) const {
    unsigned byte = threadIdx.x % 4;
    if (in_registers) {
      unsigned two = 0x40 + 0x11 * byte;
      uint32_t own = prmt(prmt(words[0], words[1], two), prmt(words[2], words[3], two), 0x5410);
      BytePlanes<Element> planes(scale);  // the compiler builds a scale's planes once
      planes.decode(own, 0, pairs), planes.decode(own, 1, pairs + 2);
    }
    CUTE_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (!in_registers) pairs[i] = table_.pair<Element>(words[i], byte, scale);
      warpgroup_fence_operand(pairs[i]);
    }
  }

  CUTE_DEVICE static float* factors(SharedStorage<Config>& shared, unsigned slot) {
    return reinterpret_cast<float*>(shared.slot(slot) + B::FactorStart);
  }

  SharedStorage<Config>& shared_;
  Descriptor<Config, typename Config::A> right_;
  SharedView<typename B::Codes, typename B::Swizzle> tCsB;
  PairTable table_;
};

}  // namespace cute_gemm
