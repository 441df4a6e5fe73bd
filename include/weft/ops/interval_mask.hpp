// Masks that give each query a few intervals of keys.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/ir/composition.hpp"
#include "weft/ops/count_up_to.hpp"
#include "weft/ops/reduction.hpp"
#include "weft/ops/score_graph.hpp"

namespace weft {

struct BlockMaskOptions {
  std::int64_t block_size_q = 128;
  std::int64_t block_size_kv = 128;
  std::string name = {};
};

/// The `mask_mod` with which a query sees the keys from each of its `starts` up to, and without, the matching one of
/// its `ends`. Both are integers [batch, heads, queries, intervals]. The heads are q's. The first two axes may be 1, or
/// be left out.
inline ScoreMod interval_mask(const Tensor& starts, const Tensor& ends,
                              SourceLocation where = SourceLocation::current()) {
  constexpr int most_intervals = detail::ScoreFunction::max_statements / 6;
  if (starts.rank() < 2 || starts.rank() > 4 || starts.dims() != ends.dims() || starts.dim(-1) == 0 ||
      starts.dim(-1) > most_intervals || starts.shape()[-1].is_ranged()) {
    detail::fail(ErrorCode::invalid_graph, where, ": interval_mask: \"", starts.name(), "\" and \"", ends.name(),
                 "\" must both be [batch, heads, queries, intervals], with a fixed count of 1 to ", most_intervals,
                 " intervals");
  }
  return [=](ScoreGraph& s) {
    using enum PointwiseMode;
    Tensor is_seen;
    for (std::int64_t interval = 0; interval < starts.dim(-1); ++interval) {
      std::vector<Operand> place = {s.batch, s.head, s.query, interval};
      place.erase(place.begin(), place.end() - starts.rank());
      const Tensor has_begun = s.pointwise(cmp_ge, s.key, s.load(starts, place, where));
      const Tensor is_inside =
          s.pointwise(logical_and, has_begun, s.pointwise(cmp_lt, s.key, s.load(ends, place, where)));
      is_seen = is_seen ? s.pointwise(logical_or, is_seen, is_inside) : is_inside;
    }
    return is_seen;
  };
}

namespace detail {

template <class Graph>
class IntervalMaskOps {
  using Where = SourceLocation;

 public:
  /// The `block_mask` that goes with `interval_mask(starts, ends)` on this many keys, as i8.
  Tensor interval_block_mask(const Tensor& starts, const Tensor& ends, const Dim& keys,
                             const BlockMaskOptions& options = {}, Where where = Where::current()) {
    using enum PointwiseMode;
    auto& g = static_cast<Graph&>(*this);
    const Composition call(g, {"interval_block_mask", {"starts", "ends"}, {}}, {starts, ends}, options.name, where);
    check(call.operands(), keys.size(), options);
    const auto apply = [&](PointwiseMode mode, const Operand& a, const Operand& b) {
      return g.pointwise(mode, a, b, {}, where);
    };
    const auto extreme = [&](ReductionMode mode, const Tensor& x) {
      return g.reduce(mode, x, {.axes = {-2}, .keep_dims = false}, where);
    };

    // As [batch, heads, blocks, queries of a block, intervals, 1]. The last query fills up the last block.
    const Dim queries = starts.shape()[-2];
    const Dim blocks = (queries + (options.block_size_q - 1)) / options.block_size_q;
    const Shape given = starts.shape();
    std::vector<Dim> shape(given.begin(), given.end() - 2);
    shape.insert(shape.end(), {blocks, options.block_size_q, starts.shape()[-1], 1});
    const auto in_blocks = [&](const Tensor& bounds) {
      const Shape spare = {blocks * options.block_size_q - queries, 0};
      return g.reshape(g.pad(bounds, {0, 0}, spare, {PadMode::edge}, where), shape, {}, where);
    };
    const Tensor start = in_blocks(starts);
    const Tensor end = in_blocks(ends);

    const Dim key_blocks = (keys + (options.block_size_kv - 1)) / options.block_size_kv;
    const Tensor first = apply(mul, count_up_to(g, key_blocks, starts, where), options.block_size_kv);
    const Tensor last = apply(add, first, options.block_size_kv);
    const Tensor touches = apply(cmp_lt, apply(max, start, first), apply(min, end, last));
    const Tensor covers = apply(logical_and, apply(cmp_le, start, first), apply(cmp_ge, end, last));
    const Tensor is_touched = extreme(ReductionMode::max, extreme(ReductionMode::max, touches));
    const Tensor is_covered = extreme(ReductionMode::min, extreme(ReductionMode::max, covers));
    return g.add(g.cast(is_touched, i32, {}, where), is_covered, {.name = options.name}, where).set_data_type(i8);
  }

 private:
  static void check(const Operands& in, std::int64_t keys, const BlockMaskOptions& options) {
    constexpr std::int64_t longest = 1 << 30;
    for (const int port : {0, 1}) {
      in.require(is_integer(in[port].type) && in[port].rank() >= 2 && in[port].rank() <= 4 && in[port].elements() > 0,
                 in[port].name, " must be integers [batch, heads, queries, intervals], and not be empty");
    }
    in.require(in[0].dims == in[1].dims, "the dims of the starts and the ends differ");
    for (const std::int64_t size : {keys, options.block_size_q, options.block_size_kv}) {
      in.require(size > 0 && size < longest, "the keys and the block sizes must be positive and under 2^30, not ",
                 size);
    }
  }
};

}  // namespace detail
}  // namespace weft
