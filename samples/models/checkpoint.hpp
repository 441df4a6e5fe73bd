// A model's stored tensors, checked against what its config asks for.
#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <string_view>

#include <weft/safetensors.hpp>

#include "files.hpp"

namespace models {

class Checkpoint {
 public:
  explicit Checkpoint(const Path& folder) : folder_(folder), stored_(folder) {}

  bool has(const std::string& name) const { return stored_.find(name) != nullptr; }

  /// A tensor of floats, which must have these dims.
  const weft::StoredTensor& read(const std::string& name, const weft::Dims& dims) {
    static const std::set<std::string> floats = {"F16", "BF16", "F32", "F64"};
    if (!has(name)) fail(folder_.string(), ": the config asks for tensor \"", name, "\", which the weights lack");
    const weft::StoredTensor& tensor = *stored_.find(name);
    reading(tensor.file + ": tensor \"" + name + '"', [&] {
      if (!floats.contains(tensor.dtype)) fail("its type is ", tensor.dtype, ", not F16, BF16, F32 or F64");
      if (tensor.dims != dims) fail("it is ", Json(tensor.dims), ", but the config asks for ", Json(dims));
    });
    used_.insert(name);
    return tensor;
  }

  /// Whether both are there, with the same type, shape and bytes.
  bool are_equal(const std::string& first, const std::string& second) const {
    const weft::StoredTensor* a = stored_.find(first);
    const weft::StoredTensor* b = stored_.find(second);
    return a != nullptr && b != nullptr && a->dtype == b->dtype && a->dims == b->dims &&
           std::equal(a->bytes.begin(), a->bytes.end(), b->bytes.begin(), b->bytes.end());
  }

  /// Marks the tensors whose names end so as known, though the model does not need them.
  void ignore(std::string_view suffix) {
    for (const weft::StoredTensor& tensor : stored_.tensors()) {
      if (tensor.name.ends_with(suffix)) used_.insert(tensor.name);
    }
  }

  /// A tensor that is left over, such as another layer's, means that the config describes a different model.
  void require_all_used() const {
    for (const weft::StoredTensor& tensor : stored_.tensors()) {
      if (!used_.contains(tensor.name)) fail(tensor.file, ": the config has no use for tensor \"", tensor.name, '"');
    }
  }

 private:
  Path folder_;
  weft::Safetensors stored_;
  std::set<std::string> used_;
};

}  // namespace models
