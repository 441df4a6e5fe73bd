// First guesses at the constants of the cost model.
#pragma once

#include "weft/engines/cost_model.hpp"

namespace weft::detail {

inline constexpr KernelCosts fitted_costs[] = {
    {"cublaslt precompiled convolution", 3, 1.2, 0.2, 0.05},
    {"cublaslt precompiled matmul", 3, 1.05, 0.08, 0.05},
    {"cudnn compiled attention", 5, 1.3, 0.1, 1.5},
    {"cudnn compiled convolution", 4, 1.15, 0.2, 1.1},
    {"cudnn compiled matmul", 4, 1.05, 0.12, 1.1},
    {"cudnn precompiled convolution", 4, 1.3, 0.2, 0.12},
    {"cudnn precompiled convolution gradient", 5, 1.5, 0.5, 0.12},
    {"cudnn precompiled planar or wide convolution", 5, 1.5, 0.4, 0.12},
    {"generated compiled attention", 4, 1.3, 0.1, 2},
    {"generated compiled convolution", 3, 1.1, 0.2, 0.8},
    {"generated compiled matmul", 2.5, 1.05, 0.08, 0.8},
    {"generated compiled pointwise", 1.3, 1, 0.02, 0.2},
    {"generated compiled reduction", 2, 1, 0.08, 0.3},
};

}  // namespace weft::detail
