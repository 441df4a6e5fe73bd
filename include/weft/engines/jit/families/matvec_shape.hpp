// How threads share out a matmul of a few rows, whose time is that of reading its weight.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/engines/jit/codegen/body.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/ops/fused_matmul.hpp"

namespace weft::detail::jit {

/// x [m, k] times a weight [k, n], or two. Only m is never ranged.
struct Matvec {
  ValueId x, weight, product;
  std::int64_t m, k;
  std::int64_t n;    ///< The columns of one set.
  int sets;          ///< Two for two weights, and for the two halves of the heads that a rotary embedding turns.
  bool is_normed;    ///< Whether x goes through an RMS norm.
  bool along_k;      ///< Whether the weight is contiguous along k, as [out, in] is; else it is along n.
  Space space;       ///< Of the weight, with vectors where it is contiguous.
  int vector_bytes;  ///< Of the weight.

  int k_width() const { return along_k ? space.width : 1; }
  std::int64_t k_vectors() const { return ceil_div(k, k_width()); }
  /// The sums for one row and column: one for each set, and x's squares.
  int terms() const { return sets + (is_normed ? 1 : 0); }
};

/// Nothing unless the weight is contiguous along k or along n.
inline std::optional<Space> weight_space(const Dataflow& flow, ValueId id) {
  const Value& weight = flow[id];
  const Group k{"k", {weight.rank() - 2}};
  const Group n{"n", {weight.rank() - 1}};
  const Dims strides = broadcast_strides(weight, weight.rank());
  const bool along_k = strides[k.axes.front()] == 1;
  if (!along_k && strides.back() != 1) return std::nullopt;
  Space space{weight.dims, along_k ? std::vector{n, k} : std::vector{k, n}};
  space.widen_for(weight, flow.width_limit({id}));
  return space;
}

/// Nothing if the step's contraction is not of that kind.
inline std::optional<Matvec> matvec_of(const Dataflow& flow) {
  const ValueId product = flow.anchors().front();
  const Node& node = flow.producer(product);
  if (!is_dense_matmul(node.op) || node.op.as<ResidualMatmul>() != nullptr || node.compute != f32) return std::nullopt;
  const Value& x = flow[node.inputs[0]];
  const Value& weight = flow[node.inputs[1]];
  if (!has_few_rows(x, weight) || strides_of(x).back() == 0) return std::nullopt;
  if (node.op.is_compound() && !has_matvec_rows(x)) return std::nullopt;
  const ValueId last = node.inputs[weight_count(node.op)];
  const std::optional<Space> space = weight_space(flow, node.inputs[1]);
  const std::optional<Space> last_space = weight_space(flow, last);
  if (!space || !last_space || flow[last].type != weight.type || last_space->width != space->width ||
      last_space->indices() != space->indices()) {
    return std::nullopt;
  }
  const bool along_k = space->groups.back().index == "k";
  const std::int64_t n = weight.dim(-1);
  const auto* rotary = without_norm(node.op).as<RotaryMatmul>();
  if (rotary != nullptr) {
    const bool halves_hold_vectors = along_k || rotary->head / 2 % space->width == 0;
    if (!flow.symbols()(n).is_constant() || n % rotary->head != 0 || !halves_hold_vectors) return std::nullopt;
  }
  return Matvec{.x = node.inputs[0],
                .weight = node.inputs[1],
                .product = product,
                .m = x.elements() / x.dim(-1),
                .k = x.dim(-1),
                .n = rotary != nullptr ? n / 2 : n,
                .sets = rotary != nullptr ? 2 : weight_count(node.op),
                .is_normed = node.op.as<NormedMatmul>() != nullptr,
                .along_k = along_k,
                .space = *space,
                .vector_bytes = space->width * element_bytes(weight.type)};
}

/// The names are those of device/gemm/gemv.cuh.
struct MatvecShape {
  std::int64_t members = 1;
  std::int64_t teams = 1;
  std::int64_t columns = 1;
  std::int64_t depth = 1;
  std::int64_t splits = 1;
  Caching caching = Caching::bypass_l1;  ///< Of the weight, which leaves L1 to x.

  int threads() const { return static_cast<int>(members * teams); }
  std::int64_t chunks(const Matvec& p) const { return ceil_div(p.k_vectors(), members * depth); }
  std::int64_t column_blocks(const Matvec& p) const { return ceil_div(p.n, teams * columns); }

  /// As many threads as leave each the registers for its sums and for a whole chunk.
  int resident_threads(const Matvec& p) const {
    const std::int64_t vector = ceil_div(p.vector_bytes, 4);
    const std::int64_t left = p.m + (p.is_normed ? 1 : 0);  // the rows of x, and the norm's scale
    const std::int64_t step = p.along_k ? (p.sets * columns + left) * vector : p.sets * vector + left;
    return depth * step + p.m * columns * p.terms() <= 40 ? saturating_residents : saturating_residents / 2;
  }

