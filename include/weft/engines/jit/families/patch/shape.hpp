// Which steps the patch convolution takes, its shapes, and a model of their times. See device/patch/convolution.cuh.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/engines/jit/families/patch/layer.hpp"

namespace weft::detail::jit {

/// How the channels divide among patches.
struct Chunks {
  int count = 0, depth = 0;

  static Chunks of(std::int64_t channels) {
    const std::int64_t count = ceil_div(channels, 64);
    return {static_cast<int>(count), static_cast<int>(round_up(ceil_div(channels, count), 16))};
  }

  int parts() const { return count * depth / 16; }
};

/// Convolutions of stride 1 on one image, with results of one size. Or one of a single tap, after a depthwise one.
struct PatchForm {
  static constexpr int line_bytes = 128;

  /// A slab's and its patch's sizes along one axis, and how far the patch starts before the slab.
  struct Side {
    int slab = 1;
    std::int64_t slabs = 1, patch = 1, padding = 0;
  };

  std::vector<Layer> branches;
  std::optional<Layer> depthwise = {};
  Side y = {}, x = {};
  Chunks chunks = {}, shortcut = {};

  const Layer& first() const { return branches.front(); }
  ValueId image() const { return depthwise ? depthwise->image : first().image; }
  std::int64_t depthwise_bytes() const { return depthwise ? 64 * depthwise->window.taps() * chunks.parts() : 0; }
  std::int64_t slabs() const { return first().samples * y.slabs * x.slabs; }
  int patch_lines() const { return static_cast<int>(y.patch * x.patch); }
};

inline PatchForm::Side patch_side(const std::vector<Layer>& branches, Slide Slides::*axis, int slab) {
  PatchForm::Side side{slab, ceil_div((branches.front().window.*axis).output, slab)};
  for (const Layer& layer : branches) side.padding = std::max(side.padding, (layer.window.*axis).padding);
  for (const Layer& layer : branches) {
    side.patch = std::max(side.patch, side.padding - (layer.window.*axis).padding + (layer.window.*axis).reach(slab));
  }
  return side;
}

/// A warp has 2 x 8 pixels or 16 in a row, and pools those by itself.
inline bool pools_within_warps(const Slides& pooling, bool is_flat) {
  const auto divides = [](const Slide& axis, int size) {
    return axis.taps == axis.stride && size % axis.taps == 0 && axis.padding == 0;
  };
  return divides(pooling.y, is_flat ? 1 : 2) && divides(pooling.x, is_flat ? 16 : 8);
}

/// Whether TMA can copy `value` by channels, with its last `merged` axes as one.
inline bool has_boxes(const Value& value, int merged) {
  const Dims strides = strides_of(value);
  const auto is_addressable = [&](int axis) {
    return value.dims[axis] == 1 || (strides[axis] > 0 && TensorMap::can_address(value.dims[axis], 2 * strides[axis]));
  };
  return value.is_input() && has_vectors(value, pixel_space(value.dims), "channel") &&
         std::ranges::all_of(axis_range(0, value.rank()), is_addressable) &&
         coalesce(value.dims, {strides}, axis_range(value.rank() - merged, value.rank())).sizes.size() <= 1;
}

/// Whether the result of `layer` can stay in registers, as the image of `next`.
inline bool feeds_one_tap(const Layer& layer, const Layer& next, const Dataflow& flow) {
  constexpr std::int64_t most_taps = 49, longest_stride = 2, most_channels = 1 << 12;
  const auto& [y, x] = layer.window;
  return layer.channels == 1 && layer.filters == 1 && layer.groups % 2 == 0 && layer.groups <= most_channels &&
         flow[layer.weight].is_input() && layer.outputs.empty() && !layer.shortcut && !layer.pooling && y.output > 1 &&
         y.dilation == 1 && layer.window.taps() <= most_taps && std::max(y.stride, x.stride) <= longest_stride &&
         anchors_of(flow, next.image) == Values{layer.sums} && flow[next.image].dims == flow[layer.sums].dims &&
         flow[next.image].type == flow[layer.image].type && next.is_pointwise();
}

inline bool can_load_shortcut(const Layer& layer, const Dataflow& flow) {
  const BareLayer& shortcut = *layer.shortcut;
  return layer.groups == 1 && flow[shortcut.image].type == flow[layer.image].type &&
         has_boxes(flow[shortcut.image], 1) && has_boxes(flow[shortcut.weight], 1);
}

/// The padding is what TMA reads past the ends of a tensor map, so ranged sides must be known on the host. Where they
/// are the image's only range, that would cost a plan its one CUDA graph for all sizes.
inline bool suits_ranges(const Dims& image, const Symbols& symbols) {
  if (!symbols.is_ranged(spatial_dims(image))) return true;
  Dims ranged = image;
  std::erase_if(ranged, [&](std::int64_t size) { return !symbols.is_ranged(size); });
  return std::ranges::min(ranged) != std::ranges::max(ranged) &&
         symbols(element_count(spatial_dims(image))).least() > 0;
}

inline std::optional<PatchForm> patch_form(const Dataflow& flow, const std::vector<Layer>& layers) {
  constexpr std::int64_t longest_box = 256, most_lines = 512;
  constexpr std::size_t most_branches = 4;
  if (layers.empty() || layers.size() > most_branches) return std::nullopt;
  PatchForm form{layers};
  if (layers.size() == 2 && feeds_one_tap(layers[0], layers[1], flow)) form = {{layers[1]}, layers[0]};
  const Layer& first = form.first();
  const bool is_flat = first.window.y.output == 1;
  const auto suits = [&](const Layer& layer) {
    const auto& [y, x] = layer.window;
    return layer.image == first.image && y.stride == 1 && x.stride == 1 && y.output == first.window.y.output &&
           x.output == first.window.x.output && (layer.groups == 1 || (layers.size() == 1 && layer.filters % 8 == 0)) &&
           has_boxes(flow[layer.weight], flow[layer.weight].rank() - spatial_start) &&
           (!layer.shortcut || (layers.size() == 1 && can_load_shortcut(layer, flow))) &&
           (!layer.pooling || pools_within_warps(*layer.pooling, is_flat));
  };
  if (!has_boxes(flow[form.image()], 1) || !std::ranges::all_of(form.branches, suits)) return std::nullopt;
  if (!suits_ranges(flow[form.image()].dims, flow.symbols())) return std::nullopt;
  // A single tap is a matmul, whose kernel is slower only where both its sum is short and its rows are ragged.
  const bool is_thin = first.groups == 1 && first.channels < 64 && first.filters % 32 != 0;
  if (layers.size() == 1 && first.window.taps() == 1 && !first.pooling && !is_thin) return std::nullopt;

  const std::vector<Layer> readers = form.depthwise ? std::vector{*form.depthwise} : layers;
  form.y = patch_side(readers, &Slides::y, is_flat ? 1 : 8);
  form.x = patch_side(readers, &Slides::x, is_flat ? 64 : 8);
  form.chunks = Chunks::of(first.channels);
  if (first.shortcut) form.shortcut = Chunks::of(first.shortcut->channels);
  // TMA gives zeros after the last channel, but not after a group's.
  const bool has_whole_chunks = first.groups == 1 || 16 * form.chunks.parts() == first.channels;
  const bool fits = std::max(form.y.patch, form.x.patch) <= longest_box && form.y.patch * form.x.patch <= most_lines;
  return has_whole_chunks && fits ? std::optional(form) : std::nullopt;
}

struct PatchShape {
  int widest = 256;  ///< A bound on a tile's filters.
  int consumers = 2;
  int slabs = 1;
  bool takes_turns = false;
  // `fitted` sets these.
  struct Branch {
    int width, stage_taps;
  };
  std::vector<Branch> branches = {};
  int width = 0;           ///< Of all branches.
  std::int64_t tiles = 1;  ///< Of filters, in each group.
  std::int64_t peers = 1;  ///< The blocks that have the same tile.
  std::int64_t rounds = 1;
  int patch_stages = 2, filter_stages = 0, filter_bytes = 0, staging_bytes = 0, shared_bytes = 0;
  bool is_resident = false;

