// A custom op, through its host function. That sees each tensor in its own type, as a kernel would.
#pragma once

#include <cstddef>
#include <cstring>
#include <deque>
#include <memory>
#include <vector>

#include "weft/graph/custom.hpp"
#include "weft/reference/call.hpp"

namespace weft::detail::cpu {

/// Memory whose contents read as NaN until they are written.
class CustomMemory {
 public:
  void* allocate(std::size_t bytes) {
    if (bytes == 0) return nullptr;
    std::size_t room = bytes + alignment;
    void* start = blocks_.emplace_back(room, std::byte{0xff}).data();
    return std::align(alignment, bytes, start, room);
  }

  CustomTensor tensor(const TensorType& type) {
    return {type, dense_strides(type.dims), allocate(element_count(type.dims) * element_bytes(type.data_type))};
  }

 private:
  static constexpr std::size_t alignment = 256;

  std::deque<std::vector<std::byte>> blocks_;
};

inline void store_all(const CustomTensor& tensor, const Array& array) {
  for (Index index = 0, count = tensor.elements(); index < count; ++index) {
    if (is_float(tensor.data_type)) {
      store(tensor.data_type, tensor.data, index, array.reals[index]);
    } else {
      store(tensor.data_type, tensor.data, index, array.integers[index]);
    }
  }
}

inline Array load_all(const CustomTensor& tensor) {
  const Stored stored{tensor.data_type, tensor.data, tensor.strides};
  return is_float(tensor.data_type) ? Array(stored.elements<double>(tensor.dims))
                                    : Array(stored.elements<std::int64_t>(tensor.dims));
}

inline Arrays evaluate(const Custom& custom, const Call& call) {
  if (!custom.definition().host) {
    fail(ErrorCode::unsupported, "custom \"", call.node().name, "\": ", custom.name,
         " has no host function, which the reference needs");
  }
  CustomMemory memory;
  CustomCall given{.inputs = {}, .results = {}, .workspace = memory.allocate(custom.declared.workspace_size)};
  for (int port = 0; port < call.operand_count(); ++port) {
    given.inputs.push_back(memory.tensor({call.operand(port).type, call.dims(port)}));
    store_all(given.inputs.back(), call.unconverted(port));
  }
  for (const TensorType& type : custom.declared.results) given.results.push_back(memory.tensor(type));
  call_custom(*custom.op, custom.definition().host, given);

  Arrays arrays;
  for (const int port : custom.definition().updates) arrays.push_back(load_all(given.inputs[port]));
  for (const CustomTensor& result : given.results) arrays.push_back(load_all(result));
  return arrays;
}

}  // namespace weft::detail::cpu
