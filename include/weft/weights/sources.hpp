// The ways in which a caller gives a tensor to a `Weights`, checked.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/convert.hpp"
#include "weft/pack/dlpack.hpp"
#include "weft/pack/variant_pack.hpp"
#include "weft/weights/safetensors.hpp"
#include "weft/weights/store.hpp"

namespace weft::detail {

/// In row-major order.
inline Value weight_value(const std::string& name, DataType type, Dims dims) {
  if (name.empty()) fail(ErrorCode::invalid_argument, "a weight needs a name");
  if (rank(dims) > max_rank) reject_weight(name, "it has rank ", rank(dims), ", and the limit is ", max_rank);
  if (!within_limits(dims)) reject_weight(name, "its dims ", dims, " are negative or too large");
  Dims strides = dense_strides(dims);
  return {.name = name, .type = type, .dims = std::move(dims), .strides = std::move(strides)};
}

inline WeightSource source_of(const std::string& name, const DLTensor& tensor) {
  const std::optional<DataType> type = data_type_of(tensor);
  if (!type) reject_weight(name, "its DLPack tensor has the unknown type ", type_name(tensor));
  if (tensor.ndim < 0 || tensor.ndim > max_rank) reject_weight(name, "its DLPack tensor has rank ", tensor.ndim);
  if (tensor.ndim > 0 && tensor.shape == nullptr) reject_weight(name, "its DLPack tensor has no shape");
  if (!is_on_host(tensor) && tensor.device.device_type != kDLCUDA) {
    reject_weight(name, "its DLPack tensor is neither on the host nor on a CUDA GPU");
  }
  Value value = weight_value(name, *type, Dims(tensor.shape, tensor.shape + tensor.ndim));
  for (int axis = 0; tensor.strides != nullptr && axis < value.rank(); ++axis) {
    if (value.dims[axis] <= 1) continue;
    value.strides[axis] = tensor.strides[axis];
    if (tensor.strides[axis] < 0 || tensor.strides[axis] > max_elements / value.dims[axis]) {
      reject_weight(name, "its DLPack tensor has the stride ", tensor.strides[axis]);
    }
  }
  return {std::move(value), first_element(tensor)};
}

/// A pointer is to a tensor like `model`, and a DLPack tensor must have its type and dims.
inline WeightSource source_like(const Value& model, const VariantPack::Data& data) {
  if (!DataAccess::dlpack(data)) return {model, DataAccess::pointer(data)};
  WeightSource source = source_of(model.name, *DataAccess::dlpack(data));
  if (source.value.type == model.type && source.value.dims == model.dims) return source;
  reject_weight(model.name, "it is ", type_and_dims(model), ", but its DLPack tensor is ", type_and_dims(source.value));
}

/// If a name or a type is refused, nothing has been added.
inline void load_checkpoint(WeightStore& store, const Safetensors& checkpoint, const LoadOptions& options) {
  if (options.data_type && !is_wide_float(*options.data_type)) {
    fail(ErrorCode::invalid_argument, "floats can be loaded as f16, bf16, f32 or f64, not as ", *options.data_type);
  }
  std::vector<std::pair<Value, const StoredTensor*>> wanted;
  Names names;
  for (const StoredTensor& tensor : checkpoint.tensors()) {
    const std::string name = options.rename ? options.rename(tensor.name) : tensor.name;
    if (name.empty()) continue;
    if (!tensor.data_type) {
      fail(ErrorCode::unsupported, tensor.file, ": tensor \"", tensor.name, "\": graphs have no type ", tensor.dtype);
    }
    const auto lock = store.lock();
    if (store.find(name) != nullptr) reject_weight(name, "it is set already");
    if (!names.insert(name).second) reject_weight(name, "two tensors are renamed to it");
    const DataType type = *tensor.data_type;
    wanted.emplace_back(weight_value(name, is_wide_float(type) ? options.data_type.value_or(type) : type, tensor.dims),
                        &tensor);
  }
  std::vector<std::byte> converted;
  for (const auto& [value, tensor] : wanted) {
    interruption_point();
    const void* data = tensor->bytes.data();
    if (value.type != *tensor->data_type) {
      converted.resize(span_bytes(value));
      convert_elements(*tensor->data_type, data, value.type, converted.data(), value.elements());
      data = converted.data();
    }
    const auto lock = store.lock();
    store.add({value, data}, nullptr);
  }
}

}  // namespace weft::detail
