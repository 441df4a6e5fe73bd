// Custom ops whose functions are Python's.
#pragma once

#include <vector>

#include "arguments.hpp"

namespace weft::python {

/// The step of `Graph.custom`, whose count of results is known only at run time.
std::vector<Tensor> add_custom(Graph& graph, Arguments& arguments, SourceLocation where);

}  // namespace weft::python
