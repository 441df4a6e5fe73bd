// Runs the threads of a kernel on the host, one block after the other.
#pragma once

#include <cstdint>
#include <functional>

#include "engines/generated/host_intrinsics.hpp"

namespace weft::test {

/// The one simulated machine, which kernels must be pointed at. Only one launch may run at a time.
Machine& machine();

/// Calls `kernel` for each thread, and throws if it faults. Each warp runs as far ahead of the next as barriers let
/// it, so that a missing one shows. A kernel that never `cooperates` runs without fibers, which is quicker.
void simulate(std::int64_t blocks, int threads, bool cooperates, const std::function<void()>& kernel);

}  // namespace weft::test
