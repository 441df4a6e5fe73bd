// Moving registers between the warpgroups of a block. It needs sm_90a, and a whole warpgroup calls it.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

template <int Count>
DEVICE void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

// Waits until others have given up enough.
template <int Count>
DEVICE void setmaxnreg_inc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

}  // namespace weft::device
