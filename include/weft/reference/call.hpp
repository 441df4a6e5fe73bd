// What the reference of an op sees.
#pragma once

#include <cstdint>
#include <forward_list>
#include <functional>
#include <optional>
#include <vector>

#include "weft/core/parallel.hpp"
#include "weft/ir/ir.hpp"
#include "weft/reference/stored.hpp"

namespace weft::detail::cpu {

/// An op's results, by port.
using Arrays = std::vector<Array>;

template <class... Parts>
Arrays results(Parts... parts) {
  Arrays arrays;
  (arrays.emplace_back(std::move(parts)), ...);
  return arrays;
}

/// One node with its operands. At least one of its results has elements.
class Call {
 public:
  /// Both lists are indexed by value. An operand that the op `reads_stored` may be in `memory` alone.
  Call(const Ir& ir, const Node& node, const Arrays& arrays, const std::vector<std::optional<Stored>>& memory)
      : ir_(ir), node_(node), arrays_(arrays), memory_(memory) {}

  const Ir& ir() const { return ir_; }
  const Node& node() const { return node_; }
  DataType compute() const { return node_.compute; }
  int operand_count() const { return static_cast<int>(node_.inputs.size()); }
  bool has(int port) const { return node_.inputs[port] != none; }
  const Value& operand(int port) const { return ir_[node_.inputs[port]]; }
  const Dims& dims(int port) const { return operand(port).dims; }
  const Value& result(int port = 0) const { return ir_[node_.outputs[port]]; }

  /// The operand in its own type.
  const Array& unconverted(int port) const { return arrays_[node_.inputs[port]]; }

  /// The operand in the compute type, except that a float tensor stays wide. `T` is double for a float compute type.
  template <class T = double>
  const std::vector<T>& elements(int port) const {
    const Value& value = operand(port);
    const bool fits = value.type == compute() || (is_float(value.type) && is_float(compute()) && !value.literal);
    if (fits) return unconverted(port).as<T>();
    return conversions_.emplace_front(converted(unconverted(port), compute())).template as<T>();
  }

  /// The operand as doubles, whatever the compute type.
  const Reals& reals(int port) const {
    return is_float(compute()) ? elements(port) : conversions_.emplace_front(converted(unconverted(port), f64)).reals;
  }

  /// The same elements as those of `elements`, but a float tensor may still be in the caller's memory.
  Stored stored(int port) const {
    const std::optional<Stored>& own = memory_[node_.inputs[port]];
    if (own && is_float(own->type)) return *own;
    if (is_float(compute())) return {f64, elements(port).data(), dense_strides(dims(port))};
    return {i64, elements<std::int64_t>(port).data(), dense_strides(dims(port))};
  }

  double scalar(int port) const { return elements(port).front(); }

 private:
  const Ir& ir_;
  const Node& node_;
  const Arrays& arrays_;
  const std::vector<std::optional<Stored>>& memory_;
  mutable std::forward_list<Array> conversions_;
};

/// Calls `use` on the elements of an operand in its own type, be they `Reals` or `Integers`.
template <class Use>
Arrays with_elements(const Call& call, int port, Use use) {
  const Array& array = call.unconverted(port);
  return is_float(call.operand(port).type) ? use(array.reals) : use(array.integers);
}

/// Runs `count` independent tasks, on all cores if they are worth the starting of threads.
inline void for_each_task(Index count, Index steps_each, const std::function<void(Index)>& task) {
  constexpr Index least_steps = Index{1} << 21;
  if (count > 1 && steps_each >= least_steps / count) return parallel_for(count, task);
  for (Index index = 0; index < count; ++index) {
    interruption_point();
    task(index);
  }
}

}  // namespace weft::detail::cpu
