// What a plan was made from, and for.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "weft/ir/state.hpp"

namespace weft::detail {

/// What built kernels depend on, by name: the GPU's model, and the version of each library.
using Platform = std::map<std::string, std::string>;

/// As in "cuDNN: 9.14.0 here, 9.19.0 in the saved plan".
inline std::vector<std::string> differences_between(const Platform& here, const Platform& saved) {
  std::vector<std::string> found;
  for (const auto& [name, present] : here) {
    const auto other = saved.find(name);
    const std::string wanted = other != saved.end() ? other->second : "none";
    if (present != wanted) found.push_back(text(name, ": ", present, " here, ", wanted, " in the saved plan"));
  }
  return found;
}

struct Origin {
  std::shared_ptr<const GraphState> graph;
  std::vector<std::string> constants;  ///< The names of the inputs that were given at compile time.
  Platform platform;
  bool is_deterministic = false;
};

}  // namespace weft::detail
