// An elementwise kernel is made of sections. Each has its own blocks, and makes the outputs of one shape and layout.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/engines/jit/codegen/body.hpp"

namespace weft::detail::jit {

struct Section {
  Values outputs;  ///< The first one decides the order of the walk.
  Dims dims;       ///< For a cache write, those of its values.
  Axes order;      ///< As `memory_order` gives it.
  const CacheWrite* write = nullptr;

  int innermost() const { return order.empty() ? none : order.back(); }
};

/// The blocks of a section, and the statements that each runs with its own number as `tile`.
struct SectionCode {
  std::int64_t blocks;
  std::string statements;
};

inline Section section_for(const Dataflow& flow, ValueId output) {
  const Node& node = flow.producer(output);
  const auto* write = node.op.as<CacheWrite>();
  const Dims& dims = flow[write != nullptr ? node.inputs[CacheWrite::values] : output].dims;
  return {{output}, dims, memory_order(flow[output], dims), write};
}

inline std::vector<Section> sections_of(const Dataflow& flow) {
  std::vector<Section> sections;
  for (const ValueId output : flow.outputs()) {
    const Section own = section_for(flow, output);
    if (element_count(own.dims) == 0) continue;
    const auto shared = std::find_if(sections.begin(), sections.end(), [&](const Section& other) {
      return own.write == nullptr && other.write == nullptr && own.dims == other.dims &&
             own.innermost() == other.innermost();
    });
    if (shared == sections.end()) {
      sections.push_back(own);
    } else {
      shared->outputs.push_back(output);
    }
  }
  return sections;
}

}  // namespace weft::detail::jit
