#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "weft/core/error.hpp"
#include "weft/weights/safetensors.hpp"

namespace weft::detail {

template <class... Parts>
[[noreturn]] void reject_stored(ErrorCode code, const StoredTensor& tensor, const Parts&... cause) {
  fail(code, tensor.file, ": tensor \"", tensor.name, "\": ", cause...);
}

/// A checkpoint's tensors, checked as they are taken.
class StoredTensors {
 public:
  /// As a `dtype` it stands for any float of 16 bits or more.
  static constexpr std::string_view floats = "F16, BF16, F32 or F64";

  explicit StoredTensors(const std::string& folder) : folder_(folder), files_(folder) {}

  const std::string& folder() const { return folder_; }
  const Safetensors& files() const { return files_; }
  bool has(const std::string& name) const { return files_.find(name) != nullptr; }

  /// Any type does if `dtype` is empty.
  const StoredTensor& take(const std::string& name, std::string_view dtype = {}) {
    const StoredTensor* tensor = files_.find(name);
    if (tensor == nullptr) fail(ErrorCode::format, folder_, ": it needs tensor \"", name, "\", which the weights lack");
    const bool is_float = tensor->data_type && is_wide_float(*tensor->data_type);
    if (dtype == floats ? !is_float : !dtype.empty() && dtype != tensor->dtype) {
      reject_stored(ErrorCode::format, *tensor, "its type is ", tensor->dtype, ", not ", dtype);
    }
    used_.insert(tensor);
    return *tensor;
  }

  /// Axes of size 1 do not count.
  const StoredTensor& take(const std::string& name, std::string_view dtype, const Dims& dims) {
    const StoredTensor& tensor = take(name, dtype);
    const auto squeezed = [](Dims sizes) {
      std::erase(sizes, 1);
      return sizes;
    };
    if (squeezed(tensor.dims) == squeezed(dims)) return tensor;
    reject_stored(ErrorCode::format, tensor, "it is ", tensor.dims, ", but its layer and the config ask for ", dims);
  }

  /// One with elements, whose dims are those of its layer.
  const StoredTensor& take_weight(const std::string& name, std::string_view dtype, int axes = 2) {
    const StoredTensor& tensor = take(name, dtype);
    if (rank(tensor.dims) == axes && !tensor.bytes.empty()) return tensor;
    reject_stored(ErrorCode::format, tensor, "it is ", tensor.dims, ", but must have ", axes,
                  " axes and some elements");
  }

  /// Older tools write zero points for a symmetric scheme too.
  void take_zeros_if_any(const std::string& name) {
    if (!has(name)) return;
    const StoredTensor& tensor = take(name);
    if (std::all_of(tensor.bytes.begin(), tensor.bytes.end(), [](std::byte each) { return each == std::byte{}; }))
      return;
    reject_stored(ErrorCode::format, tensor, "the config says symmetric, but it is not zero");
  }

  std::vector<std::string> unused() const {
    std::vector<std::string> names;
    for (const StoredTensor& tensor : files_.tensors()) {
      if (!used_.contains(&tensor)) names.push_back(tensor.name);
    }
    return names;
  }

 private:
  std::string folder_;
  Safetensors files_;
  std::set<const StoredTensor*> used_;
};

}  // namespace weft::detail
