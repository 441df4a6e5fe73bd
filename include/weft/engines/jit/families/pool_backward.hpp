// A pooling's gradient, with the pointwise work after it. A thread gathers one vector of the image's gradient from the
// windows that hold it, so no two threads write one place. For a maximum, a launch before that notes each window's
// winning tap in the workspace.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engines/jit/families/pool.hpp"

namespace weft::detail::jit {

class PoolBackwardWriter {
 public:
  explicit PoolBackwardWriter(const Dataflow& flow)
      : flow_(flow),
        result_(flow.anchors().front()),
        node_(flow.producer(result_)),
        pool_(*pool_of(node_)),
        image_(image_space(flow[result_].dims, "sample", "channel", "x")),
        pooled_(image_space(flow[node_.inputs[PoolBackward::dy]].dims, "sample", "channel", "y")),
        program_(start_program(flow)) {
    image_.width = pooled_.width = pool_space(flow, result_, max_width).width;
  }

  Program write() && {
    if (pool_.mode == ReductionMode::max) add_stage("weft_pool_winners", pooled_, "y", find_winners());
    add_stage("weft_pool_backward", image_, "x", gather());
    return std::move(program_);
  }

 private:
  void add_stage(const std::string& name, const Space& space, std::string_view prefix, const std::string& statements) {
    constexpr int threads = 256;
    const std::vector<Coordinate> coordinates = pool_coordinates(flow_, result_, space, prefix);
    const std::string winners = text("using Tap = ", tap_bytes() == 1 ? "unsigned char" : "u64",
                                     ";\nauto* winners = reinterpret_cast<Lanes<Tap, width>*>(at.workspace);\n");
    program_.add_stage({name, ceil_div(count_of(coordinates), threads), threads, saturating_residents},
                       locate_pool_thread(coordinates, space) + winners + statements);
  }

  int tap_bytes() const { return element_count(pool_.taps) < 256 ? 1 : 8; }
  static std::int64_t unrolling(const Dims& taps) { return element_count(taps) <= 16 ? element_count(taps) : 4; }

  /// A window that holds only padding gets a tap that it does not have.
  std::string find_winners() {
    constexpr std::string_view skeleton = R"cuda(
Lanes<$type, width> best = {};
Lanes<Tap, width> winner;
EACH(i, width) winner[i] = $taps;
bool is_first = true;
#pragma unroll $unroll
for (Index tap = 0; tap < $taps; ++tap) {
  $tap_coordinates
  $positions
  $compare
  if (inside) is_first = false;
}
winners[index] = winner;
)cuda";
    const ValueId x = node_.inputs[PoolBackward::input];
    const Body body(flow_, image_);
    const std::string compare = fill(
        "if (inside && (is_first || (best[i] == best[i] && !($x <= best[i])))) best[i] = $x, winner[i] = Tap(tap);",
        {{"x", body.read(x, node_.compute)}});
    const std::int64_t windows = count_of(pool_coordinates(flow_, result_, pooled_, "y"));
    program_.workspace_bytes = round_up(windows * pooled_.width * tap_bytes(), workspace_alignment);
    return fill(skeleton, {{"type", node_.compute},
                           {"taps", element_count(pool_.taps)},
                           {"unroll", unrolling(pool_.taps)},
                           {"tap_coordinates", unflatten("tap", numbered("t", pool_.taps))},
                           {"positions", tap_positions(pool_.window, image_.dims)},
                           {"compare", body.evaluate({}, {x}, compare)}});
  }

