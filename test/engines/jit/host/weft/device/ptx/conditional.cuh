#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

DEVICE void set_conditional(unsigned long long, unsigned) { machine->fault("the host has no CUDA graphs"); }

}  // namespace weft::device
