// A forward convolution with one filter for each channel, and its pointwise epilogue. cuDNN fuses nothing into these,
// and beyond 5 x 5 taps runs them some thirty times too slowly.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engines/jit/codegen/body.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/window.hpp"

namespace weft::detail::jit {

/// A block takes a band of channel vectors, whose filters it holds in shared memory. A thread makes a run of
/// neighbours on the last axis, so that each vector which it loads serves several of them.
class Depthwise {
 public:
  static bool serves(const Dataflow& flow) {
    const Node& node = flow.producer(flow.anchors().front());
    const auto* op = node.op.as<Convolution>();
    if (op == nullptr || op->pass != Convolution::Pass::fprop || node.compute != f32) return false;
    const Value& image = flow[node.inputs[0]];
    const Value& weight = flow[node.inputs[1]];
    return image.elements() > 0 && strides_of(image)[1] == 1 && image.dim(1) > 1 && weight.dim(0) == image.dim(1) &&
           weight.dim(1) == 1 && weight.dim(-1) <= longest_row && weight.elements() / weight.dim(0) <= most_taps;
  }

  Depthwise(const Dataflow& flow, int longest_run)
      : flow_(flow),
        result_(flow.anchors().front()),
        node_(flow.producer(result_)),
        window_(node_.op.as<Convolution>()->window),
        taps_(spatial_dims(flow[node_.inputs[1]].dims)),
        source_(image_space(flow[node_.inputs[0]].dims, "sample", "channel", "x")) {
    const Value& image = flow[node_.inputs[0]];
    source_.widen_for(image, std::min(max_width, widest_access / element_bytes(image.type)));
    const std::int64_t row = flow[result_].dim(-1);
    const bool neighbours_share = window_.dilation.back() == 1 && window_.stride.back() < taps_.back();
    run_ = neighbours_share ? ceil_div(row, ceil_div(row, longest_run)) : 1;
    const std::int64_t vectors = ceil_div(source_.length(), source_.width);
    bands_ = ceil_div(vectors, widest_band);
    band_ = ceil_div(vectors, bands_);
  }

  std::string label() const { return text("depthwise, width ", source_.width, ", runs of ", run_); }
  int width() const { return source_.width; }

  Program program() const {
    constexpr std::string_view skeleton = R"cuda(
constexpr int width = $width, run = $run, row_taps = $row_taps, stride = $stride;
constexpr u32 band = $band, taps = $taps, places = threads / band;
SHARED f32 filters[taps][width][band];
const Index first_channel = block % $bands * band * width;
for (u32 item = thread; item < taps * band * width; item += threads) {
  const u32 tap = item % taps, own = item / taps;
  const Index channel = first_channel + own;
  $tap_coordinates
  filters[tap][own % width][own / width] = channel < $channels ? to<f32>(at.p$weight[$weight_offset]) : 0;
}
barrier();

const u32 vector = thread % band;
const Index index = block / $bands * places + thread / band, channel = first_channel + vector * width;
if (thread >= places * band || index >= $count || channel >= $channels) return;
$coordinates
const int lanes = lanes_at<$channels, width, $reach>(channel);
Lanes<f32, width> sums[run] = {};
for (Index line = 0; line < taps / row_taps; ++line) {
  $line_coordinates
  $line_positions
  if (!inside) continue;
  EACH(column, (run - 1) * stride + row_taps) {
    const Index x$last = segment * run * $step + Index(column) * $dilation - $padding;
    $vector_type pixel = {};
    if (x$last < $row) $load
    EACH(j, run) {
      const int tap = column - j * stride;
      if (tap < 0 || tap >= row_taps) continue;
      EACH(i, width) sums[j][i] += to<f32>(pixel[i]) * filters[line * row_taps + tap][i][vector];
    }
  }
}
EACH(j, run) {
  const Index y$last = segment * run + j;
  if (y$last >= $result_row) break;
  const Lanes<f32, width> r$id = sums[j];
  $epilogue
}
)cuda";
    Space target = image_space(flow_[result_].dims, "sample", "channel", "y");
    target.width = source_.width;
    std::vector<Coordinate> coordinates = numbered("y", spatial_dims(target.dims));
    coordinates.back() = {"segment", ceil_div(target.dims.back(), run_)};
    coordinates.insert(coordinates.begin(), {"sample", target.dims[0]});
    const Value& weight = flow_[node_.inputs[1]];
    const Space filters = filter_space(weight);
    const Body reader(flow_, source_);

    const std::string statements =
        fill(skeleton, {{"width", source_.width},
                        {"run", run_},
                        {"row_taps", taps_.back()},
                        {"stride", run_ > 1 ? window_.stride.back() : 0},
                        {"step", window_.stride.back()},
                        {"band", band_},
                        {"bands", bands_},
                        {"taps", element_count(taps_)},
                        {"tap_coordinates", unflatten("tap", numbered("t", taps_))},
                        {"channels", source_.length()},
                        {"weight", node_.inputs[1]},
                        {"weight_offset", filters.offset(filters.strides(weight))},
                        {"count", count_of(coordinates)},
                        {"coordinates", unflatten("index", coordinates)},
                        {"reach", round_up(source_.length(), source_.width)},
                        {"line_coordinates", unflatten("line", numbered("t", {taps_.begin(), taps_.end() - 1}))},
                        {"line_positions", tap_positions(outer_window(), source_.dims)},
                        {"last", rank(taps_) - 1},
                        {"dilation", window_.dilation.back()},
                        {"padding", window_.padding.back()},
                        {"vector_type", reader.vector_type(node_.inputs[0])},
                        {"row", source_.dims.back()},
                        {"load", reader.load(node_.inputs[0], "pixel")},
                        {"result_row", target.dims.back()},
                        {"id", result_},
                        {"epilogue", Body(flow_, target).evaluate(flow_.outputs())}});
    Program program = start_program(flow_);
    program.add_stage({"weft_depthwise", bands_ * ceil_div(count_of(coordinates), threads / band_), threads},
                      statements);
    return program;
  }

 private:
  static constexpr int threads = 128;
  static constexpr std::int64_t widest_band = 8;   // vectors, which fill a cache line
  static constexpr std::int64_t longest_row = 15;  // taps, which are unrolled
  static constexpr std::int64_t most_taps = 176;   // so that a band's filters fit 44 KiB

  /// [channels, 1, taps...] by `channel` and the taps' coordinates.
  static Space filter_space(const Value& weight) {
    Space space = image_space(weight.dims, "channel", "0", "t");
    space.groups.pop_back();
    return space;
  }

  /// Without the last axis.
  Window outer_window() const {
    Window outer = window_;
    outer.stride.pop_back();
    return outer;
  }

  const Dataflow& flow_;
  ValueId result_;
  const Node& node_;
  const Window& window_;
  Dims taps_;
  Space source_;
  std::int64_t run_ = 1;
  std::int64_t band_ = 1;
  std::int64_t bands_ = 1;
};

inline Offer offer_depthwise(Variants variants) {
  for (const int run : {4, 8, 2}) {
    const Depthwise kernel(variants.flow(), run);
    variants.add(kernel.label(), kernel.width() > 2 ? 1.15 : 2,
                 [run](const Dataflow& step) { return Depthwise(step, run).program(); });
  }
  return variants.offer();
}

}  // namespace weft::detail::jit
