// The product of two tiles in shared memory by four warps: wgmma on Hopper, and mma.sync elsewhere.
//
// A factor's tile is 64 deep, and is made of lines of 64 elements. If the factor is contiguous along k, line i holds
// row or column i. Otherwise line 64 * p + k holds the rows or columns from 64 * p on at depth k. Within a line,
// the 16-byte chunk c lies at place c ^ line % 8, which spreads a column of chunks over all banks.
//
// Warp w has the rows from 16 * w on. Its sums are the fragments of mma.m16n8k16, one for each 8 columns.
#pragma once

#include <string>
#include <string_view>

#include "weft/engines/jit/codegen/skeleton.hpp"

namespace weft::detail::jit {

inline constexpr std::string_view warpgroup_source = R"cuda(

constexpr u32 tile_depth = 64, line_bytes = 128;

DEVICE u32 chunk_offset(u32 line, u32 chunk) { return line * line_bytes + (chunk ^ line % 8) * 16; }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// It gives the address, the step to the next 64 rows or columns where they have other lines, the step to the next 8
// lines, and the swizzle. All are for the 16 elements of k from `part * 16` on.
template <bool InK>
DEVICE u64 descriptor(const char* tile, u32 part) {
  constexpr u32 leading = InK ? 16 : tile_depth * line_bytes, stride = 8 * line_bytes;
  const u32 first = shared_address(tile) % (1 << 18) / 16 | leading / 16 << 16;
  return (first + part * (InK ? 32 : 16 * line_bytes) / 16) | u64(stride / 16) << 32 | 1ull << 62;
}

DEVICE void start_product(f32* sums, const char* left, const char* right) {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // threads wrote the tiles, and wgmma is no thread
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  EACH(part, 4) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n$width" "k16.f32.$type.$type "
                 "{$registers}, %$left, %$right, 1, 1, 1, $transposes_left, $transposes_right;"
                 : $operands
                 : "l"(descriptor<left_in_k>(left, part)), "l"(descriptor<right_in_k>(right, part)) : "memory");
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until no more than `Pending` products still read their tiles.
template <int Pending>
DEVICE void await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(Pending) : "memory"); }

DEVICE void await_sums(f32* sums) {
  await_products<0>();
  EACH(i, $width / 2) asm volatile("" : "+f"(sums[i]) :: "memory");
}

#else

// The elements k and k + 1 of row or column i.
template <bool InK>
DEVICE u32 pair_at(const char* tile, u32 i, u32 k) {
  if (InK) return *reinterpret_cast<const u32*>(tile + chunk_offset(i, k / 8) + k % 8 * 2);
  const auto element = [&](u32 depth) -> u32 {
    return *reinterpret_cast<const unsigned short*>(tile + chunk_offset(i / 64 * 64 + depth, i % 64 / 8) + i % 8 * 2);
  };
  return element(k) | element(k + 1) << 16;
}

DEVICE void start_product(f32* sums, const char* left, const char* right) {
  const u32 warp = thread_index() / 32 % 4, group = thread_index() % 32 / 4;
#pragma unroll 1
  for (u32 k = thread_index() % 4 * 2; k < tile_depth; k += 16) {
    u32 a[4], b[2];
    EACH(i, 4) a[i] = pair_at<left_in_k>(left, warp * 16 + i % 2 * 8 + group, k + i / 2 * 8);
    EACH(fragment, $width / 8) {
      EACH(i, 2) b[i] = pair_at<right_in_k>(right, fragment * 8 + group, k + i * 8);
      mma_m16n8k16<same<$type, bf16>>(sums + 4 * fragment, a, b);
    }
  }
}

template <int Pending>
DEVICE void await_products() {}
DEVICE void await_sums(f32*) {}

#endif
)cuda";

/// The functions for products of 64 rows and `width` columns. They need `left_in_k` and `right_in_k`.
inline std::string warpgroup_functions(DataType type, int width, bool left_in_k, bool right_in_k) {
  std::string registers;
  std::string operands;
  for (int sum = 0; sum < width / 2; ++sum) {
    registers += text(sum > 0 ? ", %" : "%", sum);
    operands += text(sum > 0 ? ", " : "", "\"+f\"(sums[", sum, "])");
  }
  return fill(warpgroup_source, {{"type", type},
                                 {"width", width},
                                 {"registers", registers},
                                 {"operands", operands},
                                 {"left", width / 2},
                                 {"right", width / 2 + 1},
                                 {"transposes_left", left_in_k ? 0 : 1},
                                 {"transposes_right", right_in_k ? 0 : 1}});
}

}  // namespace weft::detail::jit
