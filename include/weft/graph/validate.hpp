// The rules that only a finished graph can break. All others are checked as it is described.
#pragma once

#include "weft/core/error.hpp"
#include "weft/core/overlap.hpp"
#include "weft/ir/ir.hpp"

namespace weft::detail {

inline void validate(const Ir& ir) {
  const auto require = [](bool holds, const Value& value, std::string_view rule) {
    if (!holds) fail(ErrorCode::invalid_graph, "tensor \"", value.name, "\" ", type_and_dims(value), ": ", rule);
  };
  bool yields = false;
  for (ValueId id = 0; id < ir.value_count(); ++id) {
    const Value& value = ir[id];
    if (value.is_input() || value.is_output) {
      require(value.alignment >= element_bytes(value.type), value, "its alignment is less than one element");
    }
    const Value& memory = value.overwrites != none ? ir[value.overwrites] : value;
    if (is_observed(value) && memory.overwrites == none) {  // of a chain of updates, the first stands for all
      require(!overlaps_itself(memory.dims, strides_of(memory)), memory,
              "it is written, so its strides must give each element a place of its own");
      yields = true;
    }
  }
  if (!yields) fail(ErrorCode::invalid_graph, "the graph has no output: call set_output(true) on a result");
}

}  // namespace weft::detail
