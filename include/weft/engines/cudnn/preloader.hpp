// cuDNN loads a plan's code at its first execution, which a launch must not do.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

#include "weft/core/log.hpp"
#include "weft/engines/cudnn/descriptor.hpp"
#include "weft/engines/engine.hpp"

namespace weft::detail::cudnn {

/// Loads a kernel's code by launching it into a capture that is thrown away. Nothing runs, so the addresses are
/// made up. It has a handle of its own, since the caller's may be in use.
class Preloader {
 public:
  /// A failure is only logged: it may be due to the made-up addresses, and a real launch reports its own.
  void load(const Kernel& kernel, std::size_t operand_count) {
    const std::scoped_lock lock(mutex_);
    try {
      if (!handle_) open();
      rehearse(kernel, operand_count);
    } catch (const Error& error) {
      cudaGetLastError();
      log_info("a cuDNN kernel will be loaded at its first launch: ", error.what());
    }
  }

 private:
  static void* made_up_address(std::size_t index) { return reinterpret_cast<void*>(std::uintptr_t{index + 1} << 40); }

  static void discard_capture(cudaStream_t stream) {
    cudaGraph_t graph = nullptr;
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
  }

  void open() {
    cudaStream_t stream = nullptr;
    detail::check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
    stream_.reset(stream);
    cudnnHandle_t created = nullptr;
    check(cudnnCreate(&created), "create a handle");
    Owned<cudnnHandle_t, cudnnDestroy> handle(created);
    check(cudnnSetStream(created, stream), "set a stream");
    handle_ = std::move(handle);
  }

  void rehearse(const Kernel& kernel, std::size_t operand_count) const {
    std::vector<void*> operands(operand_count);
    for (std::size_t i = 0; i < operand_count; ++i) operands[i] = made_up_address(i);
    detail::check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeRelaxed), "begin a capture");
    const Owned<cudaStream_t, discard_capture> capture(stream_.get());
    kernel.launch({handle_.get(), stream_.get(), operands, made_up_address(operand_count)});
  }

  std::mutex mutex_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
};

}  // namespace weft::detail::cudnn
