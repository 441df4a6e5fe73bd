// A forward convolution with one filter for each channel, and its pointwise epilogue. cuDNN fuses nothing into these,
// and beyond 5 x 5 taps runs them some thirty times too slowly.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/convolution_choice.hpp"
#include "weft/engines/jit/families/window.hpp"

namespace weft::detail::jit {

/// Limits on a thread's tile: its channels, and its pixels on the last axis and on the one before.
struct DepthwiseTile {
  int width;
  int run;
  int rows;
};

/// The sizes of a block's band of channel vectors, and of a thread's tile.
class Depthwise {
 public:
  static bool serves(const Dataflow& flow) {
    const Node& node = flow.producer(flow.anchors().front());
    const auto* op = node.op.as<Convolution>();
    if (op == nullptr || op->pass != Convolution::Pass::fprop || node.compute != f32) return false;
    const Value& image = flow[node.inputs[0]];
    const Value& weight = flow[node.inputs[1]];
    if (flow.symbols().is_ranged(weight.dims)) return false;
    return image.elements() > 0 && strides_of(image)[1] == 1 && image.dim(1) > 1 && weight.dim(0) == image.dim(1) &&
           weight.dim(1) == 1 && weight.dim(-1) <= longest_row && weight.elements() / weight.dim(0) <= most_taps;
  }

  Depthwise(const Dataflow& flow, const DepthwiseTile& most)
      : flow_(flow),
        result_(flow.anchors().front()),
        node_(flow.producer(result_)),
        window_(node_.op.as<Convolution>()->window),
        taps_(spatial_dims(flow[node_.inputs[1]].dims)),
        source_(image_space(flow[node_.inputs[0]].dims)),
        across_(rank(taps_) - 1),
        down_(std::max(across_ - 1, 0)) {
    const Value& image = flow[node_.inputs[0]];
    source_.widen_for(image, std::min(most.width, widest_access / element_bytes(image.type)));
    run_ = side(across_, most.run);
    rows_ = down_ != across_ ? side(down_, most.rows) : 1;
    const std::int64_t vectors = ceil_div(source_.length(), source_.width);
    bands_ = ceil_div(vectors, std::min(band_channels / source_.width, widest_band));
    band_ = ceil_div(vectors, bands_);
  }

  std::string label() const { return text("depthwise, width ", source_.width, ", tiles of ", rows_, " x ", run_); }
  int width() const { return source_.width; }

  /// Whether the sums, a widened line and a loaded one leave room in the registers. A single pixel always may spill.
  bool fits() const {
    const int bytes = element_bytes(flow_[node_.inputs[0]].type);
    const std::int64_t words =
        source_.width * (rows_ * run_ + columns()) + ceil_div(source_.width * bytes, 4) * columns();
    return words <= most_registers || rows_ * run_ == 1;
  }

  /// Of the instructions that the busiest warp scheduler issues. Up to a few warps, their latencies set the pace.
  std::int64_t cycles(const Gpu& gpu) const {
    constexpr std::int64_t per_load = 3;
    constexpr std::int64_t per_weight = 8;  // that a thread puts in shared memory
    constexpr std::int64_t per_store = 16;
    constexpr std::int64_t least_warps = 2;
    const std::int64_t taps = element_count(taps_);
    const std::int64_t instructions = lines() * columns() * (per_load + source_.width) +
                                      rows_ * taps * (ceil_div(source_.width, 4) + run_ * source_.width) +
                                      rows_ * run_ * (per_store + source_.width * flow_.cost(flow_.outputs())) +
                                      per_weight * taps * band_ * source_.width / threads;
    return instructions * std::max(ceil_div(blocks().most(), gpu.multiprocessors), least_warps);
  }

