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
constexpr int max_fibers = 4 * max_threads;

enum class Stop { shuffle, yield, barrier, stall, end };

struct Fiber {
  ucontext_t context;
  Stop stop;
  unsigned shuffles;
  std::uint64_t offered[2];  // by turns, since a neighbour may still need the last one
  std::byte stack[64 << 10];
};

struct Simulation {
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

/// Runs the block up to its next barrier, stall or end.
Stop run_block(int threads) {
  std::vector<Stop> stops(threads / warp_size, Stop::yield);
  for (bool is_first = true; std::count(stops.begin(), stops.end(), Stop::yield) > 0; is_first = false) {
    const std::vector<Stop> before = stops;
    const unsigned arrivals = machine().arrivals;
    for (int warp = 0; warp < std::ssize(stops); ++warp) {
      if (stops[warp] == Stop::yield) stops[warp] = run_warp(warp * warp_size);
    }
    if (!is_first && stops == before && machine().arrivals == arrivals)
      throw std::runtime_error("an mbarrier never completes");
  }
  if (std::count(stops.begin(), stops.end(), stops.front()) != std::ssize(stops)) {
    throw std::runtime_error("a warp skips a barrier");
  }
  return stops.front();
}

/// Runs `count` blocks by turns, each for as long as it can go on.
void run_together(std::int64_t first_block, std::int64_t count, int threads) {
  if (count * threads > max_fibers) throw std::runtime_error("too many blocks wait for each other");
  for (std::int64_t fiber = 0; fiber < count * threads; ++fiber) start(simulation.pool[fiber]);
  std::vector<Stop> stops(count, Stop::stall);
  while (std::count(stops.begin(), stops.end(), Stop::end) < count) {
    bool advances = false;
    for (std::int64_t index = count - 1; index >= 0; --index) {
      if (stops[index] == Stop::end) continue;
      machine().block = static_cast<unsigned>(first_block + index);
      simulation.fibers = &simulation.pool[index * threads];
      while ((stops[index] = run_block(threads)) == Stop::barrier) advances = true;
      advances = advances || stops[index] == Stop::end;
    }
    if (!advances) throw std::runtime_error("the blocks wait for each other for ever");
  }
}

}  // namespace

Machine& machine() {
  static Machine instance{.thread = 0,
                          .block = 0,
                          .blocks = 0,
                          .arrivals = 0,
                          .barrier = [] { stop_at(Stop::barrier); },
                          .yield = [] { stop_at(Stop::yield); },
                          .stall = [] { stop_at(Stop::stall); },
                          .exchange = exchange,
                          .fault = report,
                          .encode_f16 = detail::Float16::encode,
                          .encode_bf16 = detail::BFloat16::encode,
                          .decode_f16 = detail::Float16::decode};
  return instance;
}

void simulate(std::int64_t blocks, int threads, Waiting waiting, const std::function<void()>& kernel) {
  if (blocks < 1 || threads < 1 || threads > max_threads || threads % warp_size != 0) {
    throw std::runtime_error("the launch shape is invalid");
  }
  simulation.kernel = &kernel;
  machine().blocks = static_cast<unsigned>(blocks);
  if (waiting == Waiting::across_blocks) run_together(0, std::exchange(blocks, 0), threads);
  // In reverse, so that a block which writes past its share is not covered up by the next.
  for (std::int64_t block = blocks - 1; block >= 0; --block) {
    machine().block = static_cast<unsigned>(block);
    if (waiting == Waiting::within_blocks) {
      run_together(block, 1, threads);
    } else {
      for (machine().thread = 0; machine().thread < static_cast<unsigned>(threads); ++machine().thread) kernel();
    }
  }
  if (simulation.fault != nullptr) throw std::runtime_error(std::exchange(simulation.fault, nullptr));
}

}  // namespace weft::test