  std::string gather() const {
    constexpr std::string_view skeleton = R"cuda(
Lanes<$type, width> r$id = {};
#pragma unroll $unroll
for (Index turn = 0; turn < $turns; ++turn) {
  $turn_coordinates
  $taps
  $positions
  if (inside && $tap_exists) {
    $weigh
    $take
  }
}
$epilogue
)cuda";
    // Without dilation, the taps that can reach a position lie a stride apart.
    const Window& window = pool_.window;
    Dims turns;
    std::string taps;
    std::string tap_exists = "true";
    for (int axis = 0; axis < rank(pool_.taps); ++axis) {
      const std::int64_t step = window.dilation[axis] == 1 ? window.stride[axis] : 1;
      turns.push_back(ceil_div(pool_.taps[axis], step));
      taps += fill("const Index t$axis = (x$axis + $padding) % $step + k$axis * $step;\n",
                   {{"axis", axis}, {"padding", window.padding[axis]}, {"step", step}});
      tap_exists += text(" && t", axis, " < ", pool_.taps[axis]);
    }
    const ValueId dy = node_.inputs[PoolBackward::dy];
    const Body body(flow_, pooled_);
    const bool is_max = pool_.mode == ReductionMode::max;
    const std::string take = fill(is_max ? "if (winner[i] == tap) r$id[i] += $dy;" : "r$id[i] += $dy * share;",
                                  {{"id", result_}, {"dy", body.read(dy, node_.compute)}});
    return fill(skeleton, {{"type", node_.compute},
                           {"id", result_},
                           {"unroll", unrolling(turns)},
                           {"turns", element_count(turns)},
                           {"turn_coordinates", unflatten("turn", numbered("k", turns))},
                           {"taps", taps},
                           {"positions", reader_positions(window, pooled_.dims)},
                           {"tap_exists", tap_exists},
                           {"weigh", is_max ? look_up_winner() : count_taps()},
                           {"take", body.evaluate({}, {dy}, take)},
                           {"epilogue", Body(flow_, image_).evaluate(flow_.outputs())}});
  }

  /// Defines `winner` for the window at `y`, and `tap`.
  std::string look_up_winner() const {
    return text("const Index tap = ", flatten(numbered("t", pool_.taps)), ";\nconst auto winner = winners[",
                flatten(pool_coordinates(flow_, result_, pooled_, "y")), "];\n");
  }

  /// Defines `share`: what each tap of the window at `y` gets of its gradient.
  std::string count_taps() const {
    constexpr std::string_view along_axis = R"cuda(
Index seen$axis = $taps;
for (Index t = 0; $skips_padding && t < $taps; ++t) seen$axis -= y$axis * $stride + t * $dilation - $padding >= $size;
)cuda";
    const Window& window = pool_.window;
    std::string code;
    std::string count = "1";
    for (int axis = 0; axis < rank(pool_.taps); ++axis) {
      code += fill(along_axis, {{"axis", axis},
                                {"taps", pool_.taps[axis]},
                                {"skips_padding", !pool_.count_padding && window.total_padding(axis) > 0},
                                {"stride", window.stride[axis]},
                                {"dilation", window.dilation[axis]},
                                {"padding", window.padding[axis]},
                                {"size", image_.dims[spatial_start + axis]}});
      count += text(" * seen", axis);
    }
    return text(code, "const auto share = 1 / ", node_.compute, '(', count, ");\n");
  }

  const Dataflow& flow_;
  ValueId result_;
  const Node& node_;
  const Pool& pool_;
  Space image_;
  Space pooled_;
  Program program_;
};

inline Offer offer_pool_backward(Variants variants) {
  const Dataflow& flow = variants.flow();
  const ValueId result = flow.anchors().front();
  for (const ValueId id : flow.outputs()) {
    if (flow[id].dims != flow[result].dims) return decline(flow[id].name, " does not have the image's shape");
  }
  for (const ValueId id : flow.producer(result).inputs) {
    if (!flow[id].is_input()) return decline("it would compute ", flow[id].name, " anew for each window");
  }
  const int width = pool_space(flow, result, max_width).width;
  variants.add(text("pool backward, width ", width), 1.5,
               [](const Dataflow& step) { return PoolBackwardWriter(step).write(); });
  return variants.offer();
}

}  // namespace weft::detail::jit
