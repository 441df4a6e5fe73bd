// A compiled program, and the recipe that saved plans hold it as.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "weft/core/archive.hpp"
#include "weft/engines/jit/codegen/launch.hpp"

namespace weft::detail::jit {

struct Binary {
  std::string code;  ///< A CUBIN, or PTX.
  std::vector<Stage> stages;
  SymInt workspace_bytes = 0;
  int shared_bytes = 0;
  Parameters parameters = {};

  static void fields(auto& self, auto&& each) {
    auto& [code, stages, workspace_bytes, shared_bytes, parameters] = self;
    each("code", code);
    each("stages", stages);
    each("workspace_bytes", workspace_bytes);
    each("shared_bytes", shared_bytes);
    each("parameters", parameters);
  }
};

inline Binary binary_of(std::string_view recipe, std::size_t operand_count) {
  auto binary = unarchived<Binary>(recipe);
  require_intact(binary.parameters.fit_beside(operand_count));
  for (const TensorMap& map : binary.parameters.tensor_maps) {
    require_intact(static_cast<std::size_t>(map.operand) < operand_count && map.axes.size() <= TensorMap::max_rank);
  }
  return binary;
}

}  // namespace weft::detail::jit
