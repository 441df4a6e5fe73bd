// Written by tools/fit_costs.py from tools/kernel_times.csv, which is of an H100 and an H200. Do not edit.
#pragma once

#include "weft/engines/cost_model.hpp"

namespace weft::detail {

inline constexpr KernelCosts fitted_costs[] = {
    {"cublaslt precompiled convolution", 3.83, 0.94, 0.19, 0.03},
    {"cublaslt precompiled matmul", 3.08, 1.00, 0.14, 0.03},
    {"cublaslt precompiled planar or wide convolution", 4.00, 1.14, 0.36, 0.03},
    {"cudnn compiled matmul", 2.95, 0.94, 0.23, 0.89},
    {"cudnn precompiled convolution", 11.31, 0.90, 1.03, 0.03},
    {"cudnn precompiled convolution gradient", 7.34, 3.00, 0.46, 0.03},
    {"cudnn precompiled planar or wide convolution", 9.51, 2.87, 0.87, 0.03},
    {"generated chain fused layers", 2.09, 1.19, 0.08, 1.85},
    {"generated depthwise planar or wide convolution", 1.35, 0.90, 0.11, 0.40},
    {"generated direct convolution gradient", 0.13, 1.68, 0.80, 0.40},
    {"generated direct planar or wide convolution", 1.14, 3.00, 0.92, 0.18},
    {"generated elementwise pointwise", 0.96, 0.90, 0.13, 0.40},
    {"generated gathered convolution gradient", 1.61, 1.30, 0.83, 0.97},
    {"generated im2col convolution", 1.83, 1.09, 0.24, 0.49},
    {"generated im2col convolution gradient", 1.68, 1.35, 0.08, 1.11},
    {"generated matvec matmul", 2.38, 0.90, 0.14, 0.86},
    {"generated patches convolution", 2.71, 0.90, 0.08, 1.24},
    {"generated planes convolution", 5.42, 1.54, 0.28, 1.64},
    {"generated rows reduction", 1.30, 0.90, 0.08, 0.67},
    {"generated split convolution", 1.14, 2.18, 0.45, 0.32},
    {"generated split convolution gradient", 1.19, 2.63, 0.26, 1.01},
    {"generated split planar or wide convolution", 1.04, 1.92, 0.53, 0.91},
    {"generated tensor convolution", 1.83, 0.96, 0.08, 1.01},
    {"generated tensor convolution gradient", 1.41, 2.63, 0.08, 1.90},
    {"generated tensor matmul", 2.28, 0.90, 0.10, 0.57},
    {"generated tiled convolution gradient", 0.17, 0.96, 0.16, 0.81},
    {"generated tiled planar or wide convolution", 1.24, 1.00, 0.47, 1.04},
};

}  // namespace weft::detail
