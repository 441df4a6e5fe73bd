// A custom op, through its host function. That sees each tensor in its own type, as a kernel would.
#pragma once

#include <cstddef>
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

inline Arrays evaluate(const Custom& custom, const Call& call) {
  if (!custom.definition().host) {
    fail(ErrorCode::unsupported, "custom \"", call.node().name, "\": ", custom.name,
         " has no host function, which the reference needs");
  }
  CustomMemory memory;
  CustomCall given{.inputs = {}, .results = {}, .workspace = memory.allocate(custom.workspace_size)};
  for (int port = 0; port < call.operand_count(); ++port) {
    const CustomTensor& input = given.inputs.emplace_back(memory.tensor({call.operand(port).type, call.dims(port)}));
    if (input.data != nullptr)
      write_elements(input.data_type, input.data, input.dims, input.strides, call.unconverted(port));
  }
  for (std::size_t index = 0; index < custom.result_types.size(); ++index) {
    const int port = static_cast<int>(custom.update_count() + index);
    given.results.push_back(memory.tensor({custom.result_types[index], call.result(port).dims}));
  }
  call_custom(*custom.op, custom.definition().host, given);

  Arrays arrays;
  const auto read_back = [&](const CustomTensor& tensor) {
    arrays.push_back(Stored{tensor.data_type, tensor.data, tensor.strides}.array(tensor.dims));
  };
  for (const int port : custom.definition().updates) read_back(given.inputs[port]);
  for (const CustomTensor& result : given.results) read_back(result);
  return arrays;
}

}  // namespace weft::detail::cpu
