#include "engines/jit/simulator.hpp"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "weft/core/element.hpp"

namespace weft::test {
namespace {

constexpr int warp_size = 32;
constexpr int max_threads = 1024;

enum class Stop { shuffle, stall, barrier, cluster_barrier, end };

struct Fiber {
  ucontext_t context;
  Stop stop;
  unsigned shuffles;
  std::uint64_t offered[2];  // by turns, since a neighbour may still need the last one
  std::byte stack[64 << 10];
};

/// One that runs. A warp that can go on is at `Stop::stall`.
struct Block {
  struct alignas(16) Chunk {
    char bytes[16];
  };

  std::vector<Stop> warps;
  std::vector<Chunk> shared;

  bool is_at(Stop stop) const { return std::count(warps.begin(), warps.end(), stop) == std::ssize(warps); }
  void resume() { std::fill(warps.begin(), warps.end(), Stop::stall); }
};

struct Simulation {
  std::vector<Block> blocks;  // those that run together
  Block* block = nullptr;
  std::unique_ptr<Fiber[]> pool{new Fiber[max_fibers]};  // uninitialised, so that unused stacks take no memory
  Fiber* fibers = pool.get();                            // those of the running block
  ucontext_t scheduler = {};
  const std::function<void()>* kernel = nullptr;
  const char* fault = nullptr;
} simulation;

void report(const char* fault) { simulation.fault = fault; }

void stop_at(Stop stop) {
  Fiber& fiber = simulation.fibers[machine().thread];
  fiber.stop = stop;
  swapcontext(&fiber.context, &simulation.scheduler);
}

std::uint64_t exchange(std::uint64_t value, int mask) {
  const unsigned thread = machine().thread;
  const unsigned turn = simulation.fibers[thread].shuffles++ % 2;
  simulation.fibers[thread].offered[turn] = value;
  stop_at(Stop::shuffle);
  return simulation.fibers[thread ^ mask].offered[turn];
}

char* dynamic_shared(unsigned needed_bytes) {
  std::vector<Block::Chunk>& shared = simulation.block->shared;
  if (needed_bytes > shared.size() * sizeof(Block::Chunk)) report("the launch has too little shared memory");
  return reinterpret_cast<char*>(shared.data());
}

char* peer_shared(unsigned rank) {
  Block& peer = (simulation.block - machine().block % machine().cluster)[rank % machine().cluster];
  if (rank >= machine().cluster || peer.is_at(Stop::end)) report("a block reaches a peer that does not run");
  return reinterpret_cast<char*>(peer.shared.data());
}

void fiber_main() {
  (*simulation.kernel)();
  stop_at(Stop::end);
}

void start(Fiber& fiber) {
  getcontext(&fiber.context);
  fiber.context.uc_stack = {.ss_sp = fiber.stack, .ss_flags = 0, .ss_size = sizeof fiber.stack};
  fiber.shuffles = 0;
  makecontext(&fiber.context, fiber_main, 0);
}

/// Runs a warp up to its next barrier or wait at an mbarrier, or to its end.
Stop run_warp(int first) {
  while (true) {
    for (int thread = first; thread < first + warp_size; ++thread) {
      machine().thread = thread;
      swapcontext(&simulation.scheduler, &simulation.fibers[thread].context);
      if (simulation.fibers[thread].stop != simulation.fibers[first].stop) throw std::runtime_error("a warp diverges");
    }
    if (simulation.fibers[first].stop != Stop::shuffle) return simulation.fibers[first].stop;
  }
}

/// Runs the block for as long as it can go on, and returns whether it got anywhere.
bool run_block(Block& block) {
  for (bool advances = false;; advances = true) {
    const std::vector<Stop> before = block.warps;
    const unsigned arrivals = machine().arrivals;
    for (int warp = 0; warp < std::ssize(block.warps); ++warp) {
      if (block.warps[warp] == Stop::stall) block.warps[warp] = run_warp(warp * warp_size);
    }
    if (block.is_at(Stop::barrier)) {
      block.resume();
    } else if (std::count(block.warps.begin(), block.warps.end(), Stop::stall) == 0 && !block.is_at(block.warps[0])) {
      throw std::runtime_error("a warp skips a barrier");
    } else if (block.warps == before && machine().arrivals == arrivals) {
      return advances;
    }
  }
}

/// Runs `count` blocks by turns.
void run_together(std::int64_t first_block, std::int64_t count, int threads, int shared_bytes) {
  if (count * threads > max_fibers) throw std::runtime_error("too many blocks wait for each other");
  for (std::int64_t fiber = 0; fiber < count * threads; ++fiber) start(simulation.pool[fiber]);
  Block::Chunk poison{};
  std::fill_n(poison.bytes, sizeof poison, -1);
  std::vector<Block>& blocks = simulation.blocks;
  blocks.assign(count, {std::vector(threads / warp_size, Stop::stall),
                        std::vector((shared_bytes + sizeof poison - 1) / sizeof poison, poison)});
  const auto all_are_at = [&](Stop stop) {
    return std::all_of(blocks.begin(), blocks.end(), [&](const Block& block) { return block.is_at(stop); });
  };
  while (!all_are_at(Stop::end)) {
    bool advances = all_are_at(Stop::cluster_barrier);
    if (advances) std::for_each(blocks.begin(), blocks.end(), std::mem_fn(&Block::resume));
    for (std::int64_t index = count - 1; index >= 0; --index) {
      machine().block = static_cast<unsigned>(first_block + index);
      simulation.block = &blocks[index];
      simulation.fibers = &simulation.pool[index * threads];
      advances = run_block(blocks[index]) || advances;
    }
    if (!advances) throw std::runtime_error("the threads wait for each other for ever");
  }
}

}  // namespace

Machine& machine() {
  static Machine instance{.thread = 0,
                          .block = 0,
                          .threads = 0,
                          .blocks = 0,
                          .cluster = 1,
                          .arrivals = 0,
                          .barrier = [] { stop_at(Stop::barrier); },
                          .cluster_barrier = [] { stop_at(Stop::cluster_barrier); },
                          .stall = [] { stop_at(Stop::stall); },
                          .dynamic_shared = dynamic_shared,
                          .peer_shared = peer_shared,
                          .exchange = exchange,
                          .fault = report,
                          .encode_f16 = detail::Float16::encode,
                          .encode_bf16 = detail::BFloat16::encode,
                          .decode_f16 = detail::Float16::decode};
  return instance;
}

void simulate(std::int64_t blocks, int threads, Waiting waiting, const std::function<void()>& kernel, int shared_bytes,
              int cluster) {
  if (blocks < 1 || threads < 1 || threads > max_threads || threads % warp_size != 0 || blocks % cluster != 0) {
    throw std::runtime_error("the launch shape is invalid");
  }
  simulation.kernel = &kernel;
  machine().threads = threads;
  machine().cluster = cluster;
  machine().blocks = static_cast<unsigned>(blocks);
  if (waiting == Waiting::across_blocks) run_together(0, std::exchange(blocks, 0), threads, shared_bytes);
  // In reverse, so that a block which writes past its share is not covered up by the next.
  for (std::int64_t block = blocks - cluster; block >= 0; block -= cluster) {
    machine().block = static_cast<unsigned>(block);
    if (waiting == Waiting::within_blocks) {
      run_together(block, cluster, threads, shared_bytes);
    } else {
      for (machine().thread = 0; machine().thread < static_cast<unsigned>(threads); ++machine().thread) kernel();
    }
  }
  if (simulation.fault != nullptr) throw std::runtime_error(std::exchange(simulation.fault, nullptr));
}

}  // namespace weft::test
