// Programmatic dependent launch. Before sm_90 a kernel starts only when the last has ended, and these do nothing.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

// Returns when the earlier kernels have ended, and their writes are visible.
DEVICE void griddepcontrol_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start once every block has called this, or has ended.
DEVICE void griddepcontrol_launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace weft::device
