#pragma once

#include <utility>
#include <vector>

#include "../view.hpp"
#include "weft/plan.hpp"

namespace weft::python {

/// Inputs by their ids, with their values.
using ConstantViews = std::vector<std::pair<int, const View*>>;

/// `values` is what python/weft/_options.py makes. The result points into the views.
CompileOptions read_compile_options(Graph& graph, const nb::dict& values, const ConstantViews& constants);

}  // namespace weft::python
