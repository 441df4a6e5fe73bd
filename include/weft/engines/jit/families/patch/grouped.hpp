// Depthwise convolutions and other narrow groups on tensor cores, at any size. See device/patch/grouped.cuh.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/engines/jit/families/convolution_choice.hpp"
#include "weft/engines/jit/families/patch/layer.hpp"
#include "weft/engines/jit/families/window.hpp"

namespace weft::detail::jit {

/// What a block makes: so many pixels, of so many vectors of 8 channels.
struct GroupedTile {
  int height, width, vectors;

  int pixels() const { return height * width; }
  std::string label() const { return text("grouped, ", height, " x ", width, " x ", 8 * vectors); }
  bool operator==(const GroupedTile&) const = default;
};

class NarrowGroups {
 public:
  /// For one such convolution with its pointwise work, and perhaps a total over its pixels with pointwise work on that.
  static std::optional<NarrowGroups> of(const Dataflow& flow, const Gpu& gpu) {
    const Values anchors = flow.anchors();
    if (gpu.architecture < 80 || anchors.empty() || anchors.size() > 2 || flow.quantizer() != nullptr ||
        !flow.caches().empty())
      return std::nullopt;
    const std::optional<BareLayer> layer = bare_layer(flow, anchors.front());
    const ValueId total = anchors.size() == 2 ? anchors.back() : none;
    if (!layer || !is_narrow(flow, *layer) || (total != none && !totals_pixels(flow, total, layer->sums)))
      return std::nullopt;
    NarrowGroups kernel(flow, *layer, total, gpu);
    for (const ValueId id : flow.outputs()) {
      if (total != none && flow[id].overwrites != none) return std::nullopt;
      if (follows(flow, id, layer->sums)) {
        kernel.outputs_.push_back(id);
      } else if (total == none || !follows(flow, id, total)) {
        return std::nullopt;
      }
    }
    return kernel;
  }

  /// Those that fit, the quickest first.
  std::vector<GroupedTile> tiles() const {
    constexpr int widest_band = 12;
    const auto evenly = [](const SymInt& count, int most) {
      const std::int64_t parts = ceil_div(count.most(), most);
      return count.is_constant() || parts == 1 ? static_cast<int>(ceil_div(count.most(), parts)) : most;
    };
    std::vector<GroupedTile> found;
    const auto add = [&](const GroupedTile& tile) {
      if (shared_bytes(tile) <= shared_room_ && std::ranges::count(found, tile) == 0) found.push_back(tile);
    };
    for (int most = 1; most * group_vectors() <= widest_band; ++most) {
      const int vectors = group_vectors() * evenly(channels() / 8 / group_vectors(), most);
      for (const int fragments : {2, 4, 8, 16}) {
        if (height_.most() == 1 && layer_.window.y.taps == 1) {
          add({1, 16 * evenly(ceil_div(width_, 16), fragments), vectors});
          continue;
        }
        add({2 * evenly(ceil_div(height_, 2), fragments), 8, vectors});
        if (width_.most() > 8) add({evenly(height_, fragments), 16, vectors});
      }
    }
    sort_by(found, [&](const GroupedTile& tile) { return cycles(tile); });
    return found;
  }

  /// The constants are fitted to times on Hopper. A ranged step is judged at its typical sizes, and that is scaled to
  /// its stand-ins.
  double cycles(const GroupedTile& tile) const {
    const auto& [y, x] = layer_.window;
    // These are for one warp.
    const double fragments = tile.pixels() / 16.0;
    const double columns = static_cast<double>(x.taps * group_vectors());
    const double products = fragments * static_cast<double>(y.taps) * columns / 2;
    const double lines = static_cast<double>(tile.width > 16 ? tile.pixels() / 16 : y.reach(tile.pixels() / 16));
    const double copies = static_cast<double>(patch_pixels(tile)) / 32;
    const double weights = static_cast<double>(y.taps) * columns;
    const double instructions = 100 + 6 * copies + 6 * weights + products + lines * columns / 2 + 6 * fragments +
                                fragments / 2 * (25 + 8 * cost_);
    const double request = std::max(32.0 / tile.vectors, 6.0);  // cache lines
    const double shared_accesses =
        request * (copies + fragments / 2) + 3 * weights + 2 * lines * columns + 10 * fragments;
    const double sectors = (16 * copies + 8 * fragments) * (tile.vectors % 2 == 0 ? 1 : 1 + 1.0 / tile.vectors);

    const double tiles =
        typical(samples_) * std::ceil(typical(height_) / tile.height) * std::ceil(typical(width_) / tile.width);
    const double turns = std::ceil(tiles * static_cast<double>(bands(tile)) / multiprocessors_);
    const double share = typical(samples_) * typical(height_) * typical(width_) /
                         static_cast<double>(layer_.samples * y.output * x.output);
    const double work = tile.vectors * std::max({0.33 * instructions, shared_accesses, 1.5 * products, 1.2 * sectors});
    const double latency = 1200 + 2 * instructions + 6 * products;
    const double working = turns * work / share;
    const double waiting = std::ceil(turns / residents(tile) / share) * latency;
    return std::hypot(working, waiting, 0.7 * roofline_ * cycles_in_microsecond) + (joins(tile) ? 2400 : 0);
  }

