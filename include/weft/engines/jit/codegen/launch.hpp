// How a program's kernels are launched, and with which arguments.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string>
#include <vector>

#include "weft/engines/engine.hpp"

namespace weft::detail::jit {

/// One launch.
struct Stage {
  std::string name;
  SymInt blocks;
  int threads;
  /// The threads that must fit a multiprocessor at once, which sets the registers of each. At 0 the compiler
  /// decides, and may delay loads to save registers.
  int resident_threads = 0;
  /// Its blocks wait for each other. The launch then runs them all at once, or fails.
  bool is_cooperative = false;
  int cluster = 1;  ///< The blocks in each. More than one needs sm_90.

  static void fields(auto& self, auto&& each) {
    auto& [name, blocks, threads, resident_threads, is_cooperative, cluster] = self;
    each("name", name);
    each("blocks", blocks);
    each("threads", threads);
    each("resident_threads", resident_threads);
    each("is_cooperative", is_cooperative);
    each("cluster", cluster);
  }
};

/// A tensor as TMA copies it, in boxes. The innermost axis comes first. Each launch encodes it with its address.
///
/// In im2col mode the axes are the channels, the spatial ones and the samples. A copy takes a box of the channels from
/// each of a run of windows.
struct TensorMap {
  struct Axis {
    SymInt size = 1;
    SymInt stride = 0;  ///< In bytes: a multiple of 16, except that the first axis is dense.
    int box = 1;
    // In im2col mode, windows start at every `step` positions from `lower` up to, and without, `size + upper`.
    int lower = 0;
    int upper = 0;
    int step = 1;

    static void fields(auto& self, auto&& each) {
      auto& [size, stride, box, lower, upper, step] = self;
      each("size", size);
      each("stride", stride);
      each("box", box);
      each("lower", lower);
      each("upper", upper);
      each("step", step);
    }
  };

  static constexpr std::size_t max_rank = 5;
  static constexpr std::size_t encoded_bytes = 128;
  static constexpr std::size_t pointers = encoded_bytes / sizeof(void*);  ///< That would take as much room.

  /// Whether an axis may have this size and this stride in bytes. A box may start past its end.
  static bool can_address(std::int64_t size, std::int64_t stride) {
    return size < (std::int64_t{1} << 31) - 1024 && stride >= 0 && stride < std::int64_t{1} << 40;
  }

  int operand = 0;  ///< Its position among the step's.
  int element_bytes = 0;
  std::vector<Axis> axes = {};
  int swizzle_bytes = 0;  ///< 0, 32, 64 or 128.
  int im2col_pixels = 0;  ///< The windows of a copy, in that mode.

  /// Whether one that is encoded for some sizes finds the same elements at smaller ones.
  bool serves_smaller_sizes() const {
    const auto has_fixed_size = [](const Axis& axis) { return axis.size.is_constant(); };
    return std::ranges::all_of(axes, [](const Axis& axis) { return axis.stride.is_constant(); }) &&
           (im2col_pixels == 0 || std::all_of(axes.begin(), axes.end() - 1, has_fixed_size));
  }

  bool is_empty(SymbolValues symbols) const {
    return std::ranges::any_of(axes, [&](const Axis& axis) { return axis.size(symbols) == 0; });
  }

  static void fields(auto& self, auto&& each) {
    auto& [operand, element_bytes, axes, swizzle_bytes, im2col_pixels] = self;
    each("operand", operand);
    each("element_bytes", element_bytes);
    each("axes", axes);
    each("swizzle_bytes", swizzle_bytes);
    each("im2col_pixels", im2col_pixels);
  }
};

/// Every kernel takes one struct `Parameter`: tensor maps, the operands' addresses, the workspace's, scalars, then
/// the device's `RunTimeSizes`.
struct alignas(64) ArgumentBytes {
  std::byte bytes[4096];
};

inline constexpr std::size_t max_operands = sizeof(ArgumentBytes) / sizeof(void*) - 1;

/// The room that so many symbols take among the arguments, in pointers.
constexpr std::size_t size_words(std::size_t symbols) { return symbols > 0 ? symbols + 1 : 0; }

/// What a program's `Arguments` hold besides addresses.
struct Parameters {
  /// Scalars of these values stand for the `constants` and the `wave` of each launch.
  static constexpr std::int64_t constants = std::numeric_limits<std::int64_t>::min();
  static constexpr std::int64_t wave = constants + 1;

  std::vector<TensorMap> tensor_maps;
  std::vector<std::int64_t> scalars;
  std::size_t symbols = 0;        ///< How many sizes a ranged step's launches bring.
  bool needs_exact_maps = false;  ///< It relies on TMA to stop at a ranged size.

  /// Tensor maps are encoded for a launch's largest sizes, which must then do for smaller ones.
  bool allow_live_sizes() const {
    return !needs_exact_maps && std::ranges::all_of(tensor_maps, &TensorMap::serves_smaller_sizes);
  }

  bool fit_beside(std::size_t operand_count) const {
    return tensor_maps.size() * TensorMap::pointers + scalars.size() + size_words(symbols) + operand_count <=
           max_operands;
  }

  /// `encode(map, symbols, address, target)` writes one tensor map. An empty tensor needs none.
  void pack(ArgumentBytes& arguments, const Launch& launch, const auto& encode) const {
    std::byte* next = arguments.bytes;
    const auto put = [&](const auto& value) {
      std::memcpy(next, &value, sizeof value);
      next += sizeof value;
    };
    for (const TensorMap& map : tensor_maps) {
      if (!map.is_empty(launch.sizes.values)) encode(map, launch.sizes.values, launch.operands[map.operand], next);
      next += TensorMap::encoded_bytes;
    }
    std::for_each(launch.operands.begin(), launch.operands.end(), put);
    put(launch.workspace);
    for (const std::int64_t scalar : scalars)
      put(scalar == constants ? static_cast<std::int64_t>(launch.constants) : scalar == wave ? launch.wave : scalar);
    if (symbols == 0) return;
    put(launch.sizes.live);
    std::ranges::for_each(launch.sizes.values.first(symbols), put);
  }

  static void fields(auto& self, auto&& each) {
    auto& [tensor_maps, scalars, symbols, needs_exact_maps] = self;  // those of ranged steps are not stored
    each("tensor_maps", tensor_maps);
    each("scalars", scalars);
  }
};

}  // namespace weft::detail::jit