  Program program() const {
    const Space target = image_space(flow_[result_].dims, source_.width);
    const Symbols& symbols = flow_.symbols();
    const bool is_short = rows_ * run_ * element_count(taps_) * source_.width <= most_unrolled;
    Program program = start_program(flow_, {"window/depthwise.cuh"});
    program.define(Struct("Config")
                       .constant("threads", threads)
                       .constant("channels", source_.length())
                       .constant("band", band_)
                       .constant("bands", bands_)
                       .constant("run", run_)
                       .constant("rows", rows_)
                       .extent("filter_pitch", symbols(strides_of(flow_[node_.inputs[1]]).front()))
                       .extent("pixel_pitch", symbols(strides_of(flow_[node_.inputs[0]]).back()))
                       .constant("unroll", static_cast<int>(is_short ? lines() : 1))
                       .type("Window", define_window(program, symbols, window_, taps_, source_.dims, target.dims))
                       .type("Row", text("Axis", across_))
                       .type("Column", text("Axis", down_))
                       .member(grid_function("tiles", tiles())));
    program.define(image_operand("Filter", flow_, node_.inputs[1], 1));
    program.define(image_operand("Image", flow_, node_.inputs[0], source_.width));
    program.define(functor_struct("Epilogue", flow_, {.space = target, .given = {result_}, .stored = flow_.outputs()}));
    program.add_kernel({"weft_depthwise", blocks(), threads}, "depthwise_convolution<Config, Filter, Image, Epilogue>");
    return program;
  }

 private:
  static constexpr int threads = 128;              // a warp for each scheduler
  static constexpr int band_channels = 64;         // which fill a cache line
  static constexpr int widest_band = 32;           // vectors
  static constexpr std::int64_t longest_row = 15;  // taps, which are unrolled
  static constexpr std::int64_t most_taps = 176;   // so that a band's filters fit 48 KiB
  static constexpr std::int64_t most_registers = 140;
  static constexpr std::int64_t most_unrolled = 640;  // multiplications

  /// Of a tile, which divides the axis evenly. It is 1 where neighbours read nothing in common.
  std::int64_t side(int axis, int most) const {
    const std::int64_t size = flow_.symbols()(flow_[result_].dims[spatial_start + axis]).most();
    const bool neighbours_share = window_.dilation[axis] == 1 && window_.stride[axis] < taps_[axis];
    return neighbours_share ? ceil_div(size, ceil_div(size, most)) : 1;
  }

  /// What a tile reads.
  std::int64_t columns() const { return (run_ - 1) * window_.stride[across_] + taps_[across_]; }
  std::int64_t lines() const {
    Dims sizes = taps_;
    sizes[down_] += (rows_ - 1) * window_.stride[down_];
    sizes[across_] = 1;
    return element_count(sizes);
  }

  std::vector<SymInt> tiles() const {
    std::vector<SymInt> counts = pixel_sizes(flow_.symbols(), flow_[result_].dims);
    counts[1 + down_] = ceil_div(counts[1 + down_], rows_);
    counts[1 + across_] = ceil_div(counts[1 + across_], run_);
    return counts;
  }

  SymInt blocks() const {
    const std::vector<SymInt> counts = tiles();
    const SymInt all = std::accumulate(counts.begin(), counts.end(), SymInt(1), std::multiplies());
    return bands_ * ceil_div(all, threads / band_);
  }

  const Dataflow& flow_;
  ValueId result_;
  const Node& node_;
  const Window& window_;
  Dims taps_;
  Space source_;
  int across_;  // the last spatial axis
  int down_;    // the one before it, if there is one
  std::int64_t run_ = 1;
  std::int64_t rows_ = 1;
  std::int64_t band_ = 1;
  std::int64_t bands_ = 1;
};

inline Offer offer_depthwise(Variants variants) {
  const Dataflow& flow = variants.flow();
  std::vector<DepthwiseTile> tiles = {{4, 7, 2}, {8, 4, 2}, {4, 4, 4}, {4, 4, 2}, {8, 4, 1},
                                      {4, 8, 1}, {8, 2, 2}, {4, 4, 1}, {4, 2, 1}, {4, 1, 1}};
  std::erase_if(tiles, [&](const DepthwiseTile& tile) { return !Depthwise(flow, tile).fits(); });
  sort_by(tiles, [&](const DepthwiseTile& tile) { return Depthwise(flow, tile).cycles(variants.target().gpu); });
  tiles.resize(std::min<std::size_t>(tiles.size(), 6));
  const double roofline = roofline_microseconds(flow.step());
  for (const DepthwiseTile& tile : tiles) {
    const Depthwise kernel(flow, tile);
    const double issuing = 1.5 * static_cast<double>(kernel.cycles(variants.target().gpu)) / cycles_in_microsecond;
    const double factor = std::hypot(issuing + 0.5, roofline) / roofline;
    variants.add(kernel.label(), std::clamp(factor, kernel.width() > 2 ? 1.15 : 2, 0.95 * last_resort),
                 [tile](const Dataflow& step) { return Depthwise(step, tile).program(); });
  }
  return variants.offer();
}

}  // namespace weft::detail::jit
