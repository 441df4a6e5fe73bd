// The definitions of what runtime/weights.hpp declares.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "weft/runtime/gpu_weights.hpp"
#include "weft/runtime/weights.hpp"
#include "weft/weights/sources.hpp"

namespace weft {
namespace detail {

inline WeightSource named_source(const std::string& name, const VariantPack::Data& tensor) {
  if (!DataAccess::dlpack(tensor)) reject_weight(name, "a pointer needs a type and dims");
  return source_of(name, *DataAccess::dlpack(tensor));
}

inline WeightSource input_source(const Tensor& input, const VariantPack::Data& data) {
  const Value model{.name = input.name(), .type = input.data_type(), .dims = input.dims(), .strides = input.strides()};
  return source_like(model, data);
}

inline void borrow_weight(WeightStore& store, const WeightSource& source, int device) {
  if (source.data != nullptr && !is_on_device(source.data, device))
    reject_weight(source.value.name, "it is not in the memory of GPU ", device, ", so it cannot be borrowed");
  const auto lock = store.lock();
  store.borrow(source);
}

}  // namespace detail

WEFT_ENTRY Weights::Weights(const WeightsOptions& options)
    : store_(std::make_shared<detail::WeightStore>(
          std::make_shared<detail::GpuWeightDevice>(options.allocator, options.cache), options.frozen)),
      device_(detail::current_device()) {}

WEFT_ENTRY void Weights::set(const std::string& name, DataType type, const Dims& dims, const void* data,
                             cudaStream_t stream) {
  const auto lock = store_->lock();
  store_->add({detail::weight_value(name, type, dims), data}, stream);
}

WEFT_ENTRY void Weights::set(const std::string& name, const VariantPack::Data& tensor, cudaStream_t stream) {
  const auto lock = store_->lock();
  store_->add(detail::named_source(name, tensor), stream);
}

WEFT_ENTRY void Weights::set(const Tensor& input, const VariantPack::Data& data, cudaStream_t stream) {
  const auto lock = store_->lock();
  store_->add(detail::input_source(input, data), stream);
}

WEFT_ENTRY void Weights::borrow(const std::string& name, const VariantPack::Data& tensor) {
  detail::borrow_weight(*store_, detail::named_source(name, tensor), device_);
}

WEFT_ENTRY void Weights::borrow(const Tensor& input, const VariantPack::Data& data) {
  detail::borrow_weight(*store_, detail::input_source(input, data), device_);
}

WEFT_ENTRY void Weights::load(const Safetensors& checkpoint, const LoadOptions& options) {
  detail::within_memory([&] { detail::load_checkpoint(*store_, checkpoint, options); }, "converting a stored tensor");
}

WEFT_ENTRY void Weights::update(const std::string& name, const VariantPack::Data& data, cudaStream_t stream) {
  const auto lock = store_->lock();
  const detail::WeightStore::Weight& weight = store_->updatable(name);
  detail::Value model = weight.value;
  model.strides = weight.given_strides;
  store_->update(detail::source_like(model, data), stream);
}

WEFT_ENTRY bool Weights::contains(const std::string& name) const {
  const auto lock = store_->lock();
  return store_->find(name) != nullptr;
}

WEFT_ENTRY std::vector<std::string> Weights::names() const {
  const auto lock = store_->lock();
  std::vector<std::string> found;
  for (const auto& [name, weight] : store_->weights()) found.push_back(name);
  return found;
}

WEFT_ENTRY std::size_t Weights::size_in_bytes() const { return store_->bytes(); }

}  // namespace weft
