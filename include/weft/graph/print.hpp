#pragma once

#include <string>
#include <vector>

#include "weft/ir/ir.hpp"
#include "weft/ir/shape.hpp"

namespace weft::detail {

/// A line for each, as in "range  batch 1..64".
inline std::string describe(const std::vector<Range>& ranges) {
  std::string out;
  for (const Range& range : ranges) out += text_line("range  ", range.name, ' ', range.min, "..", range.max);
  return out;
}

/// As in "x f16[8,64,7,7] channels_last". The default layout and alignment go unsaid.
inline std::string describe(const Value& value) {
  std::string out = text(value.name, ' ', type_and_dims(value));
  if (!value.labels.empty() && !value.strides.empty()) {  // dense at the largest sizes, they may leave gaps at others
    out += text(" strides=", value.strides);
  } else if (!is_dense(value, row_major)) {
    out += is_dense(value, channels_last) ? " channels_last" : text(" strides=", strides_of(value));
  }
  if (value.alignment != default_alignment) out += text(" alignment=", value.alignment);
  return out;
}

/// As in "conv1::Y f16[8,32,7,7] = conv_fprop(x, w) padding=[1,1] ...".
inline std::string describe(const Ir& ir, const Node& node) {
  std::vector<std::string> results;
  std::vector<std::string> operands;
  for_each_present(node.outputs, [&](ValueId id) { results.push_back(text(ir[id].name, ' ', type_and_dims(ir[id]))); });
  for (const ValueId id : node.inputs) operands.push_back(id == none ? "-" : ir[id].name);
  return text(joined(results, ", "), " = ", node.op.name(), '(', joined(operands, ", "), ')', node.op.attributes());
}

/// A line for each input, node and output.
inline std::string to_string(const Ir& ir) {
  std::string out;
  for (const Value& value : ir.values) {
    if (value.is_input()) out += text_line("input  ", describe(value));
  }
  for (const Node& node : ir.nodes) out += text_line("       ", describe(ir, node));
  std::vector<ValueId> storage;  // by value, so that a long chain of updates is walked once
  for (const Value& value : ir.values) {
    storage.push_back(value.overwrites != none ? storage[value.overwrites] : static_cast<ValueId>(storage.size()));
    if (value.overwrites != none) {
      out += text_line("update ", value.name, " in ", ir[storage.back()].name);
    } else if (value.is_output) {
      out += text_line("output ", describe(value));
    }
  }
  return out;
}

}  // namespace weft::detail
