// The kernel that changes a weight's layout. One binary serves all tensors.
#pragma once

#include <cstddef>

#include "weft/engines/jit/codegen/program.hpp"
#include "weft/weights/device.hpp"

namespace weft::detail {

inline constexpr std::size_t copy_kernel_sizes = 3 + 3 * max_rank;

inline jit::Program copy_kernel_program(const Gpu& gpu) {
  constexpr int threads = 256;
  jit::Program program;
  program.include("strided_copy.cuh");
  program.pointers = {{"char", "target"}, {"const char", "source"}};
  program.parameters.symbols = copy_kernel_sizes;
  program.add_kernel({"weft_strided_copy", gpu.multiprocessors * jit::saturating_residents / threads, threads},
                     jit::template_id("strided_copy", threads));
  return program;
}

/// The GPU can read the source of `copy`, at the alignment of an element.
inline void launch_copy_kernel(const Kernel& kernel, const StridedCopy& copy, CUstream_st* stream) {
  const auto& [lengths, strides] = copy.loops;
  Dims sizes = {copy.element_bytes, element_count(lengths), rank(lengths)};
  for (int loop = rank(lengths) - 1; loop >= 0; --loop)
    sizes.insert(sizes.end(), {lengths[loop], strides[0][loop], strides[1][loop]});
  sizes.resize(copy_kernel_sizes);
  void* const operands[] = {copy.target, const_cast<void*>(copy.source)};
  kernel.launch({nullptr, stream, operands, nullptr, {sizes}});
}

}  // namespace weft::detail
