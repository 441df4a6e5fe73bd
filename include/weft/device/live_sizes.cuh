// The kernels by which one CUDA graph serves all sizes. See runtime/tiered_graph.hpp.
//
// Their workspace holds the values of the symbols, and after them the number of a tier. Each has one warp.
#pragma once

#include "weft/device/kernel.cuh"
#include "weft/device/ptx/conditional.cuh"

namespace weft::device {

// Its sizes are what the workspace is to hold.
template <int Symbols, class Arguments>
DEVICE void write_sizes(const Arguments& at) {
  await_earlier_kernels();
  for (int index = thread_index(); index <= Symbols; index += 32)
    reinterpret_cast<i64*>(at.workspace)[index] = at.sizes[index];
}

// Its first size is the handle of the switch.
template <int Symbols, class Arguments>
DEVICE void choose_tier(const Arguments& at) {
  await_earlier_kernels();
  if (thread_index() == 0) set_conditional(at.sizes[0], reinterpret_cast<const i64*>(at.workspace)[Symbols]);
}

}  // namespace weft::device
