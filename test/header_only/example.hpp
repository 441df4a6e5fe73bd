#pragma once

#include <array>

#include "weft/weft.hpp"

using Values = std::array<float, 4>;

/// y = relu(x x) on a 2 by 2 matrix.
weft::Graph describe();

Values run_on_host(const weft::Graph& graph, const Values& x);