  std::string label(const Matvec& p) const {
    return text("matvec along ", p.along_k ? "k, " : "n, ", teams, " x ", members, " threads, ", depth, " x ", columns,
                splits > 1 ? text(", split ", splits) : "", caching == Caching::evict_first ? ", evict_first" : "");
  }
};

/// Picks shapes for one matvec. A small weight should be in flight all at once, and a large one needs tens of
/// kilobytes in flight on each multiprocessor.
class MatvecShapes {
 public:
  MatvecShapes(const Matvec& matvec, const Target& target) : p_(matvec), target_(target) {}

  /// The best guess comes first.
  std::vector<MatvecShape> all() const {
    std::vector<MatvecShape> shapes = p_.along_k ? along_k() : along_n();
    if (p_.vector_bytes == widest_access && weight_bytes() >= 64 * target_.saturating_threads()) {
      shapes.push_back(shapes.front());
      shapes.back().caching = Caching::evict_first;
    }
    return shapes;
  }

 private:
  /// A multiprocessor reads about this much in the time of a second launch.
  static constexpr std::int64_t launch_bytes = 128 << 10;

  std::int64_t multiprocessors() const { return target_.gpu.multiprocessors; }
  std::int64_t weight_bytes() const { return p_.sets * p_.k * p_.n * p_.vector_bytes / p_.space.width; }

  /// The loads that keep 64 bytes of a thread in flight, or as much of it as narrow ones can, for each set.
  std::int64_t loads() const { return std::min(64 / p_.vector_bytes, 16) / p_.sets; }

  bool needs_split(const MatvecShape& shape) const {
    return shape.column_blocks(p_) < multiprocessors() && weight_bytes() > launch_bytes * shape.column_blocks(p_);
  }

  /// With chunks of even size and at most `depth`, and split over blocks if asked.
  MatvecShape finished(MatvecShape shape, std::int64_t depth, bool is_split) const {
    const std::int64_t steps = ceil_div(p_.k_vectors(), shape.members);
    shape.depth = ceil_div(steps, ceil_div(steps, std::max<std::int64_t>(depth, 1)));
    if (is_split) {
      const std::int64_t wanted = shape.resident_threads(p_) * multiprocessors() / shape.threads();
      const std::int64_t turns =
          ceil_div(shape.chunks(p_), std::max<std::int64_t>(wanted / shape.column_blocks(p_), 1));
      shape.splits = ceil_div(shape.chunks(p_), turns);
    }
    return shape;
  }

  /// A thread's columns share each load of x, so it takes more of them the more rows there are, and for a norm.
  std::vector<MatvecShape> along_k() const {
    const std::int64_t sharers = std::clamp<std::int64_t>(power_of_two_from(p_.m), p_.is_normed ? 2 : 1, 4);
    std::int64_t columns = ceil_div(sharers, p_.sets);
    while (columns > 1 && p_.n < 2 * columns * multiprocessors()) columns /= 2;
    const std::int64_t depth = loads() / std::max(columns, p_.m / 2);
    std::vector<MatvecShape> shapes = {along_k(columns, depth), along_k(columns, depth / 2)};
    if (p_.m <= 4) {
      shapes.push_back(along_k(2 * columns, depth));
      shapes.push_back(along_k(columns, 2 * depth));
    }
    return shapes;
  }

  /// Members are neighbours. A team is a warp, or more where that helps to fill the GPU.
  MatvecShape along_k(std::int64_t columns, std::int64_t depth) const {
    MatvecShape shape{.members = std::min<std::int64_t>(power_of_two_from(p_.k_vectors()), 32), .columns = columns};
    while (shape.members < 256 && p_.k_vectors() > shape.members * std::max<std::int64_t>(depth, 1) &&
           ceil_div(p_.n, columns) * shape.members < target_.saturating_threads()) {
      shape.members *= 2;
    }
    shape.teams = std::max<std::int64_t>(128 / shape.members, 1);
    return finished(shape, depth, needs_split(shape));
  }

  /// Wide blocks read whole cache lines. Narrow ones read sectors, and are more, which may save the split.
  std::vector<MatvecShape> along_n() const {
    const std::int64_t depth = p_.m <= 2 ? loads() : loads() / 2;
    const MatvecShape wide = block_of(std::min(128 / p_.vector_bytes, 32), 256);
    MatvecShape narrow = wide;
    while (narrow.teams * p_.vector_bytes > 32 && narrow.column_blocks(p_) < multiprocessors()) {
      narrow = block_of(narrow.teams / 2, 512);
    }
    const bool is_few = narrow.column_blocks(p_) <= multiprocessors();
    std::vector<MatvecShape> shapes = {finished(narrow, is_few ? 2 * depth : depth, false), finished(wide, depth, true),
                                       finished(narrow, is_few ? depth : 2 * depth, false)};
    if (needs_split(narrow)) std::swap(shapes[0], shapes[1]);
    return shapes;
  }

  /// Teams are neighbours.
  MatvecShape block_of(std::int64_t teams, int threads) const {
    return {std::clamp(power_of_two_from(p_.k), 32 / teams, threads / teams), teams, p_.space.width};
  }

  const Matvec& p_;
  const Target& target_;
};

}  // namespace weft::detail::jit
