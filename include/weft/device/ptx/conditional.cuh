// Steering a conditional node of the CUDA graph that a kernel is part of.
#pragma once

#include "weft/device/ptx/builtins.cuh"

// The driver resolves it when it loads the code.
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

namespace weft::device {

DEVICE void set_conditional(unsigned long long handle, unsigned value) { cudaGraphSetConditional(handle, value); }

}  // namespace weft::device
