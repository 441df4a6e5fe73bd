// Runs the threads of a kernel on the host, one block or cluster at a time.
#pragma once

#include <cstdint>
#include <functional>

#include "engines/jit/host/machine.hpp"

namespace weft::test {

/// The one simulated machine, which kernels must be pointed at. Only one launch may run at a time.
Machine& machine();

/// Which threads may wait for each other. With none a kernel runs without fibers, which is quicker.
enum class Waiting { none, within_blocks, across_blocks };

/// Calls `kernel` for each thread, and throws if it faults or deadlocks. Each warp runs as far ahead of the next as
/// barriers let it, and so does each block, so that a missing one shows. Only dynamic shared memory outlasts a
/// block's wait for another. It starts as NaNs.
void simulate(std::int64_t blocks, int threads, Waiting waiting, const std::function<void()>& kernel,
              int shared_bytes = 0, int cluster = 1);

}  // namespace weft::test
