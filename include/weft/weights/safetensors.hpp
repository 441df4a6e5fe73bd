#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weft/core/config.hpp"
#include "weft/core/data_type.hpp"
#include "weft/core/dims.hpp"

namespace weft {

/// A tensor as a checkpoint holds it.
struct StoredTensor {
  std::string name = {};
  std::string dtype = {};                  ///< As the file spells it: "BF16", "U8", "F8_E4M3".
  std::optional<DataType> data_type = {};  ///< The same, if graphs have that type.
  Dims dims = {};
  std::span<const std::byte> bytes = {};  ///< In row-major order and at any alignment, while its checkpoint lives.
  std::string file = {};
};

/// A checkpoint in the safetensors format. Its files are mapped into memory, so they must not change while it lives.
/// Copies share it.
class Safetensors {
 public:
  /// `path` is one file, an index of shards whose name ends in ".json", or a folder with model.safetensors or
  /// model.safetensors.index.json. It checks every header, and throws `ErrorCode::io` or `ErrorCode::format`.
  WEFT_ENTRY explicit Safetensors(const std::string& path);

  // With no move, none is ever empty.
  Safetensors(const Safetensors&) = default;
  Safetensors& operator=(const Safetensors&) = default;

  /// In the order of their bytes.
  const std::vector<StoredTensor>& tensors() const { return contents_->tensors; }

  /// Null if it has no such tensor.
  const StoredTensor* find(const std::string& name) const {
    const auto found = contents_->positions.find(name);
    return found != contents_->positions.end() ? &contents_->tensors[found->second] : nullptr;
  }

 private:
  struct Contents {
    std::vector<std::shared_ptr<const void>> files;
    std::vector<StoredTensor> tensors;
    std::map<std::string, std::size_t> positions;
  };

  std::shared_ptr<const Contents> contents_;
};

/// For `Weights::load`.
struct LoadOptions {
  /// Floats of 16 bits or more are converted to it. Unless given, each keeps its type.
  std::optional<DataType> data_type = {};
  /// The name that a stored tensor gets. An empty one leaves it out.
  std::function<std::string(const std::string& stored)> rename = {};
};

}  // namespace weft
