// A step is one call that describes a graph: an input, a range, an op or a setter. Python keeps a graph's steps, and
// takes them again for inputs of other sizes.
#pragma once

#include <string>
#include <vector>

#include "module.hpp"
#include "weft/graph.hpp"

namespace weft::python {

/// Makes the call that is named `step`, and returns its results. One that is left out is empty.
std::vector<Tensor> take_step(Graph& graph, const std::string& step, const nb::dict& arguments, SourceLocation where);

}  // namespace weft::python
