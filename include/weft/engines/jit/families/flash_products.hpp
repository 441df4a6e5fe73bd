// The two products of flash attention, by a warpgroup: wgmma on Hopper, and mma.sync elsewhere.
//
// A tile holds rows of a head in shared memory, in panels of 64 columns. Lines, chunks and the fragments of the sums
// are those of gemm/warpgroup.cuh. A fragment of sums, rounded in pairs, is the left factor of the next product as it is.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "weft/engines/jit/codegen/skeleton.hpp"

namespace weft::detail::jit {

inline constexpr std::string_view flash_products_source = R"cuda(

using Half = $type;

template <int Rows, int Size>
struct Tile {
  static constexpr int rows = Rows, size = Size, panels = (Size + 63) / 64, panel_bytes = Rows * 128;

  char bytes[panels * panel_bytes];

  // Of the 8 columns from `8 * chunk` on.
  DEVICE static u32 offset(u32 row, u32 chunk) { return chunk / 8 * panel_bytes + row * 128 + (chunk ^ row) % 8 * 16; }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

$instructions

// A matrix descriptor, `offset` bytes into a tile: the address, the steps to the next panel and to the next 8 rows,
// and the swizzle. A product along the columns ignores the first of the steps.
template <class AnyTile>
DEVICE u64 describe(const AnyTile& tile, u32 offset, u32 first_row = 0) {
  const u32 start = shared_address(&tile) % (1 << 18) / 16 | AnyTile::panel_bytes / 16 << 16;
  return (start + first_row * (128 / 16) + offset / 16) | u64(1024 / 16) << 32 | 1ull << 62;
}

// The compiler moves no work on `values` across this.
template <int Count>
DEVICE void pin(f32 (&values)[Count]) { EACH(i, Count) asm volatile("" : "+f"(values[i]) :: "memory"); }

// Threads wrote the tiles, and wgmma is no thread.
DEVICE void hand_over_tiles() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// It recurs, since the compiler may leave a loop rolled, and would then wait for each step.
template <int Column, int Count, class Own, class Other>
DEVICE void multiply_from(f32 (&dots)[Count], const Own& own, u32 first_row, const Other& other) {
  constexpr u32 panel = Column / 64, within = Column % 64 * 2;
  multiply<Column != 0>(dots, describe(own, panel * Own::panel_bytes + within, first_row),
                        describe(other, panel * Other::panel_bytes + within));
  if constexpr (Column + 16 < Own::size) multiply_from<Column + 16>(dots, own, first_row, other);
}

// dots = 64 rows of `own`, from `first_row` on, times the transpose of `other`.
template <int Count, class Own, class Other>
DEVICE void start_dots(f32 (&dots)[Count], const Own& own, u32 first_row, const Other& other) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  multiply_from<0>(dots, own, first_row, other);
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// sums += `weights` times `other`.
template <int Count, class Other>
DEVICE void start_sums(f32 (&sums)[Count], u32 (&weights)[Other::rows / 4], const Other& other) {
  EACH(i, Other::rows / 4) asm volatile("" : "+r"(weights[i]) :: "memory");
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  EACH(step, Other::rows / 16) multiply(sums, weights + 4 * step, describe(other, step * 16 * 128));
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the last `Pending` products. Their results must then be pinned.
template <int Pending>
DEVICE void await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(Pending) : "memory"); }

// The loaders give up the registers that the others take.
template <int Count>
DEVICE void keep_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(Count)); }
template <int Count>
DEVICE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(Count)); }

#else

template <class Element, class AnyTile>
DEVICE u32 bits_at(const AnyTile& tile, u32 row, u32 column) {
  return *reinterpret_cast<const Element*>(tile.bytes + tile.offset(row, column / 8) + column % 8 * 2);
}

template <int Count, class Own, class Other>
DEVICE void start_dots(f32 (&dots)[Count], const Own& own, u32 first_row, const Other& other) {
  const u32 group = thread_index() % 32 / 4, row = first_row + thread_index() / 32 % 4 * 16 + group;
  EACH(i, Count) dots[i] = 0;
#pragma unroll 1
  for (u32 step = 0; step * 16 < Own::size; ++step) {
    const u32 column = step * 16 + thread_index() % 4 * 2;
    u32 a[4], b[2];
    EACH(i, 4) a[i] = bits_at<u32>(own, row + i % 2 * 8, column + i / 2 * 8);
    EACH(fragment, Count / 4) {
      EACH(i, 2) b[i] = bits_at<u32>(other, fragment * 8 + group, column + i * 8);
      mma_m16n8k16<same<Half, bf16>>(dots + 4 * fragment, a, b);
    }
  }
}

template <int Count, class Other>
DEVICE void start_sums(f32 (&sums)[Count], u32 (&weights)[Other::rows / 4], const Other& other) {
  EACH(step, Other::rows / 16) EACH(fragment, Other::size / 8) {
    const u32 column = fragment * 8 + thread_index() % 32 / 4;
    u32 b[2];
    EACH(i, 2) {
      const u32 row = step * 16 + i * 8 + thread_index() % 4 * 2;
      b[i] = bits_at<unsigned short>(other, row, column) | bits_at<unsigned short>(other, row + 1, column) << 16;
    }
    mma_m16n8k16<same<Half, bf16>>(sums + 4 * fragment, weights + 4 * step, b);
  }
}

template <int Count> DEVICE void pin(f32 (&)[Count]) {}
DEVICE void hand_over_tiles() {}
template <int Pending> DEVICE void await_products() {}
template <int Count> DEVICE void keep_registers() {}
template <int Count> DEVICE void take_registers() {}

#endif

template <int Count>
DEVICE void round_pairs(u32 (&pairs)[Count / 2], const f32 (&values)[Count]) {
  EACH(i, Count / 2) pairs[i] = encode_pair<Half>(values[2 * i], values[2 * i + 1]);
}
)cuda";

/// One step of 16, for 64 rows of `$width` sums. The left factor is in shared memory, or else in registers.
inline constexpr std::string_view flash_instructions = R"cuda(
template <bool Adds>
DEVICE void multiply(f32 (&sums)[$width / 2], u64 left, u64 right) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n$width" "k16.f32.$type.$type {$registers}, %$a, %$b, %$c, 1, 1, 0, 0;"
               : $operands : "l"(left), "l"(right), "n"(int(Adds)) : "memory");
}
DEVICE void multiply(f32 (&sums)[$width / 2], const u32* left, u64 right) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n$width" "k16.f32.$type.$type {$registers}, "
               "{%$a, %$b, %$c, %$d}, %$e, 1, 1, 1, 1;"
               : $operands : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right) : "memory");
}
)cuda";

/// The functions for products whose results have these `widths`.
inline std::string flash_products(DataType type, const std::set<int>& widths) {
  std::string instructions;
  for (const int width : widths) {
    const int count = width / 2;
    std::string registers;
    std::string operands;
    for (int sum = 0; sum < count; ++sum) {
      registers += text(sum > 0 ? ", %" : "%", sum);
      operands += text(sum > 0 ? ", " : "", "\"+f\"(sums[", sum, "])");
    }
    instructions += fill(flash_instructions, {{"type", type},
                                              {"width", width},
                                              {"registers", registers},
                                              {"operands", operands},
                                              {"a", count},
                                              {"b", count + 1},
                                              {"c", count + 2},
                                              {"d", count + 3},
                                              {"e", count + 4}});
  }
  return fill(flash_products_source, {{"type", type}, {"instructions", instructions}});
}

}  // namespace weft::detail::jit
