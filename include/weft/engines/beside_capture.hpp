#pragma once

#include <cuda_runtime_api.h>

namespace weft::detail {

/// Sets how strictly CUDA treats this thread during captures, and returns how it did.
inline cudaStreamCaptureMode exchange_capture_mode(cudaStreamCaptureMode mode) {
  if (cudaThreadExchangeStreamCaptureMode(&mode) != cudaSuccess) cudaGetLastError();
  return mode;
}

/// Lets this thread allocate, load kernels and wait for events while a stream is captured in the global mode, as
/// `torch.cuda.graph` does it. Nothing allows it to wait for the whole GPU, or to use the default stream.
class BesideCapture {
 public:
  BesideCapture() = default;
  BesideCapture(const BesideCapture&) = delete;
  BesideCapture& operator=(const BesideCapture&) = delete;
  ~BesideCapture() { exchange_capture_mode(previous_); }

 private:
  cudaStreamCaptureMode previous_ = exchange_capture_mode(cudaStreamCaptureModeRelaxed);
};

}  // namespace weft::detail
