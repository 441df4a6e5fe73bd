#include "model.hpp"

#include <stdexcept>

namespace workloads {
namespace {

weft::DataType data_type_of(const std::string& name, DLDataType type) {
  if (type.code == kDLFloat && type.bits == 16) return weft::f16;
  if (type.code == kDLBfloat && type.bits == 16) return weft::bf16;
  if (type.code == kDLFloat && type.bits == 32) return weft::f32;
  if (type.code == kDLInt && type.bits == 32) return weft::i32;
  throw std::invalid_argument("tensor \"" + name + "\" must be f16, bf16, f32 or i32");
}

weft::Dims dims_of(const DLTensor& tensor) { return {tensor.shape, tensor.shape + tensor.ndim}; }
weft::Dims strides_of(const DLTensor& tensor) { return {tensor.strides, tensor.strides + tensor.ndim}; }

}  // namespace

Tensor Model::input(const std::string& name) {
  const auto& [given, is_constant] = argument(name);
  Tensor declared =
      tensor(name, dims_of(given), {.data_type = data_type_of(name, given.dtype), .stride = strides_of(given)});
  pack_.set(name, given);
  if (is_constant && is_in_wanted_part()) constants_.set(name, given);
  return declared;
}

Tensor Model::output(const Tensor& result) {
  const std::string name = "output." + std::to_string(outputs_++);
  if (is_in_wanted_part()) {
    const DLTensor& given = argument(name).tensor;
    result.set_output().set_name(name).set_stride(strides_of(given));
    pack_.set(name, given);
  }
  Tensor next = is_before_wanted_part() ? input(name) : result;
  ++parts_ended_;
  return next;
}

Tensor Model::cut(const Tensor& result) {
  Tensor next = result;
  if (is_before_wanted_part()) {
    next = tensor("cut." + std::to_string(parts_ended_), result.dims(),
                  {.data_type = result.data_type(), .stride = result.strides()});
    pack_.set(next, environment_.cut_buffers.at(parts_ended_));
  } else if (part_ == parts_ended_) {
    void* buffer = environment_.allocate(result.size_in_bytes());
    environment_.cut_buffers[parts_ended_] = buffer;
    pack_.set(result.set_output(), buffer);
  }
  ++parts_ended_;
  return next;
}

Tensor Model::write_cache(const Tensor& cache, const Tensor& values, const Tensor& position) {
  return is_in_wanted_part() ? cache_write(cache, values, position) : cache;
}

const Argument& Model::argument(const std::string& name) const {
  if (!has_input(name)) throw std::invalid_argument("the workload needs a tensor \"" + name + '"');
  return environment_.arguments.at(name);
}

}  // namespace workloads
