// A forward convolution with one filter for each channel, and its pointwise epilogue. cuDNN fuses nothing into these,
// and beyond 5 x 5 taps runs them some thirty times too slowly.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/window.hpp"

namespace weft::detail::jit {

/// The sizes of a block's band of channel vectors, and of a thread's run of neighbours on the last axis.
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

  Depthwise(const Dataflow& flow, int longest_run)
      : flow_(flow),
        result_(flow.anchors().front()),
        node_(flow.producer(result_)),
        window_(node_.op.as<Convolution>()->window),
        taps_(spatial_dims(flow[node_.inputs[1]].dims)),
        source_(image_space(flow[node_.inputs[0]].dims)) {
    const Value& image = flow[node_.inputs[0]];
    source_.widen_for(image, std::min(max_width, widest_access / element_bytes(image.type)));
    const std::int64_t row = flow.symbols()(flow[result_].dim(-1)).most();
    const bool neighbours_share = window_.dilation.back() == 1 && window_.stride.back() < taps_.back();
    run_ = neighbours_share ? ceil_div(row, ceil_div(row, longest_run)) : 1;
    const std::int64_t vectors = ceil_div(source_.length(), source_.width);
    bands_ = ceil_div(vectors, widest_band);
    band_ = ceil_div(vectors, bands_);
  }

  std::string label() const { return text("depthwise, width ", source_.width, ", runs of ", run_); }
  int width() const { return source_.width; }

  Program program() const {
    const Space target = image_space(flow_[result_].dims, source_.width);
    const Symbols& symbols = flow_.symbols();
    std::vector<SymInt> runs = pixel_sizes(symbols, target.dims);
    runs.back() = ceil_div(runs.back(), run_);
    const SymInt run_count = std::accumulate(runs.begin(), runs.end(), SymInt(1), std::multiplies());

    Program program = start_program(flow_, {"window/depthwise.cuh"});
    program.define(Struct("Config")
                       .constant("threads", threads)
                       .constant("channels", source_.length())
                       .constant("band", band_)
                       .constant("bands", bands_)
                       .constant("run", run_)
                       .type("Window", define_window(program, symbols, window_, taps_, source_.dims, target.dims))
                       .type("Row", text("Axis", rank(taps_) - 1))
                       .member(grid_function("runs", runs)));
    program.define(image_operand("Filter", flow_, node_.inputs[1], 1));
    program.define(image_operand("Image", flow_, node_.inputs[0], source_.width));
    program.define(functor_struct("Epilogue", flow_, {.space = target, .given = {result_}, .stored = flow_.outputs()}));
    program.add_kernel({"weft_depthwise", bands_ * ceil_div(run_count, threads / band_), threads},
                       "depthwise_convolution<Config, Filter, Image, Epilogue>");
    return program;
  }

 private:
  static constexpr int threads = 128;
  static constexpr std::int64_t widest_band = 8;   // vectors, which fill a cache line
  static constexpr std::int64_t longest_row = 15;  // taps, which are unrolled
  static constexpr std::int64_t most_taps = 176;   // so that a band's filters fit 44 KiB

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
