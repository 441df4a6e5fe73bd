// The host's stand-in for weft/device/ptx/setmaxnreg.cuh.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

template <int Count>
DEVICE void setmaxnreg_dec() {}
template <int Count>
DEVICE void setmaxnreg_inc() {}

}  // namespace weft::device
