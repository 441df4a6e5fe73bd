// Comparing a DLPack tensor with what a graph declares.
#pragma once

#include <dlpack/dlpack.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "weft/ir/value.hpp"

namespace weft::detail {

inline DLDataType dlpack_type(DataType type) {
  DLDataTypeCode code = is_float(type) ? kDLFloat : kDLInt;
  if (type == u8) code = kDLUInt;
  if (type == bf16) code = kDLBfloat;
  if (type == boolean) code = kDLBool;
  if (is_fp8(type)) code = type == f8_e4m3 ? kDLFloat8_e4m3fn : kDLFloat8_e5m2;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(size_in_bits(type)), 1};
}

inline bool has_type(const DLTensor& tensor, DataType type) {
  const DLDataType wanted = dlpack_type(type);
  return tensor.dtype.code == wanted.code && tensor.dtype.bits == wanted.bits && tensor.dtype.lanes == wanted.lanes;
}

inline std::optional<DataType> data_type_of(const DLTensor& tensor) {
  for (std::size_t index = 0; index < std::size(type_table); ++index) {
    if (has_type(tensor, static_cast<DataType>(index))) return static_cast<DataType>(index);
  }
  return std::nullopt;
}

inline std::string type_name(const DLTensor& tensor) {
  if (const std::optional<DataType> type = data_type_of(tensor)) return text(*type);
  return text("(code ", tensor.dtype.code, ", ", tensor.dtype.bits, " bits, ", tensor.dtype.lanes, " lanes)");
}

/// The host can read it.
inline bool is_on_host(const DLTensor& tensor) {
  const DLDeviceType type = tensor.device.device_type;
  return type == kDLCPU || type == kDLCUDAHost || type == kDLCUDAManaged;
}

/// The GPU numbered `device` can read it.
inline bool is_on_gpu(const DLTensor& tensor, int device) {
  const DLDeviceType type = tensor.device.device_type;
  return (type == kDLCUDA && tensor.device.device_id == device) || type == kDLCUDAHost || type == kDLCUDAManaged;
}

/// How `tensor` differs from `value`, whose strides are filled in; empty if it does not.
inline std::string mismatch(const DLTensor& tensor, const Value& value) {
  if (!has_type(tensor, value.type)) return text("has type ", type_name(tensor));
  if (tensor.ndim != value.rank()) return text("has rank ", tensor.ndim);
  if (tensor.ndim > 0 && tensor.shape == nullptr) return "has no shape";
  if (!std::equal(value.dims.begin(), value.dims.end(), tensor.shape)) {
    return text("has dims ", Dims(tensor.shape, tensor.shape + tensor.ndim));
  }
  // Before DLPack 1.2, null strides stood for row-major.
  const Dims strides =
      tensor.strides != nullptr ? Dims(tensor.strides, tensor.strides + tensor.ndim) : dense_strides(value.dims);
  return same_strides(value.dims, strides, value.strides) ? "" : text("has strides ", strides, ", not ", value.strides);
}

inline void* first_element(const DLTensor& tensor) {
  return tensor.data != nullptr ? static_cast<char*>(tensor.data) + tensor.byte_offset : nullptr;
}

}  // namespace weft::detail
