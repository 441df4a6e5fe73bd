// Runs any `Ir` on host memory: a caller's graph, a canonical one, or a step.
#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/ir/ir.hpp"
#include "weft/reference/dispatch.hpp"

namespace weft::detail::cpu {

/// What the readers of `value` see of a result that was computed in `compute`.
inline Array settled(Array array, const Value& value, DataType compute) {
  if (!array.untouched.empty()) return array;  // it has the type of its memory already
  if (compute == i32 && !array.integers.empty()) array = converted(array, i32);
  if (must_round(value) || !is_float(value.type)) return converted(array, value.type);
  if (!array.integers.empty()) return converted(array, f64);
  return array;
}

class Interpreter {
 public:
  Interpreter(const Ir& ir, const std::function<void*(ValueId)>& address)
      : ir_(ir),
        address_(address),
        arrays_(ir.values.size()),
        memory_(ir.values.size()),
        reads_left_(ir.values.size()) {}

  void run() {
    const std::vector<bool> live = live_nodes(ir_);
    for (NodeId index = 0; index < ir_.node_count(); ++index) {
      if (live[index]) for_each_present(ir_.nodes[index].inputs, [this](ValueId id) { ++reads_left_[id]; });
    }
    for (NodeId index = 0; index < ir_.node_count(); ++index) {
      if (live[index]) run(ir_.nodes[index]);
    }
    // Memory changes only after the last read of it, and a chain of updates lands in its order.
    std::vector<ValueId> storage(ir_.values.size());
    std::iota(storage.begin(), storage.end(), 0);
    for (const Node& node : ir_.nodes) {
      for_each_present(node.outputs, [&](ValueId id) {
        if (ir_[id].overwrites != none) storage[id] = storage[ir_[id].overwrites];
        write_if_observed(id, storage[id]);
      });
    }
  }

 private:
  /// A node with the sizes of its tensors, for a message.
  struct Sized {
    const Ir& ir;
    const Node& node;

    friend std::string to_string(const Sized& sized) {
      std::string out = text(sized.node.op.name(), " \"", sized.node.name, '"');
      for (const std::vector<ValueId>* ids : {&sized.node.outputs, &sized.node.inputs}) {
        for_each_present(*ids, [&](ValueId id) {
          if (!sized.ir[id].literal) out += text(", ", sized.ir[id].name, " is ", type_and_dims(sized.ir[id]));
        });
      }
      return out;
    }
  };

  void run(const Node& node) {
    interruption_point();
    bool has_elements = false;
    for_each_present(node.outputs, [&](ValueId id) { has_elements = has_elements || ir_[id].elements() > 0; });
    if (has_elements || is_custom(node)) within_memory([&] { compute(node); }, "the reference's ", Sized{ir_, node});
    for_each_present(node.inputs, [this](ValueId id) { --reads_left_[id]; });
    for_each_present(node.inputs, [this](ValueId id) { free_if_done(id); });
    for_each_present(node.outputs, [this](ValueId id) { free_if_done(id); });
  }

  void compute(const Node& node) {
    for_each_present(node.inputs, [this](ValueId id) { locate(id); });
    if (transpose_in_memory(node)) return;
    for (int port = 0; port < std::ssize(node.inputs); ++port) {
      const ValueId id = node.inputs[port];
      if (id != none && !(is_float(ir_[id].type) && memory_[id] && reads_stored(node.op, port))) fetch(id);
    }
    Arrays computed = dispatch(node.op, Call(ir_, node, arrays_, memory_));
    for (std::size_t port = 0; port < node.outputs.size(); ++port) {
      const ValueId id = node.outputs[port];
      if (id != none) arrays_[id] = settled(std::move(computed[port]), ir_[id], node.compute);
    }
  }

  void locate(ValueId id) {
    const Value& value = ir_[id];
    if (value.is_input() && value.elements() > 0) memory_[id] = Stored{value.type, address_(id), strides_of(value)};
  }

  /// Leaves a transposed input where it is, since it is often a weight. Returns whether the node was one.
  bool transpose_in_memory(const Node& node) {
    const auto* transpose = node.op.as<Transpose>();
    if (transpose == nullptr) return false;
    const std::optional<Stored>& source = memory_[node.inputs[0]];
    const ValueId result = node.outputs[0];
    if (!source || is_observed(ir_[result]) || ir_[result].type != source->type) return false;
    memory_[result] = Stored{source->type, source->data, select(source->strides, transpose->permutation)};
    return true;
  }

  /// Brings in a literal, or a tensor from memory, on its first use.
  void fetch(ValueId id) {
    const Value& value = ir_[id];
    const std::optional<Stored>& stored = memory_[id];
    Array& array = arrays_[id];
    if (!array.reals.empty() || !array.integers.empty()) return;
    if (value.literal) {
      array = is_float(value.type) ? Array(Reals{value.literal->real}) : Array(Integers{value.literal->integer});
    } else if (stored) {
      array = stored->array(value.dims);
    }
  }

  void free_if_done(ValueId id) {
    if (reads_left_[id] == 0 && !is_observed(ir_[id])) arrays_[id] = {};
  }

  void write_if_observed(ValueId id, ValueId storage) const {
    if (!is_observed(ir_[id]) || ir_[id].elements() == 0) return;
    const Value& memory = ir_[storage];
    write_elements(memory.type, address_(storage), memory.dims, strides_of(memory), arrays_[id]);
  }

  const Ir& ir_;
  const std::function<void*(ValueId)>& address_;
  Arrays arrays_;                              // by value
  std::vector<std::optional<Stored>> memory_;  // by value: for inputs and their transposes
  std::vector<int> reads_left_;                // by value
};

/// `address` is asked only about values with elements: the inputs that live nodes read, the outputs, and the input
/// that each in-place update starts from.
inline void run(const Ir& ir, const std::function<void*(ValueId)>& address) { Interpreter(ir, address).run(); }

}  // namespace weft::detail::cpu
