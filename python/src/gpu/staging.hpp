// A copy on the GPU of the host arrays of one call.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "../view.hpp"
#include "weft/runtime/device.hpp"

namespace weft::python {

/// Arrays that overlap or interleave on the host do so in the copy too, and each keeps its alignment. So a plan's
/// checks give the same verdict, and copying one array back does not undo what was written to another.
class Staging {
 public:
  /// `keys` has the tensor of each array. The first `given` have values; the others are new outputs.
  Staging(const std::vector<Tensor>& keys, const std::vector<Borrowed>& host, std::size_t given,
          std::size_t workspace_bytes, int device)
      : keys_(keys), host_(host), tensors_(host) {
    const std::vector<std::size_t> offsets = lay_out(workspace_bytes);
    memory_ = detail::allocate({}, bytes_);
    for (std::size_t index = 0; index < host.size(); ++index) {
      DLTensor& tensor = tensors_[index].tensor;
      tensor.data = bytes_of(index) > 0 ? static_cast<char*>(memory_.get()) + offsets[index] : nullptr;
      tensor.device = {kDLCUDA, device};
      if (index < given) copy(index, tensor.data, host[index].tensor.data);
    }
  }

  const std::vector<Borrowed>& tensors() const { return tensors_; }
  void* workspace() const { return memory_.get(); }

  /// It waits for the default stream.
  void copy_back(std::size_t index) const { copy(index, host_[index].tensor.data, tensors_[index].tensor.data); }

 private:
  static constexpr std::size_t boundary = 256;

  std::size_t bytes_of(std::size_t index) const {
    const DLTensor& tensor = host_[index].tensor;
    return detail::span_of(dims_of(tensor), strides_of(tensor)) * detail::element_bytes(keys_[index].data_type());
  }

  std::uintptr_t start_of(std::size_t index) const {
    return reinterpret_cast<std::uintptr_t>(host_[index].tensor.data);
  }

  /// Closes the gaps between the arrays, in whole multiples of `boundary`. The workspace comes first.
  std::vector<std::size_t> lay_out(std::size_t workspace_bytes) {
    std::vector<std::size_t> by_start(host_.size());
    std::iota(by_start.begin(), by_start.end(), 0);
    std::sort(by_start.begin(), by_start.end(), [&](auto a, auto b) { return start_of(a) < start_of(b); });
    std::vector<std::size_t> offsets(host_.size());
    bytes_ = workspace_bytes;
    std::uintptr_t host_end = 0;  // of the arrays so far, which lies at `bytes_` in the copy
    for (const std::size_t index : by_start) {
      if (bytes_of(index) == 0) continue;
      const std::uintptr_t start = start_of(index);
      if (start >= host_end) {
        bytes_ = (bytes_ + boundary - 1) / boundary * boundary + start % boundary;
        host_end = start;
      }
      offsets[index] = bytes_ - (host_end - start);
      bytes_ = std::max(bytes_, offsets[index] + bytes_of(index));
      host_end = std::max(host_end, start + bytes_of(index));
    }
    return offsets;
  }

  void copy(std::size_t index, void* target, const void* source) const {
    if (bytes_of(index) == 0) return;
    detail::check(cudaMemcpy(target, source, bytes_of(index), cudaMemcpyDefault),
                  detail::text("copy \"", keys_[index].name(), "\" between the host and the GPU"));
  }

  const std::vector<Tensor>& keys_;
  const std::vector<Borrowed>& host_;
  std::vector<Borrowed> tensors_;
  std::size_t bytes_ = 0;
  detail::DeviceMemory memory_;
};

}  // namespace weft::python
