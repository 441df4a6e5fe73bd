// Ordering between threads and the asynchronous units. It needs sm_90.
#pragma once

#include "weft/device/ptx/builtins.cuh"

namespace weft::device {

// TMA and wgmma reach shared memory through the async proxy, so ordinary stores must be fenced before they read it.
DEVICE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

}  // namespace weft::device
