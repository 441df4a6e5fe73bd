// Asking whether plans can be compiled here. It builds with and without CUDA.
#pragma once

#ifndef WEFT_NO_CUDA
#include <cuda_runtime_api.h>
#endif

namespace weft {

/// Whether there is a driver, and a current GPU of sm_80 or newer. With WEFT_NO_CUDA there never is.
inline bool has_gpu() noexcept {
#ifndef WEFT_NO_CUDA
  int ordinal = 0;
  int major = 0;
  if (cudaGetDevice(&ordinal) == cudaSuccess &&
      cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, ordinal) == cudaSuccess) {
    return major >= 8;
  }
  cudaGetLastError();
#endif
  return false;
}

}  // namespace weft
