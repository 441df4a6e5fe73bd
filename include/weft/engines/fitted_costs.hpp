// Written by tools/fit_costs.py from tools/kernel_times.csv, which is of an H100. Do not edit.
#pragma once

#include "weft/engines/cost_model.hpp"

namespace weft::detail {

inline constexpr KernelCosts fitted_costs[] = {
    {"cublaslt precompiled convolution", 2.71, 1.00, 0.13, 0.03},
    {"cublaslt precompiled matmul", 3.22, 1.14, 0.05, 0.03},
    {"cudnn compiled attention", 5.42, 2.38, 0.33, 0.14},
    {"cudnn compiled convolution", 4.18, 1.30, 0.25, 0.32},
    {"cudnn precompiled convolution", 5.42, 1.09, 0.23, 0.03},
    {"cudnn precompiled convolution gradient", 19.03, 3.00, 0.57, 0.03},
    {"generated columns reduction", 1.61, 0.84, 0.16, 0.88},
    {"generated depthwise convolution", 7.34, 1.14, 0.22, 0.93},
    {"generated elementwise pointwise", 0.96, 0.62, 0.10, 0.44},
    {"generated flash attention", 3.67, 0.96, 0.04, 2.78},
    {"generated im2col convolution", 0.52, 0.59, 0.32, 0.94},
    {"generated patches convolution", 1.92, 1.00, 0.21, 0.67},
    {"generated pool reduction", 1.09, 0.59, 0.16, 0.78},
    {"generated rows reduction", 1.30, 0.57, 0.06, 0.87},
    {"generated split convolution", 5.19, 2.28, 0.22, 1.09},
    {"generated split convolution gradient", 1.24, 3.00, 0.36, 0.20},
    {"generated tensor convolution", 0.92, 1.00, 0.16, 0.86},
    {"generated tensor matmul", 2.38, 1.14, 0.08, 1.95},
};

}  // namespace weft::detail