  int threads() const { return 128 * (consumers + 1); }
  int producer_registers() const { return consumers == 3 ? 32 : 40; }
  int consumer_registers() const { return consumers == 3 ? 160 : consumers == 2 ? 232 : producer_registers(); }
  std::int64_t blocks(const PatchForm& form) const { return peers * tiles * form.first().groups; }

  std::string label() const {
    return text(consumers, " x ", 64 * slabs, " x ", width, is_resident ? ", resident filters" : "",
                takes_turns ? ", by turns" : "");
  }
};

/// Sets the rings' sizes, and returns whether they fit.
inline bool fit_rings(PatchShape& shape, const PatchForm& form, int steps, int room) {
  constexpr int fewest_stages = 3, most_stages = 8, barriers = 1024;
  const auto patch_bytes = static_cast<int>(round_up(form.patch_lines() * PatchForm::line_bytes, 1024));
  const auto fits = [&](int patch_stages, int filter_stages) {
    shape.patch_stages = patch_stages;
    shape.filter_stages = filter_stages;
    shape.is_resident = filter_stages == steps;
    shape.shared_bytes =
        shape.consumers * patch_stages * shape.slabs * patch_bytes + barriers + filter_stages * shape.filter_bytes +
        static_cast<int>(round_up(
            16 * filter_stages + form.depthwise_bytes() + 128 + 4 * shape.consumers * shape.staging_bytes, 1024));
    return shape.shared_bytes <= room;
  };
  const int chunks = form.chunks.count + form.shortcut.count;
  const int patches = shape.rounds * chunks > 1 ? 2 : 1;
  if (steps <= room / shape.filter_bytes) {
    if (fits(patches, steps) || (chunks == 1 && fits(1, steps))) return true;
  }
  for (const int patch_stages : {patches, 1}) {
    for (int stages = std::min(steps - 1, most_stages); stages >= fewest_stages; --stages) {
      if (fits(patch_stages, stages)) return !shape.takes_turns;
    }
  }
  return false;
}

/// `shape` with all its sizes, if it can run `form`.
inline std::optional<PatchShape> fitted(PatchShape shape, const PatchForm& form, const Gpu& gpu) {
  constexpr int stage_lines = 192;
  std::int64_t steps = form.shortcut.count;
  for (const Layer& layer : form.branches) {
    shape.tiles = ceil_div(layer.filters, shape.widest);
    if (shape.tiles > 1 && form.branches.size() > 1) return std::nullopt;
    const auto width = static_cast<int>(round_up(ceil_div(layer.filters, shape.tiles), 16));
    int taps = std::max(stage_lines / width, 1);
    while (layer.window.taps() % taps != 0) --taps;
    shape.branches.push_back({width, taps});
    shape.width += width;
    shape.filter_bytes = std::max(shape.filter_bytes, taps * width * PatchForm::line_bytes);
    shape.staging_bytes = std::max(shape.staging_bytes, 16 * staged_line_bytes(width));
    steps += form.chunks.count * layer.window.taps() / taps;
  }
  const int most_sums = (shape.consumers == 3 ? 96 : 128) - (form.depthwise ? 16 * shape.slabs : 0);
  const std::int64_t batches = ceil_div(form.slabs(), shape.slabs);
  shape.peers = std::clamp<std::int64_t>(gpu.multiprocessors / (shape.tiles * form.first().groups), 1, batches);
  shape.rounds = ceil_div(batches, shape.peers * shape.consumers);
  if (shape.slabs * shape.width / 2 > most_sums || steps > 1 << 20 ||
      !fit_rings(shape, form, static_cast<int>(steps), static_cast<int>(gpu.shared_memory_per_block))) {
    return std::nullopt;
  }
  return shape;
}

/// The constants are fitted to times on Hopper.
inline double expected_cycles(const PatchShape& shape, const PatchForm& form, const Dataflow& flow, const Gpu& gpu) {
  // These are for one slab.
  double products = 0;
  double storing = 0;
  double scattering = 0;
  double filter_lines = 0;
  for (std::size_t index = 0; index < form.branches.size(); ++index) {
    const Layer& layer = form.branches[index];
    const double width = shape.branches[index].width;
    const auto taps = static_cast<double>(layer.window.taps());
    // A product waits for the tensor cores, or for both factors to come from shared memory.
    products += (taps * form.chunks.parts() + form.shortcut.parts()) * std::max(width / 2, 1.1 * (16 + width / 4));
    storing += 1.5 * width * layer.epilogue_instructions(flow);
    scattering += 64 * std::min(width, static_cast<double>(layer.filters)) * layer.scatter_cycles(flow);
    filter_lines += (taps * form.chunks.count + form.shortcut.count) * width;
  }
  if (form.depthwise) {
    // Its instructions bound it, and one warp cannot issue in every cycle. Two slabs share the reads of the weights.
    const auto taps = static_cast<double>(form.depthwise->window.taps());
    const double instructions = 15 * taps + 30 + 8 * flow.cost({form.first().image});
    products += instructions * form.chunks.parts() * (0.95 + 0.7 / shape.consumers + 0.35 / shape.slabs);
  }
  // With no other consumer at work, the tensor cores idle at the end of each chunk.
  const double idling = shape.width < 64 ? 130 : 40;
  if (shape.takes_turns || shape.consumers == 1)
    products += idling * (form.chunks.count + form.shortcut.count) / shape.slabs;

  const auto rounds = static_cast<double>(shape.rounds);
  const auto slabs = static_cast<double>(ceil_div(ceil_div(form.slabs(), shape.slabs), shape.peers) * shape.slabs);
  const auto blocks = static_cast<double>(shape.blocks(form));
  const double waves = std::ceil(blocks / gpu.multiprocessors);
  const double line_cycles = std::max(2.2, 3.9 * blocks / waves / gpu.multiprocessors);
  const double filling = filter_lines * line_cycles;
  const double first_round = std::min<double>(slabs, shape.consumers * shape.slabs) * products;
  const double multiplying = shape.is_resident ? std::max(first_round, filling) + slabs * products - first_round
                                               : std::max(slabs * products, rounds * filling) + 0.03 * rounds * filling;
  const double loading = slabs * (form.chunks.count * form.patch_lines() + form.shortcut.count * 64) * line_cycles;
  const double exposed = shape.slabs * storing * (shape.takes_turns ? 1 : 0.4 + 0.6 * rounds);
  const double each_consumer = rounds * shape.slabs * (products + storing);
  return waves * (1500 + std::max({multiplying + exposed, loading, each_consumer, slabs * scattering})) - 1000;
}

/// A ranged step has one shape, which is chosen for the largest sizes. It must not be slow at the smallest.
inline bool suits_small_images(PatchShape shape, PatchForm form, const Dataflow& flow, const Gpu& gpu) {
  constexpr double longest = 8000;  // cycles
  form.branches.front().samples = form.y.slabs = form.x.slabs = shape.peers = shape.rounds = 1;
  return expected_cycles(shape, form, flow, gpu) <= longest;
}

/// Those that fit, and leave no consumer without work.
inline std::vector<PatchShape> patch_shapes(const PatchForm& form, const Dataflow& flow, const Gpu& gpu) {
  std::vector<PatchShape> shapes;
  const auto add = [&](const PatchShape& wanted) {
    const std::optional<PatchShape> shape = fitted(wanted, form, gpu);
    if (!shape || (shape->consumers - 1) * shape->slabs * shape->peers >= form.slabs()) return;
    if (shape->takes_turns && (shape->rounds == 1 || shape->consumers == 1 || form.depthwise)) return;
    if (flow.step().is_ranged() && !suits_small_images(*shape, form, flow, gpu)) return;
    const auto is_same = [&](const PatchShape& other) { return other.label() == shape->label(); };
    if (std::ranges::none_of(shapes, is_same)) shapes.push_back(*shape);
  };
  for (const int widest : {256, 128, 64, 32, 16}) {
    for (const int consumers : {1, 2, 3}) {
      for (const int slabs : {1, 2}) {
        add({widest, consumers, slabs});
        add({widest, consumers, slabs, true});
      }
    }
  }
  return shapes;
}

}  // namespace weft::detail::jit
