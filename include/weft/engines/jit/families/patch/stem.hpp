// Convolutions of images with a few channels: the shapes and programs for device/patch/stem.cuh.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "weft/engines/jit/families/patch/layer.hpp"

namespace weft::detail::jit {

struct StemShape {
  int warpgroups = 2;
  int slabs = 4;      ///< Of 64 pixels, that a tile may have.
  int residents = 2;  ///< The blocks on a multiprocessor.
  /// A tile's results, after any pooling. `Stem::fitted` sets them.
  std::int64_t rows = 1, columns = 1;

  int threads() const { return 128 * warpgroups; }
  std::string label() const {
    return text("stem, ", rows, " x ", columns, ", ", residents, " blocks of ", threads(), " threads");
  }
};

class Stem {
 public:
  /// Pointwise work may come before the convolution. A pooling must be its only reader.
  static std::optional<Stem> of(const Dataflow& flow, const std::vector<Layer>& layers) {
    constexpr std::int64_t most_channels = 16, most_octets = 64, longest_step = 64;
    if (layers.size() != 1) return std::nullopt;
    const Layer& layer = layers.front();
    const auto& [y, x] = layer.window;
    if (layer.shortcut || layer.groups > 1 || layer.channels > most_channels || (x.dilation > 1 && x.taps > 1) ||
        std::max({y.stride, y.dilation, x.stride}) > longest_step || (layer.pooling && !layer.outputs.empty())) {
      return std::nullopt;
    }
    const Stem stem(flow, layer);
    return stem.octets() <= most_octets ? std::optional(stem) : std::nullopt;
  }

  /// `shape` with its quickest tile, if any fits.
  std::optional<StemShape> fitted(StemShape shape, const Gpu& gpu) const {
    const int room = 64 * shape.slabs;
    std::optional<StemShape> best;
    double least = std::numeric_limits<double>::infinity();
    for (shape.rows = 1; shape.rows <= down_.output && down_.reach(shape.rows) <= room; ++shape.rows) {
      for (shape.columns = 1; shape.columns <= across_.output && pixels(shape) <= room; ++shape.columns) {
        const double cycles = expected_cycles(shape, gpu);
        if (cycles >= least || !fits(shape, gpu)) continue;
        best = shape;
        least = cycles;
      }
      shape.columns = 1;
    }
    return best;
  }

  /// The constants are fitted to times on Hopper.
  double expected_cycles(const StemShape& shape, const Gpu& gpu) const {
    const auto slabs = static_cast<double>(round_up(ceil_div(pixels(shape), 64), shape.warpgroups));
    const auto parts = static_cast<double>(ceil_div(octets(), 2));
    const double slab = parts * std::max(width_ / 2.0, 18 + width_ / 4.0) + epilogue_cycles_;
    const double conflicts = is_planar_ ? std::max<double>(1, std::gcd(pixel_size_, 64) / 2.0) : 1;
    const auto copying = static_cast<double>(passes(shape) * 4 * shape.warpgroups) * (2 + conflicts);
    const double pooling = static_cast<double>(shape.rows * shape.columns * down_.taps * across_.taps) * width_ / 64;
    const double tile = slabs * slab + copying + pooling;
    const auto each = static_cast<double>(ceil_div(tiles(shape) * filter_tiles(), gpu.multiprocessors));
    const double latency = 900 + slabs / shape.warpgroups * (slab + 300);
    const double gathering = std::min<double>(each, shape.residents) * parts * width_ * 1.4;  // the filters
    return 500 + gathering + 1.2 * std::max(each * tile, std::ceil(each / shape.residents) * latency);
  }

  Program program(const Dataflow& flow, const StemShape& shape, const Gpu& gpu) const {
    const Space weight = pixel_space(flow[layer_.weight].dims);
    const Space image = pixel_space(flow[layer_.image].dims);
    const DataType type = flow[layer_.image].type;
    Program program = start_program(flow, {"patch/stem.cuh"});
    program.define(config(flow, shape));
    program.define(functor_struct("Image", flow,
                                  {.space = image,
                                   .returned = {{layer_.image, type}},
                                   .held = flow.streams(flow.inputs({layer_.image}), image.dims)}));
    program.define(functor_struct("Weight", flow, {.space = weight, .returned = {{layer_.weight, type}}}));
    define_output(program, flow, layer_, width_);
    program.shared_bytes = static_cast<int>(shared_bytes(shape));
    const std::int64_t slots = std::int64_t{gpu.multiprocessors} * shape.residents / filter_tiles();
    program.add_kernel({.name = "weft_stem",
                        .blocks = std::clamp<std::int64_t>(slots, 1, tiles(shape)) * filter_tiles(),
                        .threads = shape.threads(),
                        .resident_threads = shape.residents * shape.threads()},
                       "StemConvolution<Config, Image, Weight, Output>::run");
    return program;
  }