  Program program(const Dataflow& flow, const GroupedTile& tile) const {
    const Space image = pixel_space(flow[layer_.image].dims, 8);
    const Dims strides = strides_of(flow[layer_.image]);
    const Space result = pixel_space(flow[layer_.sums].dims, 8);
    const Dims& weight = flow[layer_.weight].dims;
    const Space filters = {
        weight, {{"filter", {0}}, {"tap", axis_range(spatial_start, rank(weight))}, {"channel", {1}}}, filter_width()};
    Functor epilogue{.space = result, .given = {layer_.sums}, .stored = outputs_};
    Values shared = flow.inputs(outputs_);  // by the pixels
    if (total_ != none) {
      epilogue.returned = {{flow.producer(total_).inputs.front(), f32}};
      shared = flow.inputs(concatenated(outputs_, flow.producer(total_).inputs));
    }
    std::erase_if(shared, [&](ValueId id) {
      return element_count(spatial_dims(with_rank(flow[id].dims, rank(result.dims)))) > 1;
    });
    epilogue.held = shared;

    Program program = start_program(flow, {"patch/grouped.cuh"});
    program.define(Struct("Config")
                       .type("T", flow[layer_.image].type)
                       .constant("channels", channels())
                       .constant("group", layer_.channels)
                       .constant("vectors", tile.vectors)
                       .constant("bands", bands(tile))
                       .constant("tile_height", tile.height)
                       .constant("tile_width", tile.width)
                       .type("Y", program.define(axis_struct("AxisY", flow, layer_.window.y, strides[spatial_start])))
                       .type("X", program.define(axis_struct("AxisX", flow, layer_.window.x, strides.back())))
                       .member(grid_function("tiles", {samples_, down(tile), across(tile)})));
    program.define(operand_struct("Filter", flow, layer_.weight, filters, filters.indices()));
    program.define(operand_struct("Image", flow, layer_.image, image, image.indices()));
    program.define(functor_struct("Epilogue", flow, epilogue));
    const std::string totals = define_totals(program, flow, tile);
    program.shared_bytes = static_cast<int>(shared_bytes(tile));
    const int threads = 32 * tile.vectors;
    program.add_kernel({"weft_grouped_convolution", blocks(tile), threads, threads * residents(tile)},
                       text("GroupedConvolution<Config, Filter, Image, Epilogue, ", totals, ">::run"));
    if (joins(tile)) {
      program.add_kernel({"weft_join_totals", samples_ * ceil_div(channels(), 32), 256}, totals + "::join");
      program.workspace_bytes = samples_ * down(tile) * across(tile) * (4 * channels());
    }
    return program;
  }

 private:
  NarrowGroups(const Dataflow& flow, const BareLayer& layer, ValueId total, const Gpu& gpu)
      : layer_(layer),
        total_(total),
        samples_(flow.symbols()(layer.samples)),
        height_(flow.symbols()(layer.window.y.output)),
        width_(flow.symbols()(layer.window.x.output)),
        cost_(flow.cost(total == none ? flow.outputs() : flow.producer(total).inputs)),
        roofline_(roofline_microseconds(flow.step())),
        multiprocessors_(gpu.multiprocessors),
        shared_room_(static_cast<std::int64_t>(gpu.shared_memory_per_block)) {}

  static bool is_narrow(const Dataflow& flow, const BareLayer& layer) {
    constexpr std::int64_t widest_group = 32, most_taps = 31, longest_step = 32;
    const Value& image = flow[layer.image];
    const std::int64_t group = layer.channels;
    const auto is_short = [&](const Slide& axis) {
      return axis.taps <= most_taps && std::max(axis.stride, axis.dilation) <= longest_step;
    };
    return layer.groups > 1 && layer.filters == group && group <= widest_group && (8 % group == 0 || group % 8 == 0) &&
           is_short(layer.window.y) && is_short(layer.window.x) && image.is_input() && flow[layer.weight].is_input() &&
           image.dim(1) % 8 == 0 && has_vectors(image, pixel_space(image.dims), "channel");
  }

