// The host's stand-in for weft/device/ptx/griddepcontrol.cuh.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

DEVICE void griddepcontrol_wait() {}
DEVICE void griddepcontrol_launch_dependents() {}

}  // namespace weft::device
