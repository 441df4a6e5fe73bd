// Enqueues one call of a program, behind the barrier that planner/barriers.hpp may have asked for.
#pragma once

#include <nvtx3/nvToolsExt.h>

#include "weft/planner/program.hpp"
#include "weft/runtime/capture.hpp"

namespace weft::detail {

/// Keeps the next kernel from starting early. Only a kernel that directly follows another may do so, and neither
/// library can be told not to, so this puts something else between the two. In a CUDA graph an empty node does. On a
/// stream an event does not, so it clears a `spare` byte.
inline void enqueue_barrier(void* spare, cudaStream_t stream) {
  if (!is_capturing(stream)) return check(cudaMemsetAsync(spare, 0, 1, stream), "enqueue a barrier");
  cudaGraphNodeParams empty = {};
  empty.type = cudaGraphNodeTypeEmpty;
  append_node(empty, stream);
}

/// `handle` must be set to `stream`.
inline void launch_call(const Call& call, const Bases& bases, cudnnContext* handle, cudaStream_t stream) {
  struct Range {
    explicit Range(const char* label) { nvtxRangePushA(label); }
    ~Range() { nvtxRangePop(); }
  };
  if (call.is_idle(bases)) return;
  const Range range(call.label.c_str());
  try {
    if (call.has_barrier()) enqueue_barrier(bases[call.barrier], stream);
    call.launch(bases, handle, stream);
  } catch (const Error& error) {
    fail(ErrorCode::backend, call.label, ": ", error.what());
  }
}

}  // namespace weft::detail