 private:
  Stem(const Dataflow& flow, const Layer& layer)
      : layer_(layer),
        down_(layer.pooling ? layer.pooling->y : Slide{layer.window.y.output, layer.window.y.output}),
        across_(layer.pooling ? layer.pooling->x : Slide{layer.window.x.output, layer.window.x.output}),
        pixel_size_(layer.channels + layer.channels * layer.window.x.stride % 2),
        width_(panel_of(static_cast<int>(round_up(layer.filters, layer.filters > 128 ? 64 : 16) % 64))),
        epilogue_cycles_(0.5 * width_ * layer.epilogue_instructions(flow) +
                         48 * static_cast<double>(std::min<std::int64_t>(width_, layer.filters)) *
                             layer.scatter_cycles(flow)) {
    const Values streams = flow.streams(flow.inputs({layer.image}), flow[layer.image].dims);
    for (const ValueId id : streams) {
      const Dims strides = broadcast_strides(flow[id], flow[layer.image].rank());
      is_planar_ = strides.back() < strides[1];
      held_registers_ += ceil_div(element_bytes(flow[id].type), 4);
    }
  }

  std::int64_t octets() const { return layer_.window.y.taps * ceil_div(layer_.window.x.taps * pixel_size_, 8); }
  std::int64_t filter_tiles() const { return ceil_div(layer_.filters, width_); }

  std::int64_t pixels(const StemShape& shape) const { return down_.reach(shape.rows) * across_.reach(shape.columns); }
  std::int64_t patch_rows(const StemShape& shape) const { return layer_.window.y.reach(down_.reach(shape.rows)); }
  std::int64_t patch_columns(const StemShape& shape) const {
    return layer_.window.x.reach(across_.reach(shape.columns));
  }
  std::int64_t tiles(const StemShape& shape) const {
    return layer_.samples * ceil_div(down_.output, shape.rows) * ceil_div(across_.output, shape.columns);
  }

  /// The elements of a patch that each thread copies.
  std::int64_t passes(const StemShape& shape) const {
    const std::int64_t row = patch_columns(shape) * layer_.channels;
    const std::int64_t span = std::min<std::int64_t>(row, shape.threads());
    return ceil_div(row, span) * ceil_div(patch_rows(shape), shape.threads() / span);
  }

  /// With it, a tile's next row of windows starts in about the bank after the last window's.
  std::int64_t pitch(const StemShape& shape) const {
    constexpr std::int64_t banks = 64;  // in elements
    const Slides& window = layer_.window;
    const std::int64_t least = round_up(patch_columns(shape) * pixel_size_, 2);
    const std::int64_t wanted = across_.reach(shape.columns) * window.x.stride * pixel_size_;
    const auto gap = [&](std::int64_t size) { return (size * window.y.stride + banks - wanted % banks) % banks; };
    std::int64_t best = least;
    for (std::int64_t size = least; size < least + banks; size += 2) best = gap(size) < gap(best) ? size : best;
    return best;
  }

  std::int64_t shared_bytes(const StemShape& shape) const {
    return ceil_div(octets(), 8) * width_ * 128 + round_up(pixels(shape), 64) * staged_line_bytes(width_) +
           (patch_rows(shape) * pitch(shape) + 8) * 2;
  }

  bool fits(const StemShape& shape, const Gpu& gpu) const {
    constexpr std::int64_t spare_registers = 24, reserved_bytes = 1024;
    return passes(shape) * held_registers_ <= spare_registers &&
           (shared_bytes(shape) + reserved_bytes) * shape.residents <=
               static_cast<std::int64_t>(gpu.shared_memory_per_block);
  }

  Struct config(const Dataflow& flow, const StemShape& shape) const {
    Struct config("Config");
    config.constant("samples", layer_.samples);
    add_both_axes(config, "taps", layer_.window, &Slide::taps);
    add_both_axes(config, "stride", layer_.window, &Slide::stride);
    add_both_axes(config, "padding", layer_.window, &Slide::padding);
    return config.type("T", flow[layer_.image].type)
        .constant("channels", layer_.channels)
        .constant("height", layer_.window.y.input)
        .constant("width", layer_.window.x.input)
        .constant("is_planar", is_planar_)
        .constant("pixel_size", pixel_size_)
        .constant("pitch", pitch(shape))
        .constant("dilation_y", layer_.window.y.dilation)
        .constant("filters", layer_.filters)
        .constant("warpgroups", shape.warpgroups)
        .constant("rows", down_.reach(shape.rows))
        .constant("columns", across_.reach(shape.columns))
        .constant("tiles_y", ceil_div(down_.output, shape.rows))
        .constant("tiles_x", ceil_div(across_.output, shape.columns))
        .constant("step_y", shape.rows * down_.stride)
        .constant("step_x", shape.columns * across_.stride)
        .constant("border_y", down_.padding)
        .constant("border_x", across_.padding);
  }

  Layer layer_;
  Slide down_, across_;  // the pooling's window, or one of a single pixel
  std::int64_t pixel_size_;
  int width_;
  double epilogue_cycles_;  // of a slab
  bool is_planar_ = false;
  std::int64_t held_registers_ = 0;  // for each element that waits to be copied
};

}  // namespace weft::detail::jit
