// The host's stand-in for weft/device/ptx/fence.cuh.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

DEVICE void fence_proxy_async() {}

}  // namespace weft::device