  /// Whether `id` is pointwise work on `anchor`, in its shape.
  static bool follows(const Dataflow& flow, ValueId id, ValueId anchor) {
    return anchors_of(flow, id) == Values{anchor} && flow[id].dims == flow[anchor].dims;
  }

  static bool totals_pixels(const Dataflow& flow, ValueId total, ValueId sums) {
    const Node& node = flow.producer(total);
    const auto* op = node.op.as<Reduce>();
    const Dims& dims = flow[sums].dims;
    return op != nullptr && (op->mode == ReductionMode::sum || op->mode == ReductionMode::mean) &&
           node.compute == f32 && follows(flow, node.inputs.front(), sums) &&
           flow[total].dims == reduced_dims(dims, axis_range(spatial_start, rank(dims)));
  }

  /// Whether totals take a second launch.
  bool joins(const GroupedTile& tile) const {
    const SymInt count = down(tile) * across(tile);
    return total_ != none && !(count.is_constant() && count.most() == 1);
  }

  std::string define_totals(Program& program, const Dataflow& flow, const GroupedTile& tile) const {
    if (total_ == none) return "NoTotals";
    const Functor pointwise{
        .space = pixel_space(flow[total_].dims), .given = {total_}, .stored = without(flow.outputs(), outputs_)};
    return template_id("ChannelTotals", "Config", program.define(functor_struct("AfterTotals", flow, pointwise)),
                       flow.producer(total_).op.as<Reduce>()->mode == ReductionMode::mean, !joins(tile));
  }

  /// The geometric middle of its range.
  static double typical(const SymInt& size) {
    return std::round(
        std::sqrt(static_cast<double>(std::max<std::int64_t>(size.least(), 1)) * static_cast<double>(size.most())));
  }

  static Struct axis_struct(const std::string& name, const Dataflow& flow, const Slide& axis, std::int64_t pitch) {
    return Struct(name)
        .extent("input", flow.symbols()(axis.input))
        .extent("output", flow.symbols()(axis.output))
        .extent("pitch", flow.symbols()(axis.input > 1 ? pitch : 0))
        .constant("taps", axis.taps)
        .constant("stride", axis.stride)
        .constant("dilation", axis.dilation)
        .constant("padding", axis.padding);
  }

  std::int64_t channels() const { return layer_.groups * layer_.channels; }
  int group_vectors() const { return static_cast<int>(ceil_div(layer_.channels, 8)); }
  int filter_width() const { return static_cast<int>(std::min<std::int64_t>(layer_.channels, 8)); }

  std::int64_t bands(const GroupedTile& tile) const { return ceil_div(channels(), 8 * tile.vectors); }
  SymInt down(const GroupedTile& tile) const { return ceil_div(height_, tile.height); }
  SymInt across(const GroupedTile& tile) const { return ceil_div(width_, tile.width); }
  SymInt blocks(const GroupedTile& tile) const { return samples_ * down(tile) * across(tile) * bands(tile); }

  std::int64_t patch_pixels(const GroupedTile& tile) const {
    const auto& [y, x] = layer_.window;
    return y.reach(tile.height) * round_up(x.reach(tile.width), x.stride);
  }

  std::int64_t shared_bytes(const GroupedTile& tile) const {
    const std::int64_t pitch = tile.vectors | 1;
    const std::int64_t words = layer_.window.taps() * group_vectors() * ceil_div(filter_width(), 2);
    const std::int64_t filters = 32 * tile.vectors * ((words + 3) / 8 * 8 + 4);
    return std::max(16 * pitch * patch_pixels(tile) + filters, 32 * (pitch * std::max(tile.pixels(), 32) + 4));
  }

  /// The blocks that fit a multiprocessor. None has room for fewer than 1,536 threads, or for fewer than 16 blocks.
  int residents(const GroupedTile& tile) const {
    const std::int64_t registers =
        round_up(std::max<std::int64_t>(tile.pixels() / 4 + 2 * layer_.window.y.taps + 44, 64), 8);
    const std::int64_t warps = 4 * (512 / registers);
    const std::int64_t fit = std::min(warps / tile.vectors, (shared_room_ + 1024) / (shared_bytes(tile) + 1024));
    return static_cast<int>(std::clamp<std::int64_t>(fit, 1, 16));
  }

  BareLayer layer_;
  ValueId total_;
  Values outputs_;  // those with the shape of the sums
  SymInt samples_, height_, width_;
  int cost_;  // of the epilogue
  double roofline_;
  int multiprocessors_;
  std::int64_t shared_room_;
};

}  // namespace weft::detail::jit
