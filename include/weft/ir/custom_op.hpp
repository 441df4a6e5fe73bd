// The caller's own kernel, as an op that any graph can hold.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/core/data_type.hpp"
#include "weft/core/dims.hpp"
#include "weft/core/error.hpp"

struct CUstream_st;

namespace weft {

struct TensorType {
  DataType data_type = f32;
  Dims dims = {};

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

/// What a custom op needs for inputs of given types.
struct CustomResults {
  std::vector<TensorType> results = {};
  std::size_t workspace_size = 0;
};

/// In a plan, an input that is updated in place lies as its owner laid it out. Any other tensor is dense in
/// row-major order, and aligned to 16 bytes.
struct CustomTensor : TensorType {
  Dims strides = {};
  void* data = nullptr;  ///< Null if it has no elements.

  std::int64_t elements() const { return detail::element_count(dims); }
};

struct CustomCall {
  std::vector<CustomTensor> inputs;
  std::vector<CustomTensor> results;  ///< Those that `infer` declared.
  void* workspace = nullptr;          ///< Aligned to 256 bytes, with undefined contents.
  CUstream_st* stream = nullptr;      ///< A cudaStream_t, which may be capturing. Null on the host.
};

/// Threads may call each function at the same time. An exception from one becomes an `Error` that names the op.
struct CustomOpDefinition {
  /// Of letters, digits, '_' and '.'. Saved files hold it in place of the functions.
  std::string name;
  /// It throws to refuse the inputs, and gives the same answer whenever it is asked. Without it there are no results
  /// but the updated inputs.
  std::function<CustomResults(const std::vector<TensorType>& inputs)> infer = {};
  /// For plans. It only enqueues work on the stream.
  std::function<void(const CustomCall&)> enqueue = {};
  /// For the reference. It does the same in host memory.
  std::function<void(const CustomCall&)> host = {};
  /// The positions of the inputs that it changes in place.
  std::vector<int> updates = {};
  /// Lets `Plan::bind_up_to` give it more rows than a run has. The further rows of its inputs hold anything, and must
  /// not affect the others' results.
  bool runs_padded = false;
};

/// Copies are the same op. Graphs and plans keep it alive.
class CustomOp {
 public:
  explicit CustomOp(CustomOpDefinition definition)
      : definition_(std::make_shared<const CustomOpDefinition>(std::move(definition))) {
    constexpr const char* allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.";
    if (name().empty() || name().find_first_not_of(allowed) != std::string::npos) {
      detail::fail(ErrorCode::invalid_argument, "custom op \"", name(),
                   "\": its name must be of letters, digits, '_' and '.'");
    }
  }

  // With no move, none is ever empty.
  CustomOp(const CustomOp&) = default;
  CustomOp& operator=(const CustomOp&) = default;

  const std::string& name() const { return definition_->name; }
  const CustomOpDefinition& definition() const { return *definition_; }

  friend bool operator==(const CustomOp&, const CustomOp&) = default;

 private:
  std::shared_ptr<const CustomOpDefinition> definition_;
};

namespace detail {

/// Null if none has that name.
inline const CustomOp* find_custom_op(const std::vector<CustomOp>& ops, std::string_view name) {
  for (const CustomOp& op : ops) {
    if (op.name() == name) return &op;
  }
  return nullptr;
}

}  // namespace detail
}  // namespace weft
