#pragma once

#include <cuda_runtime_api.h>

namespace weft::detail {

/// Lets this thread allocate, load kernels and wait for events while a stream is captured in the global mode, as
/// `torch.cuda.graph` does it.
class BesideCapture {
 public:
  BesideCapture() { swap(); }
  BesideCapture(const BesideCapture&) = delete;
  BesideCapture& operator=(const BesideCapture&) = delete;
  ~BesideCapture() { swap(); }

 private:
  void swap() {
    if (cudaThreadExchangeStreamCaptureMode(&mode_) != cudaSuccess) cudaGetLastError();
  }

  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace weft::detail
