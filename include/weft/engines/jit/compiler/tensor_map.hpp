// Encoding tensor maps. The driver does it, and is reached through the runtime so that no program has to link it.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstddef>

#include "weft/engines/cuda.hpp"
#include "weft/engines/jit/codegen/launch.hpp"

namespace weft::detail::jit {

class TensorMapEncoder {
 public:
  static const TensorMapEncoder& get() {
    static const TensorMapEncoder loaded;
    return loaded;
  }

  /// Elements move as bits, and those outside the tensor are read as zeros.
  void operator()(const TensorMap& map, SymbolValues symbols, void* address, void* target) const {
    cuuint64_t sizes[TensorMap::max_rank];
    cuuint64_t strides[TensorMap::max_rank];
    cuuint32_t box[TensorMap::max_rank];
    cuuint32_t steps[TensorMap::max_rank];
    int lower[TensorMap::max_rank];
    int upper[TensorMap::max_rank];
    for (std::size_t axis = 0; axis < map.axes.size(); ++axis) {
      sizes[axis] = map.axes[axis].size(symbols);
      strides[axis] = map.axes[axis].stride(symbols);
      box[axis] = map.axes[axis].box;
      steps[axis] = map.axes[axis].step;
      lower[axis] = map.axes[axis].lower;
      upper[axis] = map.axes[axis].upper;
    }
    const auto encode = [&] {
      auto* encoded = static_cast<CUtensorMap*>(target);
      if (map.im2col_pixels > 0) {
        return im2col_(encoded, type_of(map), map.axes.size(), address, sizes, strides + 1, lower + 1, upper + 1,
                       box[0], map.im2col_pixels, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(map),
                       CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
      }
      return tiled_(encoded, type_of(map), map.axes.size(), address, sizes, strides + 1, box, steps,
                    CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(map), CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                    CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    };
    CUresult status = encode();
    if (status == CUDA_ERROR_INVALID_CONTEXT) {  // the runtime has not yet bound one to this thread
      int device = 0;
      check(cudaGetDevice(&device), "tell the current GPU");
      check(cudaSetDevice(device), "select a GPU");
      status = encode();
    }
    if (status != CUDA_SUCCESS) fail(ErrorCode::backend, "CUDA failed to encode a tensor map: error ", int{status});
  }

 private:
  TensorMapEncoder() = default;

  template <class Function>
  static Function* find(const char* name) {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr),
          "find the encoder of tensor maps");
    if (function == nullptr) fail(ErrorCode::unsupported, "the driver has no tensor maps");
    return reinterpret_cast<Function*>(function);
  }

  static CUtensorMapDataType type_of(const TensorMap& map) {
    if (map.element_bytes == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    if (map.element_bytes == 2) return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    return map.element_bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32 : CU_TENSOR_MAP_DATA_TYPE_UINT64;
  }

  static CUtensorMapSwizzle swizzle_of(const TensorMap& map) {
    if (map.swizzle_bytes == 0) return CU_TENSOR_MAP_SWIZZLE_NONE;
    if (map.swizzle_bytes == 32) return CU_TENSOR_MAP_SWIZZLE_32B;
    return map.swizzle_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B;
  }

  decltype(&cuTensorMapEncodeTiled) tiled_ = find<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  decltype(&cuTensorMapEncodeIm2col) im2col_ = find<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
};

}  // namespace weft::detail::jit
