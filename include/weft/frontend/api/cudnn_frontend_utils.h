// The enums, the errors and the version, without the graph.
#pragma once

// Programs count on the frontend to include these.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <cudnn.h>

#include <algorithm>
#include <cassert>
#include <climits>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <iterator>
#include <limits>
#include <mutex>
#include <numeric>
#include <set>
#include <sstream>
#include <string>
#include <tuple>
#include <unordered_set>

#include "cudnn_frontend/enums.h"
#include "cudnn_frontend/error.h"
#include "cudnn_frontend_version.h"

#define CUDNN_FRONTEND_UNUSED(name) static_cast<void>(name)

namespace cudnn_frontend::detail {

inline std::size_t get_backend_version() { return cudnnGetVersion(); }
constexpr std::size_t get_compiled_version() { return CUDNN_VERSION; }

/// Before cuDNN 9, the major version counted 1000.
inline std::string convert_version_to_str(std::size_t version) {
  const std::size_t major = version < 10000 ? 1000 : 10000;
  return std::to_string(version / major) + '.' + std::to_string(version % major / 100) + '.' +
         std::to_string(version % 100);
}

inline std::string get_backend_version_string() { return convert_version_to_str(get_backend_version()); }

constexpr std::size_t get_element_size_in_bits(DataType_t type) {
  switch (type) {
    case DataType_t::NOT_SET:
      return 0;
    case DataType_t::BOOLEAN:
      return 1;
    case DataType_t::INT4:
    case DataType_t::FP4_E2M1:
      return 4;
    case DataType_t::HALF:
    case DataType_t::BFLOAT16:
      return 16;
    case DataType_t::FLOAT:
    case DataType_t::FAST_FLOAT_FOR_FP8:
    case DataType_t::INT32:
    case DataType_t::INT8x4:
    case DataType_t::UINT8x4:
      return 32;
    case DataType_t::DOUBLE:
    case DataType_t::INT64:
    case DataType_t::COMPLEX_FP32:
      return 64;
    case DataType_t::COMPLEX_FP64:
      return 128;
    case DataType_t::INT8x32:
      return 256;
    default:
      return 8;
  }
}

/// 0 for a type of under a byte.
constexpr std::size_t get_data_type_size(DataType_t type) { return get_element_size_in_bits(type) / 8; }

}  // namespace cudnn_frontend::detail
