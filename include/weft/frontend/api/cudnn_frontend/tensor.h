#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "cudnn_frontend/enums.h"

namespace cudnn_frontend::graph {

enum class ScalarType { RUNTIME_PARAM, COMPILE_TIME_CONST };

class Tensor_attributes {
  using Self = Tensor_attributes;
  using Sizes = std::vector<std::int64_t>;
  using Kind = ScalarType;

 public:
  using uid_t = std::int64_t;
  using pass_by_values_t = std::variant<std::int64_t, std::int32_t, half, float, double, nv_bfloat16>;

  Tensor_attributes() = default;
  Tensor_attributes(float value, Kind kind = Kind::RUNTIME_PARAM) : Self(DataType_t::FLOAT, value, kind) {}
  Tensor_attributes(double value, Kind kind = Kind::RUNTIME_PARAM) : Self(DataType_t::DOUBLE, value, kind) {}
  Tensor_attributes(half value, Kind kind = Kind::RUNTIME_PARAM) : Self(DataType_t::HALF, value, kind) {}
  Tensor_attributes(nv_bfloat16 value, Kind kind = Kind::RUNTIME_PARAM) : Self(DataType_t::BFLOAT16, value, kind) {}
  Tensor_attributes(std::int32_t value, Kind kind = Kind::RUNTIME_PARAM) : Self(DataType_t::INT32, value, kind) {}
  Tensor_attributes(std::int64_t value, Kind kind = Kind::RUNTIME_PARAM) : Self(DataType_t::INT64, value, kind) {}

  Self& set_name(std::string name) { return name_ = std::move(name), *this; }
  Self& set_uid(uid_t uid) { return uid_ = uid, *this; }
  Self& clear_uid() { return uid_.reset(), *this; }
  Self& set_data_type(DataType_t type) { return type_ = type, *this; }
  Self& set_dim(const Sizes& dims) { return dims_ = dims, *this; }
  Self& set_stride(const Sizes& strides) { return strides_ = strides, *this; }
  Self& set_alignment(std::int64_t bytes) { return alignment_ = bytes, *this; }
  Self& set_is_virtual(bool is_virtual) { return is_virtual_ = is_virtual, *this; }
  Self& set_output(bool is_output) { return set_is_virtual(!is_output); }
  Self& set_is_pass_by_value(bool is_on_host) { return is_on_host_ = is_on_host, *this; }
  Self& set_reordering_type(TensorReordering_t reordering) { return reordering_ = reordering, *this; }
  Self& set_ragged_offset(std::shared_ptr<Self> offsets) { return offsets_ = std::move(offsets), *this; }
  Self& set_ragged_offset_multiplier(std::int64_t factor) { return offset_factor_ = factor, *this; }
  Self& set_vector_count_and_dimension(std::int64_t count, std::int64_t axis) { return vector_ = {count, axis}, *this; }

  Self& set_compile_time_constant(const pass_by_values_t& value) {
    value_ = value;
    is_constant_ = true;
    return set_is_pass_by_value(true);
  }

  Self& set_as_runtime_parameter() {
    if (std::exchange(is_constant_, false)) value_.reset();
    return set_is_pass_by_value(true);
  }

  std::string get_name() const { return name_; }
  bool has_uid() const { return uid_.has_value(); }
  uid_t get_uid() const { return uid_.value_or(0); }
  DataType_t get_data_type() const { return type_; }
  Sizes get_dim() const { return dims_; }
  Sizes get_stride() const { return strides_; }
  std::int64_t get_alignment() const { return alignment_; }
  bool get_is_virtual() const { return is_virtual_; }
  bool get_is_pass_by_value() const { return is_on_host_; }
  bool get_has_compile_time_constant() const { return is_constant_; }
  std::optional<pass_by_values_t> get_pass_by_value() const { return is_constant_ ? std::nullopt : value_; }
  std::optional<pass_by_values_t> get_compile_time_constant() const { return is_constant_ ? value_ : std::nullopt; }
  TensorReordering_t get_reordering_type() const { return reordering_; }
  std::shared_ptr<Self> get_ragged_offset() const { return offsets_; }
  std::int64_t get_ragged_offset_multiplier() const { return offset_factor_; }
  std::int64_t get_vector_count() const { return vector_.first; }
  std::int64_t get_vector_dimension() const { return vector_.second; }

  std::int64_t get_volume() const {
    std::int64_t count = 1;
    for (const std::int64_t size : dims_) count *= size;
    return count;
  }

 private:
  template <class Number>
  Tensor_attributes(DataType_t type, Number value, Kind kind)
      : type_(type),
        dims_{1},
        strides_{1},
        is_on_host_(true),
        is_constant_(kind == Kind::COMPILE_TIME_CONST),
        value_(pass_by_values_t(std::in_place_type<Number>, value)) {}

  std::string name_;
  std::optional<uid_t> uid_;
  DataType_t type_ = DataType_t::NOT_SET;
  Sizes dims_;
  Sizes strides_;
  std::int64_t alignment_ = 16;
  bool is_virtual_ = false;
  bool is_on_host_ = false;
  bool is_constant_ = false;
  std::optional<pass_by_values_t> value_;
  TensorReordering_t reordering_ = TensorReordering_t::NONE;
  std::shared_ptr<Self> offsets_;
  std::int64_t offset_factor_ = 1;
  std::pair<std::int64_t, std::int64_t> vector_ = {1, -1};
};

}  // namespace cudnn_frontend::graph
