// A compiled program, and the recipe that caches and saved plans hold it as.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/core/archive.hpp"
#include "weft/engines/jit/codegen/launch.hpp"

namespace weft::detail::jit {

struct Binary {
  std::string cubin;
  std::vector<Stage> stages;
  std::size_t workspace_bytes = 0;
  int shared_bytes = 0;
  Parameters parameters = {};

  static void fields(auto& self, auto&& each) {
    auto& [cubin, stages, workspace_bytes, shared_bytes, parameters] = self;
    each("cubin", cubin);
    each("stages", stages);
    each("workspace_bytes", workspace_bytes);
    each("shared_bytes", shared_bytes);
    each("parameters", parameters);
  }
};

/// A recipe of 0.1.0 has no tag. It starts with the length of its CUBIN, which these bytes are far too large to be.
inline constexpr std::string_view recipe_tag = "weftjit2";

inline std::string recipe_of(const Binary& binary) { return text(recipe_tag, archived(binary)); }

/// Those of 0.1.0 have no clusters and no parameters.
inline Binary binary_of_untagged(std::string_view recipe) {
  Binary binary;
  const auto read = [&](auto&... fields) { (read_from(recipe, fields), ...); };
  std::uint64_t stages = 0;
  for (read(binary.cubin, stages); stages > 0; --stages) {
    Stage& stage = binary.stages.emplace_back();
    read(stage.name, stage.blocks, stage.threads, stage.resident_threads, stage.is_cooperative);
  }
  read(binary.workspace_bytes, binary.shared_bytes);
  require_intact(recipe.empty());
  return binary;
}

inline Binary binary_of(std::string_view recipe, std::size_t operand_count) {
  Binary binary = recipe.starts_with(recipe_tag) ? unarchived<Binary>(recipe.substr(recipe_tag.size()))
                                                 : binary_of_untagged(recipe);
  require_intact(binary.parameters.fit_beside(operand_count));
  for (const TensorMap& map : binary.parameters.tensor_maps) {
    require_intact(static_cast<std::size_t>(map.operand) < operand_count && map.axes.size() <= TensorMap::max_rank);
  }
  return binary;
}

}  // namespace weft::detail::jit
