// The ways to spread a recurrent layer over the GPU, and how long a step takes in each.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/engines/cuda.hpp"
#include "weft/engines/step.hpp"
#include "weft/ops/recurrent_form.hpp"

namespace weft::detail::jit {

/// The names are those of device/recurrent/layer.cuh.
struct RecurrentShape {
  static constexpr int most_warps = 8;  // then each thread may have all its 255 registers
  static constexpr int chunk_bytes = 64;
  static constexpr int team_units = 8;

  RecurrentForm form;
  DataType element = f32;
  DataType compute = f32;
  std::int64_t batch = 0;  ///< The largest, if it is ranged.
  std::int64_t hidden = 0;

  bool has_tensor_cores = false;
  int rows = 1;   ///< The sequences of a group.
  int teams = 1;  ///< A block's warps are `teams` across the units, by `splits` across the columns.
  int splits = 1;
  std::int64_t peers = 1;  ///< The blocks of a group. With more than one, all blocks must run at once.

  int threads() const { return 32 * teams * splits; }
  int units() const { return team_units * teams; }
  std::int64_t tiles() const { return ceil_div(batch, rows); }
  std::int64_t groups() const { return form.directions() * tiles(); }
  std::int64_t passes() const { return ceil_div(hidden, peers * units()); }
  std::int64_t chunks() const { return ceil_div(hidden * element_bytes(element), chunk_bytes); }

  /// The chunks of one warp.
  std::int64_t share() const { return ceil_div(chunks(), splits); }

  /// Of a group's state, with its padding.
  std::int64_t state_bytes() const { return splits * share() * rows * chunk_bytes; }

  int shared_bytes() const { return splits * rows * (form.gates() * units() + 8) * element_bytes(compute); }

  /// Whether the weights take at most half of a thread's registers, and leave enough for the units that it advances.
  bool is_resident() const { return passes() == 1 && share() * form.gates() <= 32 && rows * units() <= 2 * threads(); }

  /// The chunks that are loaded together, into a quarter of the registers.
  std::int64_t depth() const {
    const int vectors = (has_tensor_cores ? rows / 8 : rows) + (is_resident() ? 0 : form.gates());
    std::int64_t count = std::max((is_resident() ? 16 : 32) / vectors, 1);
    while (share() % count != 0) --count;
    return count;
  }

  /// A rough time for one step, from an H100's latencies and one multiprocessor's rates. It only ranks shapes.
  double microseconds(const Gpu& gpu) const {
    constexpr double exchange = 1.3, pass_latency = 0.4, load_latency = 0.3, bytes_rate = 50e3, units_rate = 2e3;
    const auto real = [](std::int64_t count) { return static_cast<double>(count); };
    const double weights = real(std::int64_t{form.gates()} * units() * hidden);
    const double bytes = real(state_bytes()) + (is_resident() ? 0 : weights * element_bytes(element));
    const double products_rate = (has_tensor_cores ? 2e6 : 1e5) * std::min(teams * splits, 4) / 4;
    const double pass = pass_latency + load_latency * real(share() / depth()) + bytes / bytes_rate +
                        weights * rows / products_rate + rows * units() / units_rate;
    return (peers > 1 ? exchange : 0) + pass * real(passes() * ceil_div(groups() * peers, gpu.multiprocessors));
  }

  std::string label() const {
    return text("recurrence", has_tensor_cores ? " on tensor cores" : "", is_resident() ? ", resident weights" : "",
                ", ", rows, " x ", units(), " in groups of ", peers);
  }
};

/// The shapes for a `Recurrence` with elements, the likely fastest first.
inline std::vector<RecurrentShape> recurrent_shapes(const Ir& ir, const Node& node, const Gpu& gpu) {
  constexpr int most_shared_bytes = 48 << 10;
  const Value& sums = ir[node.inputs[Recurrence::sums]];
  RecurrentShape shape{*node.op.as<Recurrence>(), sums.type, node.compute, symbols_of(ir)(sums.dim(1)).most(),
                       ir[node.inputs[Recurrence::weight]].dim(1)};
  std::vector<RecurrentShape> shapes;
  for (shape.rows = 1; shape.rows <= 32; shape.rows *= 2) {
    shape.has_tensor_cores = shape.rows >= 16;
    if (shape.has_tensor_cores && !(is_half(shape.element) && gpu.architecture >= 80)) break;
    if (shape.rows >= 2 * shape.batch && shape.rows != 16) continue;
    for (shape.teams = 1; shape.teams <= RecurrentShape::most_warps; shape.teams *= 2) {
      if (shape.teams > 1 && shape.units() >= 2 * shape.hidden) break;
      shape.splits = RecurrentShape::most_warps / shape.teams;
      while (shape.splits > 1 && (shape.splits >= 2 * shape.chunks() || shape.shared_bytes() > most_shared_bytes)) {
        shape.splits /= 2;
      }
      // A block for each multiprocessor at most, and no more of them than shorten the longest one's work.
      for (const std::int64_t most : {gpu.multiprocessors / shape.groups(), std::int64_t{1}}) {
        shape.peers = std::max<std::int64_t>(most, 1);
        shape.peers = ceil_div(shape.hidden, shape.passes() * shape.units());
        shapes.push_back(shape);
        if (shape.peers == 1) break;
      }
    }
  }
  sort_by(shapes, [&](const RecurrentShape& each) { return each.microseconds(gpu); });
  return shapes;
}

}  // namespace weft::detail::jit
